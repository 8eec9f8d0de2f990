//! The mount table. It is filled before any guest runs and never changes, so it needs no lock.
//!
//! Unlike on Linux, a mount point need not exist: a mount adds its name to the directory above it. So
//! mounting inside a host directory changes nothing on the host.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::children::Key;
use super::dentry::State;
use super::{Dentry, DirEntry, FsType, HostLayers, Inode, Superblock};
use crate::kernel::abi::{Errno, SysResult};

type Roots = BTreeMap<Box<[u8]>, Arc<Dentry>>;

pub struct MountTable {
    root: Arc<Dentry>,
    /// In the order of their making.
    superblocks: Vec<Arc<Superblock>>,
    /// Each root, with the path that it was mounted at, in the order of mounting.
    mounts: Vec<(Box<[u8]>, Arc<Dentry>)>,
    /// The roots in each directory, by the address of its dentry, which they keep from being reused.
    by_parent: HashMap<usize, Roots>,
}

impl MountTable {
    pub fn new(root: Arc<Inode>) -> Self {
        let superblocks = vec![Arc::clone(&root.superblock)];
        let root = root_dentry(root, None, b"");
        let mounts = vec![(b"/"[..].into(), Arc::clone(&root))];
        Self { root, superblocks, mounts, by_parent: HashMap::new() }
    }

    pub fn new_superblock(
        &mut self,
        at: &[u8],
        fs_type: FsType,
        host: Option<Arc<dyn HostLayers>>,
    ) -> Arc<Superblock> {
        self.add_superblock(|number| Superblock::new(number, at, fs_type, host))
    }

    pub fn add_superblock(&mut self, make: impl FnOnce(usize) -> Superblock) -> Arc<Superblock> {
        let superblock = Arc::new(make(self.superblocks.len()));
        self.superblocks.push(Arc::clone(&superblock));
        superblock
    }

    /// Precondition: nothing else has been mounted.
    pub fn replace_root(&mut self, root: Arc<Inode>) -> SysResult<()> {
        self.root = root_dentry(root, None, b"");
        self.mounts.push((b"/"[..].into(), Arc::clone(&self.root)));
        self.root.children().map(drop)
    }

    /// Mounts `root` as `name` in `directory`, over whatever is there. `at` is the path of that.
    pub fn mount(
        &mut self,
        at: &[u8],
        directory: &Arc<Dentry>,
        name: &[u8],
        root: Arc<Inode>,
    ) -> SysResult<Arc<Dentry>> {
        let (covered, _) = directory.children()?.lock().forget(&Key::new(name));
        covered.inspect(Dentry::invalidate);
        // Were the directory to expire, its mounts would go and what they cover would show.
        directory.pin();
        directory.has_mounts.store(true, Relaxed);
        let root = root_dentry(root, Some(directory), name);
        let roots = self.by_parent.entry(Arc::as_ptr(directory).addr()).or_default();
        roots.insert(name.into(), Arc::clone(&root));
        self.mounts.push((at.into(), Arc::clone(&root)));
        Ok(root)
    }

    pub fn root(&self) -> &Arc<Dentry> {
        &self.root
    }

    pub fn superblocks(&self) -> &[Arc<Superblock>] {
        &self.superblocks
    }

    pub fn roots(&self) -> impl Iterator<Item = &Arc<Dentry>> {
        self.mounts.iter().map(|(_, root)| root)
    }

    /// The root of a mount, wherever the guest has moved the directories above it.
    pub fn mounted_at(&self, at: &[u8]) -> SysResult<&Arc<Dentry>> {
        Ok(&self.mounts.iter().rfind(|(path, _)| **path == *at).ok_or(Errno::ENOENT)?.1)
    }

    /// Each root with its path, unless another was mounted at that very path later.
    pub fn uncovered(&self) -> impl Iterator<Item = (&[u8], &Arc<Dentry>)> {
        let all = self.mounts.iter().map(|(at, root)| (&**at, root));
        all.filter(|(at, root)| self.mounted_at(at).is_ok_and(|top| Arc::ptr_eq(top, root)))
    }

    /// The root that is mounted as `name` in `directory`.
    pub fn root_in(&self, directory: &Dentry, name: &[u8]) -> Option<&Arc<Dentry>> {
        self.roots_in(directory)?.get(name)
    }

    pub fn entries_in(&self, directory: &Dentry) -> impl Iterator<Item = DirEntry> {
        let roots = self.roots_in(directory).into_iter().flatten();
        roots.map(|(name, root)| DirEntry::new(name, root.inode.ino, root.kind()))
    }

    fn roots_in(&self, directory: &Dentry) -> Option<&Roots> {
        let address = std::ptr::from_ref(directory).addr();
        directory.has_mounts.load(Relaxed).then(|| self.by_parent.get(&address))?
    }
}

impl Drop for MountTable {
    fn drop(&mut self) {
        self.roots().for_each(Dentry::drop_children);
    }
}

fn root_dentry(inode: Arc<Inode>, parent: Option<&Arc<Dentry>>, name: &[u8]) -> Arc<Dentry> {
    let root = Dentry::new(inode, parent, name, None);
    root.set_state(State::Pinned);
    root
}
