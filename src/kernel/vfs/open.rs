//! `open`: finds or makes an inode, checks the caller's rights, and gives a descriptor to hand in.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::through_stub::Prediction;
use super::{Caller, FileType, Handle, Last, NewInode, PendingFifo, Target, Walk, fifo};
use crate::kernel::abi::{Errno, Fail, OpenFlags, Permission, SysResult};

/// The flags that describe an open file, as opposed to how it is found or made.
pub const STATUS_FLAGS: OpenFlags =
    OpenFlags::ACCESS_MODE.union(OpenFlags::APPEND).union(OpenFlags::NONBLOCK).union(OpenFlags::SYNC);

pub enum Opened {
    Ready(OwnedFd),
    /// One end of a pipe or a pty, whose other end can tell when the last copy is closed.
    End(OwnedFd),
    /// A FIFO, whose other end has yet to be opened.
    Waiting(PendingFifo),
}

impl Opened {
    /// The descriptor of what is known to be a regular file.
    pub fn file(self) -> SysResult<OwnedFd> {
        if let Self::Ready(file) = self { Ok(file) } else { Err(Errno::ENXIO.into()) }
    }
}

enum Found {
    Existing(Handle),
    Created(OwnedFd),
}

impl Walk<'_> {
    /// Precondition: `flags` is a combination that Linux accepts.
    pub fn open(self, path: &[u8], flags: OpenFlags, mode: u32) -> SysResult<Opened> {
        let (caller, vfs) = (self.caller, self.caller.vfs);
        if flags.writes() {
            vfs.open_files.make_room(caller);
        }
        let expect_descriptor = || _ = caller.through_stub.inspect(|stub| (stub.expect_descriptor)());
        let handle = if flags.contains(OpenFlags::CREAT) {
            expect_descriptor();
            match self.find_or_create(path, flags, mode)? {
                Found::Existing(handle) => handle,
                Found::Created(file) => return Ok(Opened::Ready(file)),
            }
        } else {
            self.resolve(path, !flags.contains(OpenFlags::NOFOLLOW)).inspect(|_| expect_descriptor())?
        };
        if flags.contains(OpenFlags::DIRECTORY) && !handle.dentry.is_directory() {
            return Err(Errno::ENOTDIR.into());
        }
        if flags.contains(OpenFlags::PATH) {
            return vfs.open_files.open_path_stand_in(&vfs.store, &handle.dentry).map(Opened::Ready);
        }
        if flags.contains(OpenFlags::TMPFILE) {
            return Last::new(handle.dentry, b".").create_unnamed(caller, flags, mode).map(Opened::Ready);
        }
        let opened = handle.open(caller, flags)?;
        vfs.inotify.opened(&handle.dentry);
        caller.predict(|| Prediction::AfterOpening(handle.dentry));
        Ok(opened)
    }

    /// A symlink that leads nowhere makes its target the file to create.
    fn find_or_create(mut self, path: &[u8], flags: OpenFlags, mode: u32) -> SysResult<Found> {
        let is_exclusive = flags.contains(OpenFlags::EXCL);
        let (mut start, mut path) = (Arc::clone(&self.start), path.to_vec());
        loop {
            let last = self.parent_from(start, &path)?;
            if last.is_plain() && last.ends_in_slash {
                return Err(Errno::EISDIR.into());
            }
            let dentry = match self.step(&last.directory, last.name) {
                Err(fail) if fail.errno == Errno::ENOENT && last.is_plain() => {
                    return match last.create(self.caller, NewInode::Regular(flags & STATUS_FLAGS), mode) {
                        Ok((dentry, Some(file))) => {
                            self.caller.vfs.inotify.opened(&dentry);
                            Ok(Found::Created(file))
                        }
                        Err(fail) if fail.errno != Errno::EEXIST || is_exclusive => Err(fail),
                        _ => Err(Fail::retry()),
                    };
                }
                found => found?,
            };
            if is_exclusive {
                return Err(Errno::EEXIST.into());
            }
            if dentry.kind() != FileType::Symlink || flags.contains(OpenFlags::NOFOLLOW) {
                return Ok(Found::Existing(dentry.into()));
            }
            match self.follow(&dentry)? {
                Target::Path(target) => (start, path) = (last.directory, target),
                Target::Magic(handle) => return Ok(Found::Existing(handle)),
            }
        }
    }
}

impl Handle {
    fn open(&self, caller: &Caller, flags: OpenFlags) -> SysResult<Opened> {
        let (vfs, dentry, wanted) = (caller.vfs, &self.dentry, flags.permission());
        match dentry.kind() {
            FileType::Symlink => return Err(Errno::ELOOP.into()),
            FileType::Directory if wanted.contains(Permission::WRITE) || flags.contains(OpenFlags::CREAT) => {
                return Err(Errno::EISDIR.into());
            }
            _ => dentry.check_access(&caller.credentials, wanted)?,
        }
        if flags.contains(OpenFlags::NOATIME) && !dentry.is_owned_by(&caller.credentials) {
            return Err(Errno::EPERM.into());
        }
        match dentry.kind() {
            FileType::Directory => Ok(Opened::Ready(vfs.streams.open(&vfs.store, dentry, flags, 0)?.0)),
            _ if caller.through_stub.is_some() && !self.opens_at_once() => Err(Fail::restart()),
            FileType::Fifo if !self.inode().ops.is_foreign() => fifo::open(vfs, dentry, flags & STATUS_FLAGS),
            FileType::Regular => {
                if wanted.contains(Permission::WRITE) {
                    self.check_not_running(caller)?;
                } else if flags.contains(OpenFlags::CREAT) && self.is_shared_and_empty() {
                    // It is opened to be locked. A copy keeps other sandboxes from holding that lock.
                    self.open_regular(caller, OpenFlags::WRONLY)?;
                }
                self.inode().ops.open(caller, self, flags & (STATUS_FLAGS | OpenFlags::TRUNC))
            }
            _ => self.inode().ops.open(caller, self, flags & STATUS_FLAGS),
        }
    }

    /// Other opens may wait, or have effects that a second attempt would repeat.
    fn opens_at_once(&self) -> bool {
        self.dentry.kind() == FileType::Regular || self.inode().ops.is_stateless_device()
    }

    fn is_shared_and_empty(&self) -> bool {
        let inode = self.inode();
        inode.superblock.is_indexed() && inode.ops.stored().is_none() && inode.stat().size == 0
    }

    /// A change would show in the pages of a process that runs the file. On this error `cp -f` replaces it instead.
    pub(super) fn check_not_running(&self, caller: &Caller) -> SysResult<()> {
        let is_program = self.inode().stat().mode & 0o111 != 0;
        if is_program && caller.guests.is_running(self.inode()) { Err(Errno::ETXTBSY.into()) } else { Ok(()) }
    }

    /// Opens a regular file. Precondition: the caller may do what `flags` asks for.
    pub fn open_regular(&self, caller: &Caller, flags: OpenFlags) -> SysResult<OwnedFd> {
        self.inode().ops.open(caller, self, flags)?.file()
    }

    /// Opens a program for the loader to map.
    pub fn open_program(&self, caller: &Caller) -> SysResult<OwnedFd> {
        match self.dentry.kind() {
            FileType::Symlink => Err(Errno::ELOOP.into()),
            FileType::Regular => {
                self.dentry.check_permission(&caller.credentials, Permission::EXECUTE)?;
                self.open_regular(caller, OpenFlags::RDONLY)
            }
            _ => Err(Errno::EACCES.into()),
        }
    }
}
