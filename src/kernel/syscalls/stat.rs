//! Calls that ask about a file.

use std::sync::Arc;

use libc::AT_FDCWD;

use super::call::{LOOKUP_FLAGS, at_flags};
use super::{Call, Reply};
use crate::kernel::abi::{
    Addr, AtFlags, Errno, GuestStat, PathPtr, Permission, Ptr, StatFs, Statx, SysResult,
};
use crate::kernel::vfs::{Caller, FileType, Handle};

const STAT_FLAGS: AtFlags = LOOKUP_FLAGS.union(AtFlags::NO_AUTOMOUNT).union(AtFlags::STATX_SYNC);

pub fn fstat(call: &Call, fd: i32, out: Ptr<GuestStat>) -> SysResult<Reply> {
    out.write(call.memory, &any_descriptor(call, fd)?.stat(&call.caller)?.into()).map(Reply::done)
}

pub fn newfstatat(
    call: &Call,
    dirfd: i32,
    path: PathPtr,
    out: Ptr<GuestStat>,
    flags: i32,
) -> SysResult<Reply> {
    out.write(call.memory, &find(call, dirfd, path, flags)?.stat(&call.caller)?.into()).map(Reply::done)
}

pub fn statx(
    call: &Call,
    dirfd: i32,
    path: PathPtr,
    flags: i32,
    mask: u32,
    out: Ptr<Statx>,
) -> SysResult<Reply> {
    if mask & libc::STATX__RESERVED as u32 != 0
        || flags & libc::AT_STATX_SYNC_TYPE == libc::AT_STATX_SYNC_TYPE
    {
        return Err(Errno::EINVAL.into());
    }
    let found = find(call, dirfd, path, flags)?;
    let mut stat = found.stat(&call.caller)?;
    if mask & libc::STATX_BTIME != 0 {
        stat.birth = found.birth_time();
    }
    out.write(call.memory, &stat.into()).map(Reply::done)
}

fn find(call: &Call, dirfd: i32, path: PathPtr, flags: i32) -> SysResult<Handle> {
    let flags = at_flags(flags, STAT_FLAGS)?;
    let names_descriptor = path.is_null() && flags.contains(AtFlags::EMPTY_PATH);
    if names_descriptor { call.descriptor(dirfd) } else { call.find(dirfd, path, flags) }
}

pub fn statfs(call: &Call, path: PathPtr, out: Ptr<StatFs>) -> SysResult<Reply> {
    let found = call.find(AT_FDCWD, path, AtFlags::empty())?;
    out.write(call.memory, &found.stat_filesystem(&call.caller)?).map(Reply::done)
}

pub fn fstatfs(call: &Call, fd: i32, out: Ptr<StatFs>) -> SysResult<Reply> {
    out.write(call.memory, &any_descriptor(call, fd)?.stat_filesystem(&call.caller)?).map(Reply::done)
}

/// `O_PATH` will do, but `AT_FDCWD` will not.
pub(super) fn any_descriptor(call: &Call, fd: i32) -> SysResult<Handle> {
    if fd < 0 { Err(Errno::EBADF.into()) } else { call.descriptor(fd) }
}

pub fn faccessat2(call: &Call, dirfd: i32, path: PathPtr, mode: u32, flags: i32) -> SysResult<Reply> {
    let wanted = Permission::from_bits(mode).ok_or(Errno::EINVAL)?;
    let flags = at_flags(flags, LOOKUP_FLAGS | AtFlags::EACCESS)?;
    let credentials = &call.caller.credentials;
    let real;
    let caller = if flags.contains(AtFlags::EACCESS) || credentials.acts_as_real() {
        &call.caller
    } else {
        real = Caller { credentials: Arc::new(credentials.as_real()), trail: None, ..call.caller };
        &real
    };
    let found = call.find_as(caller, dirfd, &path.read(call.memory)?, flags)?;
    // Asking is not trying, so a refusal here is no denial.
    found.dentry.check_access(&caller.credentials, wanted).map(Reply::done).map_err(|fail| fail.errno.into())
}

pub fn readlinkat(call: &Call, dirfd: i32, path: PathPtr, out: Addr, size: i32) -> SysResult<Reply> {
    if size <= 0 {
        return Err(Errno::EINVAL.into());
    }
    let path = path.read(call.memory)?;
    let link = call.find_as(&call.caller, dirfd, &path, LOOKUP_FLAGS)?;
    if link.dentry.kind() != FileType::Symlink {
        return Err(if path.is_empty() { Errno::ENOENT } else { Errno::EINVAL }.into());
    }
    let mut target = link.read_link(&call.caller)?;
    target.truncate(size as usize);
    call.memory.write(out.0, &target).map(|()| Reply::count(target.len()))
}
