//! Calls that add, remove or move a name.

use super::call::at_flags;
use super::{Call, Reply};
use crate::kernel::abi::{AtFlags, Errno, Fail, OpenFlags, PathPtr, RenameFlags, SysResult};
use crate::kernel::vfs::NewInode;

fn create(call: &Call, dirfd: i32, path: PathPtr, new: NewInode, mode: u32) -> SysResult<Reply> {
    let path = path.read(call.memory)?;
    call.parent(dirfd, &path)?.create(&call.caller, new, mode).map(|_| Reply::DONE)
}

pub fn mkdirat(call: &Call, dirfd: i32, path: PathPtr, mode: u32) -> SysResult<Reply> {
    create(call, dirfd, path, NewInode::Directory, mode)
}

pub fn mknodat(call: &Call, dirfd: i32, path: PathPtr, mode: u32, _device: u32) -> SysResult<Reply> {
    let new = match mode & libc::S_IFMT {
        0 | libc::S_IFREG => NewInode::Regular(OpenFlags::RDONLY),
        libc::S_IFIFO => NewInode::Fifo,
        libc::S_IFSOCK => NewInode::Socket,
        libc::S_IFCHR | libc::S_IFBLK => return Err(Fail::denied(Errno::EPERM, "no devices can be made")),
        libc::S_IFDIR => return Err(Errno::EPERM.into()),
        _ => return Err(Errno::EINVAL.into()),
    };
    create(call, dirfd, path, new, mode)
}

pub fn symlinkat(call: &Call, target: PathPtr, dirfd: i32, path: PathPtr) -> SysResult<Reply> {
    match target.read(call.memory)? {
        target if target.is_empty() => Err(Errno::ENOENT.into()),
        target => create(call, dirfd, path, NewInode::Symlink(&target), 0),
    }
}

pub fn linkat(
    call: &Call,
    old_dirfd: i32,
    old: PathPtr,
    new_dirfd: i32,
    new: PathPtr,
    flags: i32,
) -> SysResult<Reply> {
    let mut flags = at_flags(flags, AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
    flags.set(AtFlags::SYMLINK_NOFOLLOW, !flags.contains(AtFlags::SYMLINK_FOLLOW));
    let source = call.find(old_dirfd, old, flags)?;
    let new = new.read(call.memory)?;
    call.parent(new_dirfd, &new)?.link(&call.caller, &source).map(Reply::done)
}

pub fn unlinkat(call: &Call, dirfd: i32, path: PathPtr, flags: i32) -> SysResult<Reply> {
    let is_directory = at_flags(flags, AtFlags::REMOVEDIR)?.contains(AtFlags::REMOVEDIR);
    let path = path.read(call.memory)?;
    let last = call.parent(dirfd, &path)?;
    let removed = if is_directory { last.remove_directory(&call.caller) } else { last.unlink(&call.caller) };
    removed.map(Reply::done)
}

pub fn renameat2(
    call: &Call,
    old_dirfd: i32,
    old: PathPtr,
    new_dirfd: i32,
    new: PathPtr,
    flags: u32,
) -> SysResult<Reply> {
    let refused =
        Fail::unimplemented_if(flags & !libc::RENAME_NOREPLACE == libc::RENAME_WHITEOUT, Errno::EINVAL);
    let flags = RenameFlags::from_bits(flags).filter(|flags| !flags.is_all()).ok_or(refused)?;
    let old = old.read(call.memory)?;
    let from = call.parent(old_dirfd, &old)?;
    let new = new.read(call.memory)?;
    from.rename(&call.caller, &call.parent(new_dirfd, &new)?, flags).map(Reply::done)
}
