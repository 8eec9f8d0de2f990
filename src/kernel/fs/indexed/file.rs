//! An inode that an index describes.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::{IndexedTree, io_failure};
use crate::host::files;
use crate::kernel::abi::path::PATH_MAX;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Stat, SysResult, Timespec, path};
use crate::kernel::fs::copy_up::Upper;
use crate::kernel::fs::tmpfs;
use crate::kernel::vfs::{
    Caching, Caller, Change, Create, Created, Dentry, DirEntry, FileId, FileType, Found, Handle, Inode,
    InodeOps, Last, Lookup, Opened, Origin, Stored, Superblock, Target,
};
use crate::protocol::{Indexed, InodeRecord};

/// An index never changes. Adding this to a time does not overflow.
const FOREVER: u64 = 1 << 62;

pub struct IndexedFile {
    tree: Arc<IndexedTree>,
    indexed: Indexed,
    origin: Origin,
    upper: Upper,
}

impl IndexedFile {
    pub fn inode(
        tree: &Arc<IndexedTree>,
        superblock: &Arc<Superblock>,
        indexed: Indexed,
        path: &[u8],
    ) -> Arc<Inode> {
        let origin = Origin { path: path.into(), id: FileId::default() };
        let file = Self { tree: Arc::clone(tree), indexed, origin, upper: Upper::default() };
        Inode::new(superblock, stat_of(&indexed.record), file)
    }

    fn open_original(&self, flags: OpenFlags) -> SysResult<OwnedFd> {
        Ok(self.tree.stack.open(&self.indexed, flags).map_err(io_failure)?.into())
    }
}

fn stat_of(record: &InodeRecord) -> Stat {
    let InodeRecord { ino, mode, uid, gid, rdev, .. } = *record;
    let [atime, mtime, ctime] = [record.atime, record.mtime, record.ctime]
        .map(|[seconds, nanoseconds]| Timespec { seconds, nanoseconds: nanoseconds.clamp(0, 999_999_999) });
    let [size, blocks] = [record.size, record.blocks].map(|count| count.min(1 << 62) as i64);
    let times = Stat { atime, mtime, ctime, block_size: 4096, ..Stat::default() };
    Stat { ino, mode: mode & 0o177_777, uid, gid, rdev, nlink: record.nlink.into(), size, blocks, ..times }
}

impl InodeOps for IndexedFile {
    fn lookup(&self, &Lookup { directory, name, known, .. }: &Lookup) -> Found {
        if known.is_some() {
            return Ok(known.cloned());
        }
        let found = self.tree.stack.lookup(self.indexed.record.ino, name).map_err(io_failure)?;
        // No call can name a longer path, and each inode keeps its own.
        let parent = Some(&*self.origin.path).filter(|parent| parent.len() < PATH_MAX).unwrap_or(b"/");
        Ok(found.map(|found| self.tree.inode_of(directory.superblock(), found, &path::join(parent, name))))
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let entries = self.tree.stack.list(self.indexed.record.ino).map_err(io_failure)?.into_iter();
        Ok(entries.map(|entry| DirEntry::new(&entry.name, entry.ino, FileType::of(entry.mode))).collect())
    }

    fn caching(&self) -> Caching {
        Caching::All(FOREVER)
    }

    fn create(&self, request: &Create) -> SysResult<Created> {
        tmpfs::Directory.create(request)
    }

    fn unlink(&self, _: &Caller, dentry: &Arc<Dentry>, _: &Last) -> SysResult<()> {
        let mut attributes = dentry.inode.attributes.lock();
        // Its other names have lost a link, and no pinned dentry may be left to say so.
        attributes.is_dirty = true;
        let is_last = attributes.names == 1;
        drop(attributes);
        let _forgotten = is_last.then(|| self.tree.linked.lock().remove(&dentry.inode.ino));
        Ok(())
    }

    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        if self.upper.is_needed(handle, flags) {
            self.upper.copy_up(caller, handle, flags, || self.open_original(OpenFlags::RDONLY))?;
        }
        match (self.upper.get(), handle.dentry.kind()) {
            (Some(upper), _) => upper.open(caller, handle, flags),
            (None, FileType::Regular) => {
                let file = self.open_original(flags)?;
                caller.vfs.open_files.insert(FileId::of(&files::stat(&file)?), &handle.dentry);
                Ok(Opened::Ready(file))
            }
            (None, FileType::Socket) => Err(Errno::ENXIO.into()),
            (None, _) => Err(Fail::denied(Errno::EACCES, "an image's device")),
        }
    }

    fn read_link(&self, _: &Caller) -> SysResult<Target> {
        if !self.indexed.record.is(libc::S_IFLNK) {
            return Err(Errno::EINVAL.into());
        }
        self.tree.stack.target(&self.indexed).map(Target::Path).map_err(io_failure)
    }

    fn stat(&self, caller: &Caller, handle: &Handle) -> SysResult<Stat> {
        self.upper.get().map_or_else(|| Ok(handle.inode().stat()), |upper| upper.stat(caller, handle))
    }

    fn change(&self, caller: &Caller, handle: &Handle, change: Change) -> SysResult<()> {
        self.upper.get().map_or(Ok(()), |upper| upper.change(caller, handle, change))
    }

    fn packed_xattrs(&self) -> SysResult<Vec<u8>> {
        self.tree.stack.xattrs(&self.indexed).map_err(io_failure)
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    fn stored(&self) -> Option<&Arc<Stored>> {
        self.upper.get().map(|upper| &upper.0)
    }
}
