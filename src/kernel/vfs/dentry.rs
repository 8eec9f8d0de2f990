//! A dentry: one name of an inode, in one directory.
//!
//! A filesystem is mounted only once, so a dentry also says which mount it is in, and the parent of a mount's
//! root is the directory that holds the mount point.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::children::Children;
use super::inode::Attributes;
use super::{Credentials, FileType, Inode, Superblock};
use crate::host::clock;
use crate::kernel::abi::path::PATH_MAX;
use crate::kernel::abi::{Errno, Permission, SysResult, path};
use crate::kernel::counter::Charge;
use crate::kernel::sync::{Mutex, rank};

/// How a dentry is held by its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// As a copy of what the filesystem said, which can expire.
    Cached,
    /// For good: it is the only record of a file or of a change. tmpfs and an overlay's upper layer are these.
    Pinned,
    /// Not at all: it is never cached, or the host has replaced it or a directory above it.
    Detached,
    /// The name is gone.
    Unlinked,
}

pub(super) struct Location {
    pub parent: Option<Arc<Dentry>>,
    pub name: Box<[u8]>,
    pub state: State,
}

pub struct Dentry {
    pub inode: Arc<Inode>,
    pub(super) location: Mutex<Location, { rank::LEAF }>,
    children: Option<Box<Mutex<Children, { rank::CHILDREN }>>>,
    /// A directory's, while a name is added or removed under a shared lock on the superblock's names.
    pub(super) names: Mutex<(), { rank::DIRECTORY }>,
    /// Spares most lookups a search of the mount table.
    pub(super) has_mounts: AtomicBool,
    /// The guest may have a descriptor of it.
    pub(super) was_opened: AtomicBool,
    _charge: Option<Charge>,
}

impl Dentry {
    /// A dentry that its parent does not hold yet.
    pub fn new(
        inode: Arc<Inode>,
        parent: Option<&Arc<Self>>,
        name: &[u8],
        charge: Option<Charge>,
    ) -> Arc<Self> {
        let location = Location { parent: parent.cloned(), name: name.into(), state: State::Detached };
        let children = (inode.kind == FileType::Directory).then(Box::default);
        let (location, has_mounts, was_opened) = (Mutex::new(location), false.into(), false.into());
        Arc::new(Self {
            inode,
            location,
            children,
            names: Mutex::default(),
            has_mounts,
            was_opened,
            _charge: charge,
        })
    }

    /// For an inode that has no name. `/proc` shows it as deleted from `parent`.
    pub(super) fn unlinked(
        inode: Arc<Inode>,
        parent: &Arc<Self>,
        name: &[u8],
        charge: Option<Charge>,
    ) -> Arc<Self> {
        inode.drop_link();
        let dentry = Self::new(inode, Some(parent), name, charge);
        dentry.set_state(State::Unlinked);
        dentry
    }

    pub fn kind(&self) -> FileType {
        self.inode.kind
    }

    pub fn is_directory(&self) -> bool {
        self.children.is_some()
    }

    pub fn superblock(&self) -> &Arc<Superblock> {
        &self.inode.superblock
    }

    pub fn shares_superblock_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.superblock(), other.superblock())
    }

    pub(super) fn children(&self) -> SysResult<&Mutex<Children, { rank::CHILDREN }>> {
        Ok(self.children.as_deref().ok_or(Errno::ENOTDIR)?)
    }

    pub fn parent(&self) -> Option<Arc<Self>> {
        self.location.lock().parent.clone()
    }

    pub fn name(&self) -> Box<[u8]> {
        self.location.lock().name.clone()
    }

    pub(super) fn state(&self) -> State {
        self.location.lock().state
    }

    pub(super) fn set_state(&self, state: State) {
        self.location.lock().state = state;
    }

    pub fn is_unlinked(&self) -> bool {
        self.state() == State::Unlinked
    }

    pub(super) fn note_opened(&self) {
        self.was_opened.store(true, Relaxed);
    }

    /// The absolute guest path, or `None` if it is too long for a call to return.
    pub fn path(self: &Arc<Self>) -> Option<Vec<u8>> {
        self.path_below(|_| false).map(|below| path::join(b"/", &below))
    }

    /// The names from the nearest ancestor that `is_top` down to this dentry.
    pub fn path_below(self: &Arc<Self>, is_top: impl Fn(&Self) -> bool) -> Option<Vec<u8>> {
        let mut reversed = Vec::with_capacity(64);
        let mut next = Some(Arc::clone(self));
        while let Some(dentry) = next.filter(|dentry| !is_top(dentry)) {
            let location = dentry.location.lock();
            if !reversed.is_empty() && !location.name.is_empty() {
                reversed.push(b'/');
            }
            reversed.extend(location.name.iter().rev());
            if reversed.len() >= PATH_MAX - 1 {
                return None;
            }
            next = location.parent.clone();
        }
        reversed.reverse();
        Some(reversed)
    }

    pub fn check_permission(self: &Arc<Self>, caller: &Credentials, wanted: Permission) -> SysResult<()> {
        if self.inode.ops.permits(self, caller, wanted) { Ok(()) } else { Err(Errno::EACCES.into()) }
    }

    /// The check that `access` makes, and `open` too.
    pub fn check_access(self: &Arc<Self>, credentials: &Credentials, wanted: Permission) -> SysResult<()> {
        let is_on_disk = matches!(self.kind(), FileType::Regular | FileType::Directory | FileType::Symlink);
        if is_on_disk && wanted.contains(Permission::WRITE) && !self.inode.ops.ignores_read_only() {
            self.superblock().check_writable()?;
        }
        self.check_permission(credentials, wanted)
    }

    pub(super) fn is_owned_by(&self, credentials: &Credentials) -> bool {
        self.inode.ops.is_owned_by(&self.inode, credentials)
    }

    /// Changes the inode's attributes in memory. If that is their only record, it pins the dentry.
    pub fn modify(self: &Arc<Self>, edit: impl FnOnce(&mut Attributes)) {
        let is_only_record = !self.inode.ops.writes_through();
        let mut attributes = self.inode.attributes.lock();
        attributes.stat.ctime = clock::wall_time();
        (attributes.is_dirty, attributes.is_saved) = (is_only_record, false);
        edit(&mut attributes);
        drop(attributes);
        if is_only_record {
            self.pin();
        }
    }
}

/// A guest can make a chain of removed directories too long to drop by recursion.
impl Drop for Dentry {
    fn drop(&mut self) {
        let mut next = self.location.get_mut().parent.take();
        while let Some(mut parent) = next.and_then(Arc::into_inner) {
            next = parent.location.get_mut().parent.take();
        }
    }
}
