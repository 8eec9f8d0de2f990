//! Read-only files and symlinks whose contents the supervisor makes up.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::host::files;
use crate::kernel::abi::{OpenFlags, SysResult};
use crate::kernel::vfs::{Caller, FileId, Generate, Handle, Inode, InodeOps, Opened, Superblock, Target};

/// A file that is made anew for each open.
pub struct File<F>(pub F);

impl<F: Fn(&Caller) -> SysResult<Vec<u8>> + Send + Sync + 'static> InodeOps for File<F> {
    fn open(&self, caller: &Caller, handle: &Handle, _: OpenFlags) -> SysResult<Opened> {
        caller.vfs.open_files.open_generated(caller.vfs, &handle.dentry, &self.0(caller)?).map(Opened::Ready)
    }
}

/// A file that is also renewed while it is open, once it has been so for this long.
pub struct LiveFile(pub Generate, pub Duration);

impl InodeOps for LiveFile {
    fn open(&self, caller: &Caller, handle: &Handle, _: OpenFlags) -> SysResult<Opened> {
        let (vfs, memfd) = (caller.vfs, files::memory_file("generated", &self.0(caller)?)?);
        let (file, generated) = vfs.open_files.open_memfd(vfs, &handle.dentry, memfd)?;
        vfs.live_files.add(&generated, &self.0, self.1);
        Ok(Opened::Ready(file))
    }
}

/// A file that never changes.
struct Text {
    text: Vec<u8>,
    /// Made by the first open.
    sealed: OnceLock<(FileId, OwnedFd)>,
}

pub fn text(superblock: &Arc<Superblock>, text: Vec<u8>) -> Arc<Inode> {
    let size = text.len() as i64;
    let inode = superblock.new_inode(libc::S_IFREG | 0o444, (0, 0), Text { text, sealed: OnceLock::new() });
    inode.attributes.lock().stat.size = size;
    inode
}

impl InodeOps for Text {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let (id, sealed) = match self.sealed.get() {
            Some(known) => known,
            None => {
                let sealed = files::sealed_file("generated", &self.text)?;
                let id = FileId::of(&files::stat(&sealed)?);
                self.sealed.get_or_init(|| (id, sealed))
            }
        };
        caller.vfs.open_files.insert(*id, &handle.dentry);
        Ok(Opened::Ready(caller.vfs.proc.reopen(sealed.as_fd(), flags)?))
    }
}

pub struct Symlink<F>(pub F);

impl<F: Fn(&Caller) -> SysResult<Target> + Send + Sync + 'static> InodeOps for Symlink<F> {
    fn read_link(&self, caller: &Caller) -> SysResult<Target> {
        self.0(caller)
    }
}
