//! A table keyed by guest text, which stops growing at a fixed size.

use std::collections::BTreeMap;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::audit::Text;

/// Rows in the order of their names. `BYTES` bounds the memory that they take.
#[derive(Default)]
pub struct Tally<V, const BYTES: usize = { 4 << 20 }> {
    pub rows: BTreeMap<Text, V>,
    /// Events that would have needed a further row.
    pub omitted: u64,
    bytes: usize,
}

impl<V: Default, const BYTES: usize> Tally<V, BYTES> {
    /// The row called `name`, added if there is room.
    pub fn row(&mut self, name: &Text) -> Option<&mut V> {
        self.row_unless(false, name)
    }

    /// Counts what a row holds besides.
    pub fn charge(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn is_half_full(&self) -> bool {
        self.bytes >= BYTES / 2
    }

    /// The same, but that it adds none if it `is_crowded`.
    pub fn row_unless(&mut self, is_crowded: bool, name: &Text) -> Option<&mut V> {
        if !self.rows.contains_key(name) {
            if is_crowded || self.bytes >= BYTES {
                self.omitted += 1;
                return None;
            }
            self.bytes += name.as_str().len() + size_of::<(Text, V)>() + 64;
            self.rows.insert(name.clone(), V::default());
        }
        self.rows.get_mut(name)
    }
}

impl<V: Serialize, const BYTES: usize> Serialize for Tally<V, BYTES> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Row<'a, V> {
            name: &'a Text,
            #[serde(flatten)]
            value: &'a V,
        }
        let items: Vec<_> = self.rows.iter().map(|(name, value)| Row { name, value }).collect();
        let mut tally = serializer.serialize_struct("Tally", 2)?;
        tally.serialize_field("items", &items)?;
        tally.serialize_field("omitted", &self.omitted)?;
        tally.end()
    }
}
