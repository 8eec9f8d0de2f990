//! A superblock: what the inodes of one filesystem have in common.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Inode, InodeOps};
use crate::kernel::abi::{Errno, Fail, Stat, SysResult, path};
use crate::kernel::sync::{RwLock, rank};
use crate::protocol::Seen;

/// Above any inode number that a host filesystem is likely to use.
const FIRST_INO_BESIDE_HOST: u64 = 1 << 46;

/// The name and magic number that the guest sees, and whether it may write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FsType {
    pub name: &'static str,
    pub magic: i64,
    pub is_read_only: bool,
}

/// The part of a filesystem that lies on the host.
pub trait HostLayers: Send + Sync {
    /// Where each layer is on the host, topmost first. `/proc` gives the guest's open files by such paths.
    fn host_paths(&self) -> Vec<Option<Vec<u8>>>;

    /// Where the guest was shown the host's file that is at `path` in a layer.
    fn place(&self, _layer: usize, path: &[u8]) -> Option<Place> {
        Some(Place { path: path.into(), ino: None })
    }

    /// An inode for the file that is or was at a place.
    fn inode(self: Arc<Self>, _: &Arc<Superblock>, _: &Place, _: &Stat) -> SysResult<Arc<Inode>>;

    /// The host filesystem whose free space `statfs` shows, if that is not the store's.
    fn backing(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// What the guest first found of the host's at a path.
    fn first_seen(&self, _path: &[u8]) -> Seen {
        Seen::Nothing
    }

    /// Whether it is an image or a snapshot, which nothing on the host changes.
    fn is_indexed(&self) -> bool {
        false
    }

    /// The inodes that it keeps because they have several names.
    fn linked_inodes(&self) -> Vec<Arc<Inode>> {
        Vec::new()
    }
}

pub struct Place {
    /// As in [`Origin`](super::Origin).
    pub path: Vec<u8>,
    /// The inode's number, if that is not the host's.
    pub ino: Option<u64>,
}

pub struct Superblock {
    pub dev: u64,
    /// Where it was first mounted.
    pub at: Box<[u8]>,
    pub fs_type: FsType,
    pub host: Option<Arc<dyn HostLayers>>,
    /// Held by every call that adds, removes or moves a name: shared, if that concerns only one directory.
    pub(super) names: RwLock<(), { rank::NAMES }>,
    /// Written while a rename has reached the host but not yet the dentries. Read by whoever turns a dentry
    /// into a host path.
    pub renames: RwLock<(), { rank::RENAME }>,
    next_ino: Arc<AtomicU64>,
}

impl Superblock {
    pub fn new(number: usize, at: &[u8], fs_type: FsType, host: Option<Arc<dyn HostLayers>>) -> Self {
        let dev = libc::makedev(0, 100 + number as u32);
        let next_ino = Arc::new(if host.is_some() { FIRST_INO_BESIDE_HOST } else { 1 }.into());
        let (names, renames) = Default::default();
        Self { dev, at: at.into(), fs_type, host, names, renames, next_ino }
    }

    /// New inodes are numbered by `next_ino`. Those of one counter can keep their numbers in one snapshot.
    pub fn numbered_by(self, next_ino: &Arc<AtomicU64>) -> Self {
        Self { next_ino: Arc::clone(next_ino), ..self }
    }

    pub fn shares_numbers_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.next_ino, &other.next_ino)
    }

    pub fn take_ino(&self) -> u64 {
        self.next_ino.fetch_add(1, Relaxed)
    }

    /// Where the guest first saw what has this path as its [`Origin`](super::Origin).
    pub fn guest_path(&self, origin: &[u8]) -> Vec<u8> {
        if path::is_absolute(origin) { origin.into() } else { path::join(&self.at, origin) }
    }

    pub fn is_indexed(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.is_indexed())
    }

    /// Until the result is dropped, no name is added, removed or moved.
    pub fn lock_names(&self) -> impl Sized {
        self.names.write()
    }

    /// An inode in which the host has no part. `mode` includes its type.
    pub fn new_inode(self: &Arc<Self>, mode: u32, owner: (u32, u32), ops: impl InodeOps) -> Arc<Inode> {
        Inode::new(self, Inode::initial_stat(self.take_ino(), mode, owner), ops)
    }

    pub fn check_writable(&self) -> SysResult<()> {
        let at = || String::from_utf8_lossy(&self.at);
        match self.fs_type {
            FsType { is_read_only: false, .. } => Ok(()),
            // Runtimes try to tune themselves there, and expect this answer.
            FsType { magic: libc::PROC_SUPER_MAGIC, .. } => Err(Errno::EACCES.into()),
            _ => Err(Fail::denied(Errno::EROFS, format!("read-only mount {}", at()))),
        }
    }
}
