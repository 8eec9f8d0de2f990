//! The filesystem of an image or a snapshot: indexes that many sandboxes share, under a writable layer.
//!
//! As in an overlay, that layer is made of pinned dentries and tmpfs inodes.

mod file;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use self::file::IndexedFile;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, Stat, SysResult, path};
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::{FsType, HostLayers, Inode, Place, Superblock};
use crate::protocol::{Indexed, Root, Stack};

pub const OVERLAY: FsType =
    FsType { name: "overlay", magic: libc::OVERLAYFS_SUPER_MAGIC, is_read_only: false };

/// What one superblock has of a stack.
pub struct IndexedTree {
    stack: Arc<Stack>,
    roots: Vec<Root>,
    proc: Arc<ProcDir>,
    /// The inodes with several names that have been looked up. All names must lead to the same one, and it must
    /// outlive the name through which it was changed.
    linked: Mutex<HashMap<u64, Arc<Inode>>, { rank::OPEN_FILES }>,
}

/// What the reader reports is of no use to a guest, but for the lack of descriptors or memory.
fn io_failure(error: std::io::Error) -> Fail {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => errno.into(),
        _ => Errno::EIO.into(),
    }
}

impl IndexedTree {
    pub fn new(stack: &Arc<Stack>, roots: Vec<Root>, proc: &Arc<ProcDir>) -> Arc<Self> {
        Arc::new(Self { stack: Arc::clone(stack), roots, proc: Arc::clone(proc), linked: Mutex::default() })
    }

    /// The inode of the root at a guest path, if there is one.
    pub fn root(self: &Arc<Self>, superblock: &Arc<Superblock>, at: &[u8]) -> SysResult<Option<Arc<Inode>>> {
        let Some(root) = self.roots.iter().find(|root| *root.at.to_bytes() == *at) else { return Ok(None) };
        Ok(Some(self.inode_of(superblock, self.stack.root(root.ino).map_err(io_failure)?, at)))
    }

    /// `path` is the absolute guest path at which it was found.
    fn inode_of(self: &Arc<Self>, superblock: &Arc<Superblock>, found: Indexed, path: &[u8]) -> Arc<Inode> {
        let make = || IndexedFile::inode(self, superblock, found, path);
        if found.record.nlink < 2 || found.record.is(libc::S_IFDIR) {
            return make();
        }
        let mut linked = self.linked.lock();
        // Only when it is about to grow, so that the cost is spread.
        if linked.len() == linked.capacity() {
            linked.retain(|_, inode| Arc::strong_count(inode) > 1 || inode.is_dirty());
            let kept = linked.len();
            linked.reserve(kept);
        }
        Arc::clone(linked.entry(found.record.ino).or_insert_with(|| {
            let inode = make();
            inode.attributes.lock().names = found.record.nlink;
            inode
        }))
    }
}

impl HostLayers for IndexedTree {
    fn host_paths(&self) -> Vec<Option<Vec<u8>>> {
        let links = self.stack.data_directories().map(|data| ProcDir::own_path(data.directory.as_fd()));
        links
            .map(|link| nix::fcntl::readlinkat(&*self.proc, &*link).ok().map(OsStringExt::into_vec))
            .collect()
    }

    fn place(&self, layer: usize, name: &[u8]) -> Option<Place> {
        let number = str::from_utf8(name).ok()?.parse().ok()?;
        let ino = self.stack.data_directories().nth(layer)?.first_ino.checked_add(number)?;
        let (root, below) = self.stack.locate(ino)?;
        let at = self.roots.iter().find(|known| known.ino == root)?.at.to_bytes();
        Some(Place { path: path::join(&at, &below), ino: Some(ino) })
    }

    fn inode(
        self: Arc<Self>,
        superblock: &Arc<Superblock>,
        place: &Place,
        _: &Stat,
    ) -> SysResult<Arc<Inode>> {
        let found = self.stack.inode(place.ino.unwrap_or(0)).map_err(io_failure)?;
        Ok(IndexedFile::inode(&self, superblock, found, &place.path))
    }

    fn is_indexed(&self) -> bool {
        true
    }

    fn linked_inodes(&self) -> Vec<Arc<Inode>> {
        self.linked.lock().values().cloned().collect()
    }
}
