//! Files that exist only in the sandbox. A directory's entries are its pinned dentries, as in Linux's tmpfs,
//! and a regular file's bytes are in the store.

use std::sync::Arc;

use crate::kernel::abi::{Fail, OpenFlags, Stat, SysResult};
use crate::kernel::vfs::{
    Caller, Change, Create, Created, Found, FsType, Handle, Inode, InodeOps, Lookup, NewInode, Opened,
    STATUS_FLAGS, Stored, Superblock, Target, with_size_and_times,
};

pub const TMPFS: FsType = FsType { name: "tmpfs", magic: libc::TMPFS_MAGIC, is_read_only: false };

pub struct Directory;

/// An overlay's and a read-write mount's directories use `create` too, for what the host is not to get.
impl InodeOps for Directory {
    fn create(&self, &Create { caller, at, new, mode, owner }: &Create) -> SysResult<Created> {
        let (superblock, mode) = (at.directory.superblock(), new.kind().mode_bits() | mode);
        let inode = match new {
            NewInode::Regular(flags) => {
                let (stored, file) = caller.create_stored_file(flags & STATUS_FLAGS)?;
                let (file, birth) = (Some((stored.id, file)), stored.birth);
                let inode = superblock.new_inode(mode, owner, File(stored));
                inode.attributes.lock().stat.birth = birth;
                return Ok(Created { inode, file });
            }
            NewInode::Directory => superblock.new_inode(mode, owner, Self),
            NewInode::Symlink(target) => {
                let inode = symlink(superblock, target, owner);
                inode.attributes.lock().charge = Some(caller.vfs.budget.charge(target.len() as u64)?);
                inode
            }
            NewInode::Fifo | NewInode::Socket => superblock.new_inode(mode, owner, Special),
        };
        Ok(Created { inode, file: None })
    }
}

/// A read-only directory on the way to a mount. What it lacks is outside the view.
pub struct Skeleton;

impl InodeOps for Skeleton {
    fn lookup(&self, _: &Lookup) -> Found {
        Err(Fail::outside_view())
    }
}

pub struct File(pub Arc<Stored>);

impl InodeOps for File {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let file = self.0.open(flags)?;
        caller.vfs.open_files.insert(self.0.id, &handle.dentry);
        Ok(Opened::Ready(file))
    }

    fn stat(&self, _: &Caller, handle: &Handle) -> SysResult<Stat> {
        let bytes = handle.descriptor_stat(self.0.id).map_or_else(|| self.0.stat(), Ok)?;
        Ok(with_size_and_times(handle.inode().stat(), &bytes))
    }

    fn change(&self, _: &Caller, _: &Handle, change: Change) -> SysResult<()> {
        if let Change::Times(times) = change { Ok(self.0.set_times(&times)?) } else { Ok(()) }
    }

    fn stored(&self) -> Option<&Arc<Stored>> {
        Some(&self.0)
    }
}

struct Symlink(Box<[u8]>);

impl InodeOps for Symlink {
    fn read_link(&self, _: &Caller) -> SysResult<Target> {
        Ok(Target::Path(self.0.to_vec()))
    }
}

pub fn symlink(superblock: &Arc<Superblock>, target: &[u8], owner: (u32, u32)) -> Arc<Inode> {
    let inode = superblock.new_inode(libc::S_IFLNK | 0o777, owner, Symlink(target.into()));
    inode.attributes.lock().stat.size = target.len() as i64;
    inode
}

/// A FIFO, which the VFS opens, or the name of a socket.
struct Special;

impl InodeOps for Special {}
