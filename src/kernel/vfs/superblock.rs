//! A superblock: what the inodes of one filesystem have in common.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Inode, InodeOps};
use crate::kernel::abi::{Errno, Fail, Stat, SysResult};
use crate::kernel::sync::{Mutex, RwLock, rank};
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

    /// An inode for the file that a layer has or had at a path.
    fn inode(self: Arc<Self>, _: &Arc<Superblock>, at: (usize, &[u8]), _: &Stat) -> SysResult<Arc<Inode>>;

    /// The host filesystem whose free space `statfs` shows, if that is not the store's.
    fn backing(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// What the guest first found of the host's at a path.
    fn first_seen(&self, _path: &[u8]) -> Seen {
        Seen::Nothing
    }
}

pub struct Superblock {
    pub dev: u64,
    /// Where it was first mounted.
    pub at: Box<[u8]>,
    pub fs_type: FsType,
    pub host: Option<Arc<dyn HostLayers>>,
    /// Held by every call that adds, removes or moves a name.
    pub(super) names: Mutex<(), { rank::NAMES }>,
    /// Written while a rename has reached the host but not yet the dentries. Read by whoever turns a dentry
    /// into a host path.
    pub renames: RwLock<(), { rank::RENAME }>,
    next_ino: AtomicU64,
}

impl Superblock {
    pub fn new(number: usize, at: &[u8], fs_type: FsType, host: Option<Arc<dyn HostLayers>>) -> Arc<Self> {
        let dev = libc::makedev(0, 100 + number as u32);
        let next_ino = if host.is_some() { FIRST_INO_BESIDE_HOST } else { 1 }.into();
        let (names, renames) = Default::default();
        Arc::new(Self { dev, at: at.into(), fs_type, host, names, renames, next_ino })
    }

    /// An inode in which the host has no part. `mode` includes its type.
    pub fn new_inode(self: &Arc<Self>, mode: u32, owner: (u32, u32), ops: impl InodeOps) -> Arc<Inode> {
        Inode::new(self, Inode::initial_stat(self.next_ino.fetch_add(1, Relaxed), mode, owner), ops)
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
