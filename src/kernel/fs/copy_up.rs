//! Gives a read-only file bytes of its own in the store, when it is first opened for writing.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use super::tmpfs;
use crate::kernel::abi::{OpenFlags, Permission, Stat, SysResult};
use crate::kernel::vfs::{Caller, FileType, Handle};

/// The copy, once there is one.
#[derive(Default)]
pub struct Upper(OnceLock<tmpfs::File>);

impl Upper {
    pub fn get(&self) -> Option<&tmpfs::File> {
        self.0.get()
    }

    /// Whether an open with these flags has to wait for the copy.
    pub fn is_needed(&self, handle: &Handle, flags: OpenFlags) -> bool {
        let writes = flags.permission().contains(Permission::WRITE);
        writes && handle.dentry.kind() == FileType::Regular && self.get().is_none()
    }

    /// The copy has the original's times, and the inode keeps its number.
    pub fn copy_up(
        &self,
        caller: &Caller,
        handle: &Handle,
        flags: OpenFlags,
        open_original: impl FnOnce() -> SysResult<OwnedFd>,
    ) -> SysResult<()> {
        let (store, inode) = (&caller.vfs.store, handle.inode());
        let copied = match flags.contains(OpenFlags::TRUNC) {
            true => Ok(store.create_file(OpenFlags::RDONLY)?.0),
            false => store.copies.advance(caller, inode, open_original),
        };
        // If threads copy it side by side, the first to finish ends the work of all.
        if self.get().is_none() {
            let (stored, Stat { atime, mtime, .. }) = (copied?, inode.stat());
            stored.set_times(&[atime, mtime])?;
            _ = self.0.set(tmpfs::File(stored));
        }
        store.copies.remove(inode);
        // The guest is not to hear of this writing and closing.
        caller.vfs.inotify.catch_up();
        handle.dentry.modify(|_| ());
        if !handle.dentry.pin() {
            // The name has gone to another file meanwhile.
            handle.dentry.invalidate();
        }
        Ok(())
    }
}
