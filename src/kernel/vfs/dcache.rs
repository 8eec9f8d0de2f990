//! The dentry cache: finds one name in one directory, and links dentries into the tree and out of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::children::Cached;
use super::dentry::{Location, State};
use super::{Caller, Dentry, Lookup, Vfs};
use crate::host::clock;
use crate::kernel::abi::path::NAME_MAX;
use crate::kernel::abi::{Errno, Fail, SysResult, path};
use crate::protocol::{Globs, is_control_directory};

/// Past this many cached names, those not in use are dropped.
const CACHE_LIMIT: usize = 100_000;

/// What may be taken from the cache, and for how many milliseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    Never,
    /// Other names are looked up each time, but keep their dentries.
    Directories(u64),
    All(u64),
}

pub struct PinnedEntry {
    pub name: Box<[u8]>,
    /// `None` is a whiteout.
    pub dentry: Option<Arc<Dentry>>,
    /// No snapshot has the entry itself.
    pub is_new: bool,
}

impl Caching {
    fn is_fresh(self, cached: &Cached) -> bool {
        let is_directory = || cached.dentry.as_ref().is_some_and(|it| it.is_directory());
        let lifetime = match self {
            Self::All(lifetime) => lifetime,
            Self::Directories(lifetime) if is_directory() => lifetime,
            _ => return false,
        };
        cached.checked_at > 0 && clock::coarse_millis() < cached.checked_at + lifetime
    }
}

impl Dentry {
    /// Precondition: `name` is neither `.` nor `..`, and the caller may search this directory.
    pub fn child(self: &Arc<Self>, caller: &Caller, name: &[u8]) -> SysResult<Arc<Self>> {
        if name.len() > NAME_MAX {
            return Err(Errno::ENAMETOOLONG.into());
        }
        if self.hides(&caller.vfs.hidden, name) {
            return Err(Fail::outside_view());
        }
        match caller.vfs.mounts.root_in(self, name) {
            Some(root) => Ok(Arc::clone(root)),
            None => Ok(self.lookup(caller, name)?.ok_or(Errno::ENOENT)?),
        }
    }

    /// Like `child`, for a name that is about to be taken if it is free.
    pub fn occupant(self: &Arc<Self>, caller: &Caller, name: &[u8]) -> SysResult<Option<Arc<Self>>> {
        if self.hides(&caller.vfs.hidden, name) {
            return Err(Fail::denied(Errno::EACCES, "hidden path"));
        }
        match self.child(caller, name) {
            Err(fail) if fail.errno == Errno::ENOENT && !self.is_unlinked() => Ok(None),
            found => found.map(Some),
        }
    }

    /// The mount or the pinned dentry of this name, even if it is hidden.
    pub fn unhidden_child(&self, vfs: &Vfs, name: &[u8]) -> Option<Arc<Self>> {
        let pinned = || self.children().ok()?.lock().pinned(name)?.dentry.clone();
        vfs.mounts.root_in(self, name).cloned().or_else(pinned)
    }

    /// A name is hidden by where it is now and by where it was, so moving its parent reveals nothing.
    pub fn hides(self: &Arc<Self>, hidden: &Globs, name: &[u8]) -> bool {
        let hides_now = || self.path().is_some_and(|parent| hidden.matches(&path::join(&parent, name)));
        is_control_directory(name) || !hidden.is_empty() && (hides_now() || self.hid_at_origin(hidden, name))
    }

    pub fn hid_at_origin(&self, hidden: &Globs, name: &[u8]) -> bool {
        let parent = self.inode.ops.origin().map(|origin| self.superblock().guest_path(&origin.path));
        parent.is_some_and(|parent| hidden.matches(&path::join(&parent, name)))
    }

    fn lookup(self: &Arc<Self>, caller: &Caller, name: &[u8]) -> SysResult<Option<Arc<Self>>> {
        let (ops, children) = (&self.inode.ops, self.children()?);
        loop {
            let known = {
                let children = children.lock();
                match (children.pinned(name), children.cached.get(name)) {
                    (Some(pinned), _) => return Ok(pinned.dentry.clone()),
                    (_, Some(cached)) if ops.caching().is_fresh(cached) => return Ok(cached.dentry.clone()),
                    (_, cached) => cached.map(|cached| cached.dentry.clone()),
                }
            };
            if self.is_unlinked() {
                return Ok(None);
            }
            let old = known.as_ref().and_then(Option::as_ref);
            let found =
                ops.lookup(&Lookup { caller, directory: self, name, known: old.map(|old| &old.inode) })?;
            let found = found.map(|inode| match old {
                Some(old) if Arc::ptr_eq(&old.inode, &inode) => Arc::clone(old),
                _ => Self::new(inode, Some(self), name, None),
            });
            if ops.caching() == Caching::Never || self.state() == State::Detached {
                return Ok(found);
            }
            count_cached(caller.vfs, self.weight_of_child());
            let address = |dentry: &Option<Arc<Self>>| dentry.as_ref().map(Arc::as_ptr);
            let mut children = children.lock();
            let now_known = children.cached.get(name).map(|cached| address(&cached.dentry));
            if children.pinned(name).is_some() || now_known != known.as_ref().map(address) {
                // Another thread changed the name meanwhile, so the answer may be out of date.
                continue;
            }
            found.iter().for_each(|found| found.set_state(State::Cached));
            let displaced = children.cache(name, found.clone(), clock::coarse_millis());
            drop(children);
            if address(&displaced) != address(&found) {
                displaced.inspect(Self::invalidate);
            }
            return Ok(found);
        }
    }

    /// How many ordinary names one in this directory counts as, since each keeps its whole host path.
    pub(super) fn weight_of_child(&self) -> usize {
        1 + self.inode.ops.origin().map_or(0, |origin| origin.path.len() / NAME_MAX)
    }

    /// Puts this dentry under a name, and returns the one that had the name.
    pub fn attach(self: &Arc<Self>, directory: &Arc<Self>, name: &[u8]) -> SysResult<Option<Arc<Self>>> {
        let is_cached = self.inode.ops.writes_through() && self.state() != State::Pinned;
        let mut children = directory.children()?.lock();
        let (state, displaced) = match directory.state() {
            State::Detached | State::Unlinked => (State::Detached, None),
            _ if is_cached => {
                (State::Cached, children.cache(name, Some(Arc::clone(self)), clock::coarse_millis()))
            }
            _ => (State::Pinned, children.pin(name, Arc::clone(self), false)),
        };
        let location = Location { parent: Some(Arc::clone(directory)), name: name.into(), state };
        let former = std::mem::replace(&mut *self.location.lock(), location);
        drop((children, former));
        Ok(displaced)
    }

    /// Takes a name out of this directory.
    pub fn detach(&self, name: &[u8]) -> SysResult<Option<Arc<Self>>> {
        let mut children = self.children()?.lock();
        Ok(match self.inode.ops.writes_through() {
            true => children.cache(name, None, clock::coarse_millis()),
            false => children.white_out(name),
        })
    }

    /// Keeps this dentry and its ancestors whatever the host does. False if one of them has lost its name.
    pub fn pin(self: &Arc<Self>) -> bool {
        let is_unpinned = |dentry: &Arc<Self>| dentry.state() != State::Pinned;
        let unpinned: Vec<_> = self.ancestors().take_while(is_unpinned).collect();
        unpinned.iter().rev().all(Self::pin_in_parent)
    }

    /// A detached dentry takes its name back, so that what the guest writes there is not lost.
    fn pin_in_parent(self: &Arc<Self>) -> bool {
        let (Some(parent), name) = (self.parent(), self.name()) else { return false };
        let Ok(mut children) = parent.children().map(|children| children.lock()) else { return false };
        match self.state() {
            State::Pinned => return true,
            // Such names come and go by themselves, as those of ptys do.
            _ if parent.inode.ops.caching() == Caching::Never => return false,
            State::Cached | State::Detached if children.pinned(&name).is_none() => {
                self.set_state(State::Pinned)
            }
            _ => return false,
        }
        let displaced = children.pin(&name, Arc::clone(self), true);
        drop(children);
        displaced.filter(|displaced| !Arc::ptr_eq(displaced, self)).inspect(Self::invalidate);
        true
    }

    /// This dentry, its parent, and so on up to the root.
    pub fn ancestors(self: &Arc<Self>) -> impl Iterator<Item = Arc<Self>> + use<> {
        std::iter::successors(Some(Arc::clone(self)), |dentry| dentry.parent())
    }

    /// The names of the pinned dentries and whiteouts in this directory.
    pub fn pinned_names(&self) -> SysResult<Vec<Box<[u8]>>> {
        Ok(self.children()?.lock().pinned.keys().map(|key| key.name.clone()).collect())
    }

    /// The pinned entries that may hold something unsaved, or with `wants_all` every one. They now count as saved.
    pub fn take_unsaved_entries(&self, wants_all: bool) -> Vec<PinnedEntry> {
        let Ok(mut children) = self.children().map(|children| children.lock()) else { return Vec::new() };
        let unsaved = children.pinned.iter_mut().filter_map(|(key, pinned)| {
            let is_new = !pinned.mark_saved() || wants_all;
            let is_wanted =
                is_new || pinned.dentry.as_ref().is_some_and(|it| it.is_directory() || !it.inode.is_saved());
            is_wanted.then(|| PinnedEntry { name: key.name.clone(), dentry: pinned.dentry.clone(), is_new })
        });
        unsaved.collect()
    }

    /// Makes the next lookup of this dentry ask its filesystem again.
    pub fn expire(&self) {
        if let Some(parent) = self.parent() {
            _ = parent.children().map(|children| children.lock().expire(&self.name()));
        }
    }

    /// For a dentry that its parent has dropped, because the host has replaced or removed the file.
    pub fn invalidate(self: &Arc<Self>) {
        self.set_state(if self.is_directory() { State::Detached } else { State::Unlinked });
        self.drop_children();
    }

    /// Children and their parent hold each other, so a subtree has to be taken apart to be freed.
    pub(super) fn drop_children(self: &Arc<Self>) {
        let mut left = vec![Arc::clone(self)];
        while let Some(directory) = left.pop() {
            let children = directory.children().map(|children| std::mem::take(&mut *children.lock()));
            for child in children.iter().flat_map(|children| children.dentries()) {
                child.set_state(State::Detached);
                left.push(Arc::clone(child));
            }
        }
    }
}

/// Keeps the cache within its limit. Precondition: no dentry's children are locked.
pub(super) fn count_cached(vfs: &Vfs, names: usize) {
    let added = &vfs.cached;
    if added.fetch_add(names, Relaxed) > CACHE_LIMIT && added.swap(0, Relaxed) > CACHE_LIMIT {
        shrink(vfs);
    }
}

/// Drops every cached dentry that nothing refers to, deepest first.
pub(super) fn shrink(vfs: &Vfs) {
    let mut directories: Vec<_> = vfs.mounts.roots().cloned().collect();
    let mut next = 0;
    while let Some(directory) = directories.get(next).cloned() {
        next += 1;
        if let Ok(children) = directory.children() {
            directories.extend(children.lock().dentries().filter(|child| child.is_directory()).cloned());
        }
    }
    while let Some(directory) = directories.pop() {
        let Ok(mut children) = directory.children().map(|children| children.lock()) else { continue };
        children.listing = None;
        let is_in_use = |dentry: &Arc<Dentry>| Arc::strong_count(dentry) > 1;
        children.cached.retain(|_, cached| cached.dentry.as_ref().is_some_and(is_in_use));
        children.cached.shrink_to_fit();
    }
}
