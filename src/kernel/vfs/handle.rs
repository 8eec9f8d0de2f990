//! A dentry, together with the guest descriptor that it was reached through, if any.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use super::{Caller, Cursor, Dentry, FileId, FileType, Inode, Target, Vfs, anonymous, recover};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, Pid, Stat, SysResult};

#[derive(Clone)]
pub struct Handle {
    pub dentry: Arc<Dentry>,
    /// The only way to the bytes of a file that has no name on the host. Stand-ins have none.
    pub(super) descriptor: Option<Box<Descriptor>>,
    /// Reached through an `O_PATH` descriptor, which most calls refuse.
    pub is_path_only: bool,
}

/// A guest's descriptor, and what it was at the moment of asking.
#[derive(Clone)]
pub(super) struct Descriptor {
    pub tid: Pid,
    pub fd: RawFd,
    pub stat: Stat,
}

impl From<Arc<Dentry>> for Handle {
    fn from(dentry: Arc<Dentry>) -> Self {
        Self { dentry, descriptor: None, is_path_only: false }
    }
}

impl Handle {
    /// Recognises a descriptor of thread `tid`, which must be pinned.
    pub fn of_descriptor(vfs: &Vfs, tid: Pid, fd: RawFd) -> SysResult<Self> {
        let stat = vfs.proc.stat_copy_of_descriptor(tid, fd)?;
        if FileType::of(stat.mode) == FileType::Directory {
            return Ok(vfs.streams.directory(stat.ino).ok_or(Errno::EBADF)?.into());
        }
        let descriptor = Descriptor { tid, fd, stat };
        let dentry = match vfs.open_files.get(FileId::of(&stat)) {
            Some((dentry, true)) => return Ok(Self { is_path_only: true, ..dentry.into() }),
            Some((dentry, false)) => dentry,
            None => recover::dentry(vfs, &descriptor).unwrap_or_else(|| anonymous::foreign(vfs, &stat)),
        };
        Ok(Self { dentry, descriptor: Some(Box::new(descriptor)), is_path_only: false })
    }

    /// Like `of_descriptor`, but cheaper for a directory.
    pub fn of_directory(vfs: &Vfs, tid: Pid, fd: RawFd) -> SysResult<Self> {
        match vfs.streams.directory_behind(&vfs.proc.descriptor_info(tid, fd)?) {
            Some(directory) => Ok(directory.into()),
            None => Self::of_descriptor(vfs, tid, fd),
        }
    }

    /// Like `recognise`, which is one of those two, but cheaper still for a directory that the stub has named.
    pub fn of_callers(
        caller: &Caller,
        fd: RawFd,
        recognise: fn(&Vfs, Pid, RawFd) -> SysResult<Self>,
    ) -> SysResult<Self> {
        Cursor::reported(caller, fd)
            .map_or_else(|| recognise(caller.vfs, caller.tid, fd), |it| Ok(it.directory.into()))
    }

    pub fn inode(&self) -> &Arc<Inode> {
        &self.dentry.inode
    }

    /// The attributes of the descriptor that this came from, if that is the file `id`.
    pub fn descriptor_stat(&self, id: FileId) -> Option<Stat> {
        self.descriptor.as_ref().map(|descriptor| descriptor.stat).filter(|stat| FileId::of(stat) == id)
    }

    /// An `O_PATH` descriptor for the guest's, if that is still the one that was recognised.
    pub fn pin_descriptor(&self, vfs: &Vfs) -> SysResult<OwnedFd> {
        let descriptor = self.descriptor.as_ref().ok_or(Fail::retry())?;
        let pinned = vfs.proc.pin_descriptor(descriptor.tid, descriptor.fd)?;
        let is_same = FileId::of(&files::stat(&pinned)?) == FileId::of(&descriptor.stat);
        if is_same { Ok(pinned) } else { Err(Fail::retry()) }
    }

    /// What a link in `/proc` says of its object.
    pub fn describe(&self, vfs: &Vfs) -> SysResult<Vec<u8>> {
        if let Some(descriptor) = self.descriptor.as_ref().filter(|_| self.inode().ops.is_foreign()) {
            if vfs.inotify.instance(FileId::of(&descriptor.stat)).is_some() {
                return Ok(b"anon_inode:inotify".to_vec());
            }
            let name = vfs.proc.descriptor_name(descriptor.tid, descriptor.fd)?;
            return Ok(if name.starts_with(b"/") { b"anon_inode:[file]".to_vec() } else { name });
        }
        let mut path = self.dentry.path().ok_or(Errno::ENAMETOOLONG)?;
        if self.dentry.is_unlinked() {
            path.extend(b" (deleted)");
        }
        Ok(path)
    }

    pub fn read_link(&self, caller: &Caller) -> SysResult<Vec<u8>> {
        match self.inode().ops.read_link(caller)? {
            Target::Path(target) => Ok(target),
            Target::Magic(handle) => handle.describe(caller.vfs),
        }
    }
}
