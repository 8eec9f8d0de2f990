//! What the nodes of one mount have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::host_layer::HostLayer;
use crate::kernel::abi::{Errno, Fail, SysResult};
use crate::policy::Access;

/// Above any inode number that a host filesystem is likely to use.
const FIRST_NEW_INO_IN_LAYER: u64 = 1 << 46;

pub enum Source {
    /// The read-only folders that lead to the mounts. What they lack is outside the view.
    Skeleton,
    Memory,
    Host(HostLayer),
    Proc,
    Ptys,
}

pub struct Volume {
    pub dev: u64,
    /// Where it was mounted.
    pub at: Box<[u8]>,
    pub source: Source,
    /// Copy-on-write means that changes go to the store, whether or not there is a layer below.
    pub access: Access,
    /// Held by every call that adds, removes or moves a name.
    pub names: Mutex<()>,
    pub baseline: Mutex<super::baseline::Baseline>,
    next_ino: AtomicU64,
}

impl Volume {
    pub fn new(number: usize, at: &[u8], source: Source, access: Access) -> Arc<Self> {
        let first_ino = if matches!(source, Source::Host(_)) { FIRST_NEW_INO_IN_LAYER } else { 1 };
        Arc::new(Self {
            dev: libc::makedev(0, 100 + number as u32),
            at: at.into(),
            source,
            access,
            names: Mutex::new(()),
            baseline: Mutex::default(),
            next_ino: first_ino.into(),
        })
    }

    pub fn new_ino(&self) -> u64 {
        self.next_ino.fetch_add(1, Relaxed)
    }

    pub fn layer(&self) -> Option<&HostLayer> {
        match &self.source {
            Source::Host(layer) => Some(layer),
            _ => None,
        }
    }

    /// The layer, if changes are to reach it.
    pub fn written_layer(&self) -> Option<&HostLayer> {
        self.layer().filter(|_| self.access == Access::ReadWrite)
    }

    pub fn check_writable(&self) -> SysResult<()> {
        if self.access != Access::ReadOnly {
            return Ok(());
        }
        // Runtimes try to tune themselves there, and expect this answer.
        if matches!(self.source, Source::Proc) {
            return Err(Errno::EACCES.into());
        }
        Err(Fail::denied(Errno::EROFS, format!("read-only mount {}", String::from_utf8_lossy(&self.at))))
    }

    /// How many milliseconds a change on the host can go unseen. An open always gets the current file.
    pub fn cache_lifetime(&self) -> u64 {
        // The default view changes only when packages are installed.
        if self.layer().is_some_and(|layer| layer.public_only) { 30_000 } else { 1000 }
    }

    /// The filesystem's name and magic number.
    pub fn filesystem(&self) -> (&'static str, i64) {
        match self.source {
            Source::Skeleton | Source::Memory => ("tmpfs", libc::TMPFS_MAGIC),
            Source::Host(_) => ("overlay", libc::OVERLAYFS_SUPER_MAGIC),
            Source::Proc => ("proc", libc::PROC_SUPER_MAGIC),
            Source::Ptys => ("devpts", libc::DEVPTS_SUPER_MAGIC),
        }
    }
}
