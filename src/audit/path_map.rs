//! Something about each of the guest's files, which stays with the file when it is moved.

use std::collections::BTreeMap;

use super::{Event, FileAccess, Text};

const MAX_BYTES: usize = 32 << 20;
/// How many entries all renames together may move. A guest could otherwise move a large tree to and fro.
const MAX_MOVES: usize = 2_000_000;

pub struct PathMap<V> {
    entries: BTreeMap<Text, V>,
    bytes: usize,
    moves: usize,
    /// How often there was no room, or a file was lost track of.
    pub omitted: u64,
}

impl<V> Default for PathMap<V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, moves: 0, omitted: 0 }
    }
}

impl<V: Clone> PathMap<V> {
    pub fn get(&self, path: &Text) -> Option<&V> {
        self.entries.get(path)
    }

    pub fn insert(&mut self, path: &Text, value: V) {
        self.remove(path);
        if self.bytes < MAX_BYTES {
            self.bytes += Self::size(path);
            self.entries.insert(path.clone(), value);
        } else {
            self.omitted += 1;
        }
    }

    fn remove(&mut self, path: &Text) -> Option<V> {
        self.entries.remove(path).inspect(|_| self.bytes -= Self::size(path))
    }

    fn size(path: &Text) -> usize {
        path.as_str().len() + size_of::<(Text, V)>() + 32
    }

    /// Follows a rename or a link. A file that is deleted keeps its entry, since it may still be open.
    pub fn follow(&mut self, event: &Event) {
        let (Some(old), Some(new), true) = (&event.path, &event.new_path, event.succeeded()) else { return };
        if let Some(value) = self.get(old).cloned() {
            self.remove(if event.access == Some(FileAccess::Rename) { old } else { new });
            return self.insert(new, value);
        }
        let inside = |directory: &Text, rest: &[u8]| Text::from(&[&directory.to_bytes(), rest].concat()[..]);
        // `0` is the character after `/`.
        let names = self.entries.range(inside(old, b"/")..inside(old, b"0")).map(|(path, _)| path.clone());
        let names: Vec<_> = names.take(MAX_MOVES - self.moves).collect();
        self.moves += names.len();
        self.omitted += u64::from(self.moves == MAX_MOVES);
        for name in names {
            let moved = inside(new, name.to_bytes().get(old.to_bytes().len()..).unwrap_or_default());
            self.remove(&name).into_iter().for_each(|value| self.insert(&moved, value));
        }
    }

    pub fn into_entries(self) -> impl Iterator<Item = (Text, V)> {
        self.entries.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_follows_its_file_and_its_directory() {
        let mut map = PathMap::default();
        ["/a/b/c", "/a/d", "/a.txt", "/a0"]
            .into_iter()
            .zip(1..)
            .for_each(|(path, value)| map.insert(&path.into(), value));
        for (access, old, new) in [
            (FileAccess::Rename, "/a", "/z"),
            (FileAccess::Link, "/z/d", "/e"),
            (FileAccess::Rename, "/a0", "/e2"),
        ] {
            map.follow(&Event {
                access: Some(access),
                path: Some(old.into()),
                new_path: Some(new.into()),
                ..Event::default()
            });
        }
        let entries: Vec<_> = map.into_entries().map(|(path, value)| format!("{path}={value}")).collect();
        assert_eq!(entries, ["/a.txt=3", "/e=2", "/e2=4", "/z/b/c=1", "/z/d=2"]);
    }
}
