//! Calls that change a file's mode, owner, times or size.

use libc::{AT_FDCWD, UTIME_NOW, UTIME_OMIT};

use super::call::{LOOKUP_FLAGS, at_flags};
use super::identity::optional_id;
use super::{Call, Reply};
use crate::kernel::abi::{AtFlags, Errno, PathPtr, Ptr, SysResult, Timespec};

pub fn fchmodat2(call: &Call, dirfd: i32, path: PathPtr, mode: u32, flags: i32) -> SysResult<Reply> {
    let found = call.find(dirfd, path, at_flags(flags, LOOKUP_FLAGS)?)?;
    found.set_mode(&call.caller, mode).map(Reply::done)
}

pub fn fchmod(call: &Call, fd: i32, mode: u32) -> SysResult<Reply> {
    call.open_file(fd)?.set_mode(&call.caller, mode).map(Reply::done)
}

pub fn fchownat(call: &Call, dirfd: i32, path: PathPtr, uid: u32, gid: u32, flags: i32) -> SysResult<Reply> {
    let found = call.find(dirfd, path, at_flags(flags, LOOKUP_FLAGS)?)?;
    found.set_owner(&call.caller, optional_id(uid), optional_id(gid)).map(Reply::done)
}

pub fn fchown(call: &Call, fd: i32, uid: u32, gid: u32) -> SysResult<Reply> {
    call.open_file(fd)?.set_owner(&call.caller, optional_id(uid), optional_id(gid)).map(Reply::done)
}

pub fn truncate(call: &Call, path: PathPtr, length: i64) -> SysResult<Reply> {
    if length < 0 {
        return Err(Errno::EINVAL.into());
    }
    call.find(AT_FDCWD, path, AtFlags::empty())?.truncate(&call.caller, length).map(Reply::done)
}

pub fn utimensat(
    call: &Call,
    dirfd: i32,
    path: PathPtr,
    times: Ptr<[Timespec; 2]>,
    flags: i32,
) -> SysResult<Reply> {
    match times.read_unless_null(call.memory)? {
        Some(times) if times.iter().all(|time| time.nanoseconds == UTIME_OMIT) => Ok(Reply::DONE),
        times => set_times(call, dirfd, path, times, flags),
    }
}

pub(super) fn set_times(
    call: &Call,
    dirfd: i32,
    path: PathPtr,
    times: Option<[Timespec; 2]>,
    flags: i32,
) -> SysResult<Reply> {
    let found = if path.is_null() && dirfd != AT_FDCWD {
        at_flags(flags, AtFlags::empty())?;
        call.open_file(dirfd)?
    } else {
        call.find(dirfd, path, at_flags(flags, LOOKUP_FLAGS)?)?
    };
    let times = times.unwrap_or([Timespec { seconds: 0, nanoseconds: UTIME_NOW }; 2]);
    if !times.iter().all(|time| matches!(time.nanoseconds, 0..1_000_000_000 | UTIME_NOW | UTIME_OMIT)) {
        return Err(Errno::EINVAL.into());
    }
    found.set_times(&call.caller, times).map(Reply::done)
}
