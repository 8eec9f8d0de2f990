//! The few harmless devices of the host.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::host::files;
use crate::kernel::abi::{OpenFlags, SysResult};
use crate::kernel::vfs::{Caller, FileId, Handle, Inode, InodeOps, Opened, Superblock};

/// Opened through this `O_PATH` descriptor.
pub struct HostDevice(pub OwnedFd);

impl InodeOps for HostDevice {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let file = caller.vfs.proc.reopen(self.0.as_fd(), flags)?;
        caller.vfs.open_files.insert(FileId::of(&files::stat(&file)?), &handle.dentry);
        Ok(Opened::Ready(file))
    }

    fn is_stateless_device(&self) -> bool {
        true
    }
}

pub fn inode(superblock: &Arc<Superblock>, (major, minor): (u32, u32), ops: impl InodeOps) -> Arc<Inode> {
    let inode = superblock.new_inode(libc::S_IFCHR | 0o666, (0, 0), ops);
    inode.attributes.lock().stat.rdev = libc::makedev(major, minor);
    inode
}
