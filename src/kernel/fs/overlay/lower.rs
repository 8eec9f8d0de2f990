//! The host's side of an overlay.

use std::sync::Arc;

use super::Lower;
use super::baseline::Baseline;
use crate::kernel::abi::{Errno, Stat, SysResult};
use crate::kernel::fs::copy_up::Upper;
use crate::kernel::fs::hostfs::{HostFile, HostTree};
use crate::kernel::vfs::{DirEntry, HostLayers, Inode, Place, Superblock};
use crate::protocol::Seen;

pub struct LowerTree {
    host: Arc<HostTree>,
    pub(super) baseline: Baseline,
}

impl LowerTree {
    pub fn new(host: Arc<HostTree>) -> Arc<Self> {
        Arc::new(Self { host, baseline: Baseline::default() })
    }

    pub fn root(self: &Arc<Self>, superblock: &Arc<Superblock>) -> SysResult<Arc<Inode>> {
        let (lower, stat) = self.find(b"")?.ok_or(Errno::ENOENT)?;
        Ok(Inode::new(superblock, lower.file.present(&stat), lower))
    }

    pub(super) fn find(self: &Arc<Self>, path: &[u8]) -> SysResult<Option<(Lower, Stat)>> {
        let Some(stat) = self.host.stat(path)? else { return Ok(None) };
        let lower = self.lower(path, &stat)?;
        self.baseline.record(path, &stat, lower.file.target.as_deref());
        Ok(Some((lower, stat)))
    }

    /// The guest may have changed a directory that the host has since removed.
    pub(super) fn list(&self, path: &[u8]) -> SysResult<Vec<DirEntry>> {
        self.host.stat(path)?.map_or(Ok(Vec::new()), |directory| self.host.list(path, directory.dev))
    }

    fn lower(self: &Arc<Self>, path: &[u8], stat: &Stat) -> SysResult<Lower> {
        let file = HostFile::new(&self.host, path, path, stat)?;
        Ok(Lower { tree: Arc::clone(self), file, upper: Upper::default() })
    }
}

impl HostLayers for LowerTree {
    fn host_paths(&self) -> Vec<Option<Vec<u8>>> {
        self.host.host_paths()
    }

    fn inode(
        self: Arc<Self>,
        superblock: &Arc<Superblock>,
        at: &Place,
        stat: &Stat,
    ) -> SysResult<Arc<Inode>> {
        let lower = self.lower(&at.path, stat)?;
        Ok(Inode::new(superblock, lower.file.present(stat), lower))
    }

    fn first_seen(&self, path: &[u8]) -> Seen {
        self.baseline.seen(path)
    }
}
