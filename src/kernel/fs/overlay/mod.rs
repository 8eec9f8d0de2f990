//! A copy-on-write mount: a host directory or file, under a writable layer in the sandbox.
//!
//! The upper layer is made of pinned dentries. What the guest creates are tmpfs inodes, so a new directory is
//! opaque. A lower file keeps its inode when it is changed or moved, and its bytes are copied into the store
//! when it is first opened for writing.

mod baseline;
mod lower;

use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use self::lower::LowerTree;
use super::copy_up::Upper;
use super::hostfs::HostFile;
use super::tmpfs;
use crate::kernel::abi::{OpenFlags, Permission, Stat, SysResult, path};
use crate::kernel::vfs::{
    Caching, Caller, Change, Create, Created, Credentials, Dentry, DirEntry, FileType, Found, Handle, Inode,
    InodeOps, Last, Lookup, Opened, Origin, Rename, Stored, Target,
};

/// A file or directory of the host's.
struct Lower {
    tree: Arc<LowerTree>,
    file: HostFile,
    upper: Upper,
}

impl Lower {
    /// The operations that reach the file's present bytes.
    fn bytes(&self) -> &dyn InodeOps {
        self.upper.get().map_or(&self.file, |upper| upper)
    }

    fn path(&self) -> &[u8] {
        self.file.origin().map_or(&[], |origin| &origin.path)
    }

    fn keep_original(&self, inode: &Inode) {
        if inode.kind == FileType::Regular {
            self.tree.baseline.keep_original(self.path(), || self.file.open_original());
        }
    }
}

impl InodeOps for Lower {
    fn lookup(&self, &Lookup { caller, directory, name, known }: &Lookup) -> Found {
        let Some((lower, stat)) = self.tree.find(&path::join(self.path(), name))? else {
            return Ok(None);
        };
        let known = lower.file.revalidate(caller, known, &stat);
        Ok(known.or_else(|| Some(Inode::new(directory.superblock(), lower.file.present(&stat), lower))))
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        self.tree.list(self.path())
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
        if self.upper.is_needed(handle, flags) {
            self.keep_original(handle.inode());
            let open = || self.file.open_regular(caller, handle, OpenFlags::RDONLY);
            self.upper.copy_up(caller, handle, flags, open)?;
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
