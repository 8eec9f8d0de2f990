//! The calls that only x86-64 has, and that are more than an alias of a newer one.

use libc::AT_FDCWD;

use super::attributes::set_times;
use super::directories::list;
use super::{Call, Reply, unimplemented};
use crate::kernel::abi::{Addr, Errno, PathPtr, Ptr, SysResult, Timespec, Timeval};
use crate::kernel::table::ARCH_PRCTL;

pub fn utime(call: &Call, path: PathPtr, times: Ptr<[i64; 2]>) -> SysResult<Reply> {
    let whole = |seconds| Timespec { seconds, nanoseconds: 0 };
    set_times(call, AT_FDCWD, path, times.read_unless_null(call.memory)?.map(|times| times.map(whole)), 0)
}

pub fn futimesat(call: &Call, dirfd: i32, path: PathPtr, times: Ptr<[Timeval; 2]>) -> SysResult<Reply> {
    let times = times.read_unless_null(call.memory)?;
    if times.iter().flatten().any(|time| !(0..1_000_000).contains(&time.microseconds)) {
        return Err(Errno::EINVAL.into());
    }
    let finer = |time: Timeval| Timespec { seconds: time.seconds, nanoseconds: time.microseconds * 1000 };
    set_times(call, dirfd, path, times.map(|times| times.map(finer)), 0)
}

pub fn getdents(call: &Call, fd: i32, out: Addr, size: u32) -> SysResult<Reply> {
    // The old record has the type in its last byte.
    list(call, fd, out, size, |body, kind, name| {
        body[..name.len()].copy_from_slice(name);
        body[body.len() - 1] = kind;
    })
}

pub fn arch_prctl(_: &Call, option: i32, _: u64) -> SysResult<Reply> {
    Err(unimplemented::command(&ARCH_PRCTL, option))
}
