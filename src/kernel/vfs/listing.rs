//! Lists a directory, from any position.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::children::{FIRST_POSITION, Key, following};
use super::{Caching, Caller, Dentry, DirEntry, FileType};
use crate::host::clock;
use crate::kernel::abi::{Errno, SysResult};

/// How many entries are copied out under the directory's lock at a time.
const BATCH: usize = 256;
/// In bytes, as the host gives its size.
const SMALL_DIRECTORY: i64 = 16 << 10;

impl Dentry {
    /// Visits the entries that come after position `after`, in order, until `visit` breaks off.
    pub fn list(
        self: &Arc<Self>,
        caller: &Caller,
        mut after: u64,
        mut visit: impl FnMut(&DirEntry) -> ControlFlow<()>,
    ) -> SysResult<()> {
        if self.is_unlinked() {
            return Err(Errno::ENOENT.into());
        }
        let lower = self.lower_entries(caller, after < FIRST_POSITION)?;
        let parent_ino = self.parent().map_or(self.inode.ino, |parent| parent.inode.ino);
        for (position, name, ino) in [(1, &b"."[..], self.inode.ino), (2, b"..", parent_ino)] {
            let dots =
                || DirEntry { key: Key { position, name: name.into() }, ino, kind: FileType::Directory };
            if position > after && visit(&dots()).is_break() {
                return Ok(());
            }
        }
        let mut visit_unhidden = |entry: &DirEntry| match self.hides(&caller.vfs.hidden, &entry.key.name) {
            true => ControlFlow::Continue(()),
            false => visit(entry),
        };
        let is_whole = self.children().map(|children| {
            let children = children.lock();
            children.pinned.is_empty() && !children.has_misses
        })?;
        if is_whole {
            _ = following(&lower, after).iter().try_for_each(visit_unhidden);
            return Ok(());
        }
        loop {
            let batch = self.next_batch(&lower, after)?;
            let Some(last) = batch.last() else { return Ok(()) };
            after = last.key.position;
            if batch.iter().try_for_each(&mut visit_unhidden).is_break() {
                return Ok(());
            }
        }
    }

    /// If the guest is going through a listing name by name, and has come to this one, caches the next.
    pub(super) fn look_ahead(&self, caller: &Caller, will_be_opened: bool) -> Option<Arc<Self>> {
        let directory = self.parent().filter(|parent| parent.is_cached_from_host())?;
        let name = self.name();
        let mut children = directory.children().ok()?.lock();
        let next = children.predict_next(&name)?;
        // An open asks the host whatever is cached here, and is much quicker just after a lookup there.
        if will_be_opened {
            children.expire_name(&next);
        }
        drop(children);
        directory.child(caller, &next).ok()
    }

    /// Caches the listing of a small directory that the guest has opened.
    pub(super) fn list_ahead(self: &Arc<Self>, caller: &Caller) {
        // The size that an index gives a directory says nothing of its entries.
        let is_small = || !self.superblock().is_indexed() && self.inode.stat().size <= SMALL_DIRECTORY;
        if self.is_cached_from_host() && is_small() {
            _ = self.lower_entries(caller, true);
        }
    }

    fn is_cached_from_host(&self) -> bool {
        self.inode.ops.origin().is_some() && matches!(self.inode.ops.caching(), Caching::All(_))
    }

    /// Hidden entries count too: removing their directory would remove them.
    pub(super) fn is_empty(self: &Arc<Self>, caller: &Caller) -> SysResult<bool> {
        // The host refuses for itself, even where the directory may not be listed.
        let lower = match self.inode.ops.writes_through() {
            true => caller.vfs.mounts.entries_in(self).collect(),
            false => self.lower_entries(caller, true)?,
        };
        Ok(self.next_batch(&lower, 0)?.is_empty())
    }

    /// What the filesystem and the mount table have in this directory, in order.
    fn lower_entries(self: &Arc<Self>, caller: &Caller, is_start: bool) -> SysResult<Arc<[DirEntry]>> {
        let (vfs, caching, now) = (caller.vfs, self.inode.ops.caching(), clock::coarse_millis());
        if let Some((listing, listed_at)) = &self.children()?.lock().listing
            && (!is_start || matches!(caching, Caching::All(lifetime) if now < listed_at + lifetime))
        {
            return Ok(Arc::clone(listing));
        }
        let mut entries = self.inode.ops.list(caller, self)?;
        entries.retain(|entry| vfs.mounts.root_in(self, &entry.key.name).is_none());
        entries.extend(vfs.mounts.entries_in(self));
        entries.sort_unstable_by_key(|entry| entry.key.position);
        let listing: Arc<[DirEntry]> = entries.into();
        if caching != Caching::Never {
            super::dcache::count_cached(vfs, listing.len());
            let mut children = self.children()?.lock();
            children.cached.retain(|_, cached| cached.dentry.is_some());
            children.has_misses = false;
            children.listing = Some((Arc::clone(&listing), now));
        }
        Ok(listing)
    }

    /// Merges the pinned dentries with the entries below them.
    fn next_batch(&self, lower: &[DirEntry], after: u64) -> SysResult<Vec<DirEntry>> {
        let children = self.children()?.lock();
        let is_gone = |name: &[u8]| children.cached.get(name).is_some_and(|cached| cached.dentry.is_none());
        let mut lower = following(lower, after).iter().peekable();
        let mut pinned = children.pinned.range(Key::at(after.saturating_add(1))..).peekable();
        let mut batch = Vec::new();
        while batch.len() < BATCH {
            if let Some((key, upper)) =
                pinned.next_if(|(key, _)| lower.peek().is_none_or(|next| **key <= next.key))
            {
                lower.next_if(|covered| covered.key == *key);
                let entry =
                    |it: &Arc<Self>| DirEntry { key: key.clone(), ino: it.inode.ino, kind: it.kind() };
                batch.extend(upper.dentry.as_ref().map(entry));
            } else if let Some(entry) = lower.next() {
                batch.extend((!is_gone(&entry.key.name)).then(|| entry.clone()));
            } else {
                break;
            }
        }
        Ok(batch)
    }
}
