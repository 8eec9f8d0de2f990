//! A copy-on-write mount: a stack of read-only host layers, under a writable one in the sandbox.
//!
//! The upper layer is made of pinned dentries. What the guest creates are tmpfs inodes, so a new directory is
//! opaque. A lower file keeps its inode when it is changed or moved, and its bytes are copied into the store
//! when it is first opened for writing.

mod baseline;
mod stack;

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

pub use self::stack::Stack;
use super::hostfs::HostFile;
use super::tmpfs;
use crate::kernel::abi::{OpenFlags, Permission, Stat, SysResult, path};
use crate::kernel::vfs::{
    Caching, Caller, Change, Create, Created, Credentials, Dentry, DirEntry, FileType, Found, Handle, Inode,
    InodeOps, Last, Lookup, Opened, Origin, Rename, Stored, Target,
};

/// A file or directory of the lower layers.
struct Lower {
    stack: Arc<Stack>,
    /// As the topmost layer that has it shows it.
    file: HostFile,
    /// For a directory, the layers whose entries are merged.
    layers: Range<usize>,
    upper: OnceLock<tmpfs::File>,
}

impl Lower {
    /// The operations that reach the file's present bytes.
    fn bytes(&self) -> &dyn InodeOps {
        self.upper.get().map_or(&self.file, |upper| upper)
    }

    fn path(&self) -> &[u8] {
        self.file.origin().map_or(&[], |origin| &origin.path)
    }

    /// The copy has the original's times, and the inode keeps its number.
    fn copy_up(&self, caller: &Caller, handle: &Handle, is_truncated: bool) -> SysResult<()> {
        let (store, inode) = (&caller.vfs.store, handle.inode());
        self.keep_original(inode);
        let copied = match is_truncated {
            true => Ok(store.create_file(OpenFlags::RDONLY)?.0),
            false => store
                .copies
                .advance(caller, inode, || self.file.open_regular(caller, handle, OpenFlags::RDONLY)),
        };
        // If threads copy it side by side, the first to finish ends the work of all.
        if self.upper.get().is_none() {
            let (stored, Stat { atime, mtime, .. }) = (copied?, inode.stat());
            stored.set_times(&[atime, mtime])?;
            _ = self.upper.set(tmpfs::File(stored));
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

    fn keep_original(&self, inode: &Inode) {
        if inode.kind == FileType::Regular {
            self.stack.baseline.keep_original(self.path(), || self.file.open_original());
        }
    }
}

impl InodeOps for Lower {
    fn lookup(&self, &Lookup { caller, directory, name, known }: &Lookup) -> Found {
        let Some((lower, stat)) = self.stack.find(self.layers.clone(), &path::join(self.path(), name))?
        else {
            return Ok(None);
        };
        let known = lower.file.revalidate(caller, known, &stat);
        Ok(known.or_else(|| Some(Inode::new(directory.superblock(), lower.file.present(&stat), lower))))
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        self.stack.list(self.layers.clone(), self.path())
    }

    fn caching(&self) -> Caching {
        self.file.caching()
    }

    fn create(&self, request: &Create) -> SysResult<Created> {
        tmpfs::Directory.create(request)
    }

    fn unlink(&self, _: &Caller, dentry: &Arc<Dentry>, _: &Last) -> SysResult<()> {
        self.keep_original(&dentry.inode);
        Ok(())
    }

    fn rename(&self, caller: &Caller, rename: &Rename) -> SysResult<()> {
        self.keep_original(&rename.source.inode);
        rename.commit_in_memory(caller)
    }

    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let is_changed =
            handle.dentry.kind() == FileType::Regular && flags.permission().contains(Permission::WRITE);
        if is_changed && self.upper.get().is_none() {
            self.copy_up(caller, handle, flags.contains(OpenFlags::TRUNC))?;
        }
        self.bytes().open(caller, handle, flags)
    }

    fn read_link(&self, caller: &Caller) -> SysResult<Target> {
        self.file.read_link(caller)
    }

    fn stat(&self, caller: &Caller, handle: &Handle) -> SysResult<Stat> {
        self.bytes().stat(caller, handle)
    }

    fn change(&self, caller: &Caller, handle: &Handle, change: Change) -> SysResult<()> {
        self.file.change(caller, handle, change)?;
        self.upper.get().map_or(Ok(()), |upper| upper.change(caller, handle, change))
    }

    fn permits(&self, dentry: &Arc<Dentry>, credentials: &Credentials, wanted: Permission) -> bool {
        self.file.permits(dentry, credentials, wanted)
    }

    fn is_owned_by(&self, inode: &Inode, credentials: &Credentials) -> bool {
        self.file.is_owned_by(inode, credentials)
    }

    fn origin(&self) -> Option<&Origin> {
        self.file.origin()
    }

    fn stored(&self) -> Option<&Arc<Stored>> {
        self.bytes().stored()
    }

    fn watched_on_host(&self, dentry: &Arc<Dentry>) -> Option<OwnedFd> {
        self.file.watched_on_host(dentry)
    }
}
