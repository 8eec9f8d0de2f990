//! The changes that a read-write mount makes on the host.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::unistd::{UnlinkatFlags, unlinkat};

use super::HostFile;
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Stat, SysResult};
use crate::kernel::fs::tmpfs;
use crate::kernel::vfs::{
    Caller, Change, Create, Created, Dentry, FileId, Handle, Inode, InodeOps, Last, Lookup, NewInode, Rename,
};

pub fn create(directory: &HostFile, request: &Create) -> SysResult<Created> {
    let &Create { caller, at: last, new, mode, .. } = request;
    let (tree, parent) = (&directory.tree, locate(directory, &last.directory)?);
    match new {
        NewInode::Regular(flags) => {
            let file = tree.create_file(parent.as_fd(), last.name, flags, mode)?;
            let stat = files::stat_with_birth(&file)?;
            caller.vfs.store.ledger.opened_on_host(&stat, true);
            let child = directory.child(last.name, b"", &stat)?;
            let inode = Inode::new(last.directory.superblock(), child.present(&stat), child);
            return Ok(Created { inode, file: Some((FileId::of(&stat), file)) });
        }
        // The host is never given these.
        NewInode::Fifo | NewInode::Socket => return tmpfs::Directory.create(request),
        NewInode::Symlink(target) => tree.create_symlink(parent.as_fd(), last.name, target)?,
        NewInode::Directory => tree.create_directory(parent.as_fd(), last.name, mode)?,
    }
    let found =
        directory.lookup(&Lookup { caller, directory: &last.directory, name: last.name, known: None });
    Ok(Created { inode: found?.ok_or(Errno::ENOENT)?, file: None })
}

pub fn link(file: &HostFile, caller: &Caller, source: &Handle, last: &Last) -> SysResult<()> {
    refuse_set_id(source.inode())?;
    file.tree.link(file.locate(caller, source)?.as_fd(), locate(file, &last.directory)?.as_fd(), last.name)
}

pub fn unlink(file: &HostFile, caller: &Caller, dentry: &Arc<Dentry>, last: &Last) -> SysResult<()> {
    let how = if dentry.is_directory() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
    unlinkat(locate(file, &last.directory)?, last.name, how)?;
    discount(caller, dentry);
    Ok(())
}

pub fn rename(file: &HostFile, caller: &Caller, rename: &Rename) -> SysResult<()> {
    if !rename.moved().all(|dentry| dentry.inode.ops.writes_through()) {
        return Err(Errno::EINVAL.into());
    }
    let (from, to) = (locate(file, &rename.from.directory)?, locate(file, &rename.to.directory)?);
    // While this is open, the host does not free a replaced file under the lock, which the monitor takes too.
    let _replaced = rename.replaced().and_then(|replaced| locate(file, replaced).ok());
    let _renaming = rename.source.superblock().renames.write();
    let flags = nix::fcntl::RenameFlags::from_bits_retain(rename.flags.bits());
    nix::fcntl::renameat2(from, rename.from.name, to, rename.to.name, flags)?;
    rename.replaced().inspect(|replaced| discount(caller, replaced));
    rename.commit()
}

pub fn open(file: &HostFile, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<OwnedFd> {
    handle.dentry.superblock().check_writable()?;
    refuse_set_id(handle.inode())?;
    // Truncating removes the capabilities that the check looks for, so it comes after.
    let mut opened = file.open_regular(caller, handle, flags - OpenFlags::TRUNC)?;
    if files::has_capabilities(opened.as_fd()) {
        return Err(Fail::denied(Errno::EPERM, "files with capabilities on the host cannot be changed"));
    }
    if flags.contains(OpenFlags::TRUNC) && nix::unistd::ftruncate(&opened, 0).is_err() {
        // An open can truncate without asking to write.
        opened = file.open_regular(caller, handle, flags)?;
    }
    caller.vfs.store.ledger.opened_on_host(&files::stat(&opened)?, false);
    Ok(opened)
}

pub fn change(file: &HostFile, caller: &Caller, handle: &Handle, change: Change) -> SysResult<()> {
    let old = handle.inode().stat();
    match change {
        Change::Mode(mode) => {
            let located = file.locate(caller, handle)?;
            file.tree.set_mode(located.as_fd(), mode)?;
            file.refresh(handle.inode(), &files::stat(&located)?);
            Ok(())
        }
        Change::Owner(uid, gid) if (uid, gid) == (old.uid, old.gid) => Ok(()),
        Change::Owner(..) => Err(Fail::denied(Errno::EPERM, "owners on the host cannot be changed")),
        Change::Times(times) => Ok(files::set_times(file.locate(caller, handle)?.as_fd(), &times)?),
        Change::Xattr => Err(Fail::unimplemented(Errno::EOPNOTSUPP)),
    }
}

/// An `O_PATH` descriptor for a dentry of the same mount as `any`.
fn locate(any: &HostFile, dentry: &Arc<Dentry>) -> SysResult<OwnedFd> {
    any.with_path(dentry, |path| any.tree.locate(path))
}

/// Precondition: the dentry was looked up just now, so its attributes are fresh.
fn discount(caller: &Caller, dentry: &Dentry) {
    if let Some(origin) = dentry.inode.ops.origin() {
        let stat = Stat { dev: origin.id.dev, ino: origin.id.ino, ..dentry.inode.stat() };
        caller.vfs.store.ledger.unlinked_on_host(&stat);
    }
}

/// A write through a mapping would leave the bit in place, on a program of the guest's making.
fn refuse_set_id(inode: &Inode) -> SysResult<()> {
    match inode.stat().mode & (libc::S_ISUID | libc::S_ISGID) {
        0 => Ok(()),
        _ => Err(Fail::denied(Errno::EPERM, "set-id files on the host cannot be changed")),
    }
}
