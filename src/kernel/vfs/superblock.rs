//! A superblock: what the inodes of one filesystem have in common.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Inode, InodeOps};
use crate::kernel::abi::{Errno, Fail, Stat, SysResult};
use crate::kernel::sync::{Mutex, RwLock, rank};
use crate::protocol::Seen;

/// What a filesystem does as a whole. The defaults suit one in which the host has no part.
pub trait FilesystemOps: Send + Sync {
    /// The name and magic number that the guest sees.
    fn name(&self) -> (&'static str, i64);

    /// The first number for the inodes that the sandbox makes.
    fn first_ino(&self) -> u64 {
        1
    }

    fn is_read_only(&self) -> bool;

    /// The error for a change to a read-only filesystem that is mounted at `at`.
    fn refuse_change(&self, at: &[u8]) -> Fail {
        Fail::denied(Errno::EROFS, format!("read-only mount {}", String::from_utf8_lossy(at)))
    }

    /// The host filesystem whose free space `statfs` shows, if that is not the store's.
    fn backing(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Where each layer is on the host, topmost first. `/proc` gives the guest's open files by such paths.
    fn host_paths(&self) -> Vec<Option<Vec<u8>>> {
        Vec::new()
    }

    /// An inode for the regular file that `layer` has or had at `path`.
    fn host_inode(
        self: Arc<Self>,
        _: &Arc<Superblock>,
        _layer: usize,
        _path: &[u8],
        _: &Stat,
    ) -> SysResult<Arc<Inode>> {
        Err(Errno::ENOENT.into())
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
    pub ops: Arc<dyn FilesystemOps>,
    /// Held by every call that adds, removes or moves a name.
    pub(super) names: Mutex<(), { rank::NAMES }>,
    /// Written while a rename has reached the host but not yet the dentries. Read by whoever turns a dentry
    /// into a host path.
    pub renames: RwLock<(), { rank::RENAME }>,
    next_ino: AtomicU64,
}

impl Superblock {
    pub fn new(number: usize, at: &[u8], ops: Arc<dyn FilesystemOps>) -> Arc<Self> {
        let (dev, next_ino) = (libc::makedev(0, 100 + number as u32), ops.first_ino().into());
        Arc::new(Self {
            dev,
            at: at.into(),
            ops,
            names: Mutex::default(),
            renames: RwLock::default(),
            next_ino,
        })
    }

    /// An inode in which the host has no part. `mode` includes its type.
    pub fn new_inode(
        self: &Arc<Self>,
        mode: u32,
        owner: (u32, u32),
        ops: impl InodeOps + 'static,
    ) -> Arc<Inode> {
        Inode::new(self, Inode::initial_stat(self.next_ino.fetch_add(1, Relaxed), mode, owner), ops)
    }

    pub fn check_writable(&self) -> SysResult<()> {
        if self.ops.is_read_only() { Err(self.ops.refuse_change(&self.at)) } else { Ok(()) }
    }
}
