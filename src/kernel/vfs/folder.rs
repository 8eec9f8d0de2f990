//! The names in a folder: the sandbox's own, over whatever a host folder or a generator supplies.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use parking_lot::Mutex;

use super::node::{Body, Kind, Node};
use super::{Caller, Vfs};
use crate::kernel::abi::SysResult;

/// Supplies names that come and go by themselves, such as those of processes.
pub trait Generator: Send + Sync {
    fn lookup(&self, vfs: &Vfs, caller: &Caller, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>>;
    fn list(&self, vfs: &Vfs, caller: &Caller) -> SysResult<Vec<(String, Kind)>>;
}

#[derive(Default)]
pub struct Folder {
    pub entries: Mutex<Entries>,
    pub generator: Option<Box<dyn Generator>>,
}

impl Folder {
    pub fn empty() -> Body {
        Body::Folder(Box::default())
    }

    pub fn generated(generator: impl Generator + 'static) -> Body {
        Body::Folder(Box::new(Self { entries: Mutex::default(), generator: Some(Box::new(generator)) }))
    }
}

/// A name and its position in every listing. The position depends on the name alone, so a listing
/// neither skips nor repeats when other names come and go, and needs no snapshot.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub position: u64,
    pub name: Box<[u8]>,
}

/// `.` and `..` come before it.
pub const FIRST_POSITION: u64 = 3;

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

pub struct Own {
    /// `None` is a whiteout: the host's entry is deleted.
    pub node: Option<Arc<Node>>,
    /// The host folder has this name too.
    pub covers_host: bool,
}

#[derive(Clone)]
pub struct Cached {
    /// `None` records that the host has no such name.
    pub node: Option<Arc<Node>>,
    pub checked_at: u64,
}

pub struct Listed {
    pub key: Key,
    pub ino: u64,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Entries {
    /// What the guest or a mount put here, or changed. It outranks the host.
    pub own: BTreeMap<Key, Own>,
    /// What the host last said of single names.
    pub cached: HashMap<Box<[u8]>, Cached>,
    /// What the host last listed, in order, and when.
    pub listing: Option<(Arc<[Listed]>, u64)>,
    /// The host has lacked a name since then, which the listing may still hold.
    pub has_misses: bool,
}

impl Entries {
    /// Whether what lies below is the whole listing.
    pub fn adds_nothing(&self) -> bool {
        self.own.is_empty() && !self.has_misses
    }

    pub fn own(&self, name: &[u8]) -> Option<&Own> {
        if self.own.is_empty() {
            return None;
        }
        let position = Key::position_of(name);
        let mut alike = self.own.range(Key::at(position)..).take_while(|(key, _)| key.position == position);
        alike.find(|(key, _)| *key.name == *name).map(|(_, own)| own)
    }

    /// Adds `node`, in place of whatever had the name.
    pub fn put(&mut self, name: &[u8], node: Arc<Node>) {
        let key = Key::new(name);
        let covers_host = self.forget(&key);
        self.own.insert(key, Own { node: Some(node), covers_host });
    }

    /// Removes a name, and keeps the host's from showing through.
    pub fn delete(&mut self, name: &[u8]) {
        let key = Key::new(name);
        if self.forget(&key) {
            self.own.insert(key, Own { node: None, covers_host: true });
        }
    }

    /// Drops all that is known of a name, and says whether the host has it.
    pub fn forget(&mut self, key: &Key) -> bool {
        let is_on_host = self.cached.remove(&key.name).is_some_and(|cached| cached.node.is_some());
        self.own.remove(key).map_or(is_on_host, |own| own.covers_host)
    }

    /// Makes the next lookup or listing ask the host again. Returns whether the host has a say in `name`.
    pub fn expire(&mut self, name: &[u8]) -> bool {
        if let Some(cached) = self.cached.get_mut(name) {
            cached.checked_at = 0;
        }
        if let Some((_, listed_at)) = &mut self.listing {
            *listed_at = 0;
        }
        self.own(name).is_none()
    }

    /// Makes a cached entry an own one. Returns whether `node` was such an entry.
    pub fn keep(&mut self, name: &[u8], node: &Arc<Node>) -> bool {
        let cached = self.cached.get(name).and_then(|cached| cached.node.as_ref());
        let is_cached = cached.is_some_and(|cached| Arc::ptr_eq(cached, node));
        if is_cached {
            self.put(name, Arc::clone(node));
        }
        is_cached
    }
}
