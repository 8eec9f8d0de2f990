//! The lower layers of an overlay, and how they are merged.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Lower;
use super::baseline::Baseline;
use crate::kernel::abi::{Errno, Stat, SysResult, path};
use crate::kernel::fs::hostfs::{HostFile, HostTree};
use crate::kernel::vfs::{DirEntry, FileType, HostLayers, Inode, Superblock};
use crate::protocol::{Indexed, Seen};

pub struct Stack {
    /// Topmost first.
    layers: Vec<Arc<HostTree>>,
    pub(super) baseline: Baseline,
}

impl Stack {
    pub fn new(layers: Vec<Arc<HostTree>>) -> Arc<Self> {
        Arc::new(Self { layers, baseline: Baseline::default() })
    }

    pub fn root(self: &Arc<Self>, superblock: &Arc<Superblock>) -> SysResult<Arc<Inode>> {
        let (lower, stat) = self.find(0..self.layers.len(), b"")?.ok_or(Errno::ENOENT)?;
        Ok(Inode::new(superblock, lower.file.present(&stat), lower))
    }

    /// Finds `path` in the first of `layers` that has it. A directory is merged with those below it, down to
    /// an opaque one, a whiteout or a file.
    pub(super) fn find(
        self: &Arc<Self>,
        layers: Range<usize>,
        path: &[u8],
    ) -> SysResult<Option<(Lower, Stat)>> {
        let mut found: Option<(Lower, Stat)> = None;
        for (index, tree) in self.layers.iter().enumerate().take(layers.end).skip(layers.start) {
            let indexed = tree.indexed(path);
            if indexed == Some(Indexed::Whiteout) {
                break;
            }
            let Some(stat) = tree.stat(path)? else { continue };
            let is_directory = FileType::of(stat.mode) == FileType::Directory;
            match &mut found {
                None => found = Some((self.lower(index, path, &stat)?, stat)),
                Some((top, _)) if is_directory => top.layers.end = index + 1,
                Some(_) => {}
            }
            if !is_directory || matches!(indexed, Some(Indexed::Attributes { is_opaque: true, .. })) {
                break;
            }
        }
        found.iter().for_each(|(lower, stat)| self.baseline.record(path, stat, lower.file.target.as_deref()));
        Ok(found)
    }

    pub(super) fn list(&self, layers: Range<usize>, path: &[u8]) -> SysResult<Vec<DirEntry>> {
        let (layers, mut merged, mut names) = (&self.layers[layers], Vec::new(), HashSet::new());
        for (depth, tree) in layers.iter().enumerate() {
            // The guest may have changed a directory that the host has since removed.
            let Some(directory) = tree.stat(path)? else { continue };
            let is_whited_out = |name: &[u8]| {
                layers[..depth]
                    .iter()
                    .any(|above| above.indexed(&path::join(path, name)) == Some(Indexed::Whiteout))
            };
            let mut is_shown = |entry: &DirEntry| {
                layers.len() == 1 || !is_whited_out(&entry.key.name) && names.insert(entry.key.name.clone())
            };
            merged.extend(tree.list(path, directory.dev)?.into_iter().filter(&mut is_shown));
        }
        Ok(merged)
    }

    fn lower(self: &Arc<Self>, layer: usize, path: &[u8], stat: &Stat) -> SysResult<Lower> {
        let file = HostFile::new(&self.layers[layer], path, path, stat)?;
        Ok(Lower { stack: Arc::clone(self), file, layers: layer..layer + 1, upper: OnceLock::new() })
    }
}

impl HostLayers for Stack {
    fn host_paths(&self) -> Vec<Option<Vec<u8>>> {
        self.layers.iter().map(|tree| tree.host_path()).collect()
    }

    fn inode(
        self: Arc<Self>,
        superblock: &Arc<Superblock>,
        (layer, path): (usize, &[u8]),
        stat: &Stat,
    ) -> SysResult<Arc<Inode>> {
        let lower = self.lower(layer, path, stat)?;
        Ok(Inode::new(superblock, lower.file.present(stat), lower))
    }

    fn first_seen(&self, path: &[u8]) -> Seen {
        self.baseline.seen(path)
    }
}
