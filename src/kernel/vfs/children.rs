//! The dentries that one directory holds: pinned ones, over a cache of what its filesystem said.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::{Dentry, FileType};

/// `.` and `..` come before it.
pub const FIRST_POSITION: u64 = 3;

/// A name and its position in every listing. The position depends on the name alone, so a listing
/// neither skips nor repeats when other names come and go, and needs no snapshot.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub position: u64,
    pub name: Box<[u8]>,
}

impl Key {
    pub fn new(name: &[u8]) -> Self {
        Self { position: Self::position_of(name), name: name.into() }
    }

    /// The smallest key at `position`.
    pub fn at(position: u64) -> Self {
        Self { position, name: Box::default() }
    }

    /// Numbers come first and in order, as `ps` expects of `/proc`; other names by their hash.
    fn position_of(name: &[u8]) -> u64 {
        if let Some(number) = parse_number(name) {
            return FIRST_POSITION + number as u64;
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(name);
        (hasher.finish() >> 3) | (1 << 61)
    }
}

/// Reads a name that is a number in its shortest spelling.
pub fn parse_number(name: &[u8]) -> Option<i32> {
    let is_plain = matches!(name, [b'0'] | [b'1'..=b'9', ..]);
    is_plain.then(|| str::from_utf8(name).ok()?.parse().ok())?
}

#[derive(Clone)]
pub struct DirEntry {
    pub key: Key,
    pub ino: u64,
    pub kind: FileType,
}

impl DirEntry {
    pub fn new(name: &[u8], ino: u64, kind: FileType) -> Self {
        Self { key: Key::new(name), ino, kind }
    }

    /// For a name whose inode is only made by a lookup.
    pub fn unnumbered(name: impl AsRef<[u8]>, kind: FileType) -> Self {
        let key = Key::new(name.as_ref());
        Self { ino: key.position, key, kind }
    }
}

/// Those of `entries`, which are in order, that come after `position`.
pub fn following(entries: &[DirEntry], position: u64) -> &[DirEntry] {
    &entries[entries.partition_point(|entry| entry.key.position <= position)..]
}

pub struct Pinned {
    /// `None` is a whiteout: the name is deleted, though the filesystem's `lookup` finds it.
    pub dentry: Option<Arc<Dentry>>,
    /// `lookup` finds this name too, so removing it must leave a whiteout.
    covers_lower: bool,
    /// The latest snapshot has this entry.
    is_saved: bool,
}

impl Pinned {
    /// Returns whether it was saved already. The next snapshot needs a whiteout if the name goes.
    pub fn mark_saved(&mut self) -> bool {
        self.covers_lower = true;
        std::mem::replace(&mut self.is_saved, true)
    }
}

#[derive(Clone)]
pub struct Cached {
    /// `None` records that there is no such name.
    pub dentry: Option<Arc<Dentry>>,
    /// In coarse milliseconds. Zero once it has been made to expire.
    pub checked_at: u64,
}

#[derive(Default)]
pub struct Children {
    pub pinned: BTreeMap<Key, Pinned>,
    pub cached: HashMap<Box<[u8]>, Cached>,
    /// What the filesystem last listed, in order, and when.
    pub listing: Option<(Arc<[DirEntry]>, u64)>,
    /// A lookup has failed since then, for a name that the listing may still hold.
    pub has_misses: bool,
    /// The position that follows the name which was last asked for.
    predicted: u64,
}

impl Children {
    pub fn pinned(&self, name: &[u8]) -> Option<&Pinned> {
        if self.pinned.is_empty() {
            return None;
        }
        let position = Key::position_of(name);
        let mut alike =
            self.pinned.range(Key::at(position)..).take_while(|(key, _)| key.position == position);
        alike.find(|(key, _)| *key.name == *name).map(|(_, pinned)| pinned)
    }

    /// Returns the dentry that had the name, as the next two do.
    pub fn pin(&mut self, name: &[u8], dentry: Arc<Dentry>, is_from_lower: bool) -> Option<Arc<Dentry>> {
        let key = Key::new(name);
        let (displaced, covers_lower) = self.forget(&key);
        let covers_lower = covers_lower || is_from_lower;
        self.pinned.insert(key, Pinned { dentry: Some(dentry), covers_lower, is_saved: false });
        displaced
    }

    /// Records what the filesystem has under a name at this time.
    pub fn cache(&mut self, name: &[u8], dentry: Option<Arc<Dentry>>, now: u64) -> Option<Arc<Dentry>> {
        let pinned = (!self.pinned.is_empty()).then(|| self.pinned.remove(&Key::new(name))).flatten();
        self.has_misses |= dentry.is_none();
        let cached = self.cached.insert(name.into(), Cached { dentry, checked_at: now });
        pinned.map_or_else(|| cached?.dentry, |pinned| pinned.dentry)
    }

    /// Removes a name, and keeps the filesystem's own from showing through.
    pub fn white_out(&mut self, name: &[u8]) -> Option<Arc<Dentry>> {
        let key = Key::new(name);
        let (displaced, covers_lower) = self.forget(&key);
        if covers_lower {
            self.pinned.insert(key, Pinned { dentry: None, covers_lower, is_saved: false });
        }
        displaced
    }

    /// Drops all that is known of a name. Returns its dentry, and whether the filesystem has the name.
    pub fn forget(&mut self, key: &Key) -> (Option<Arc<Dentry>>, bool) {
        let cached = self.cached.remove(&key.name).and_then(|cached| cached.dentry);
        let is_lower = cached.is_some();
        self.pinned.remove(key).map_or((cached, is_lower), |pinned| (pinned.dentry, pinned.covers_lower))
    }

    /// Makes the next lookup or listing ask the filesystem again. Returns whether that has a say in `name`.
    pub fn expire(&mut self, name: &[u8]) -> bool {
        self.expire_name(name);
        if let Some((_, listed_at)) = &mut self.listing {
            *listed_at = 0;
        }
        self.pinned(name).is_none()
    }

    /// The same for the lookup alone.
    pub fn expire_name(&mut self, name: &[u8]) {
        if let Some(cached) = self.cached.get_mut(name) {
            cached.checked_at = 0;
        }
    }

    /// The name after this one in the listing, if this one was predicted or is the first.
    pub fn predict_next(&mut self, name: &[u8]) -> Option<Box<[u8]>> {
        let (listing, _) = self.listing.as_ref()?;
        let position = Key::position_of(name);
        let next = &following(listing, position).first()?.key;
        let expected = [std::mem::replace(&mut self.predicted, next.position), listing[0].key.position];
        expected.contains(&position).then(|| next.name.clone())
    }

    pub fn dentries(&self) -> impl Iterator<Item = &Arc<Dentry>> {
        let pinned = self.pinned.values().map(|pinned| &pinned.dentry);
        pinned.chain(self.cached.values().map(|cached| &cached.dentry)).flatten()
    }
}
