//! Clocks with a negative id, which name a process, a thread or a descriptor.

use super::{Call, Reply};
use crate::host::proxy::{self, Timed};
use crate::kernel::abi::{Errno, Pid, Ptr, SysResult, Timespec};

const PER_THREAD: i32 = 4;
const KIND_MASK: i32 = 3;
const BY_DESCRIPTOR: i32 = 3;

/// The other process that `clock` names, if any. The kernel keeps thread clocks within the caller's own.
fn other_process(call: &Call, clock: i32) -> Result<Option<Pid>, Errno> {
    let pid = !(clock >> 3);
    if clock & KIND_MASK == BY_DESCRIPTOR {
        return Err(Errno::EINVAL);
    }
    Ok((clock & PER_THREAD == 0 && ![0, call.task.pid(), call.task.tid].contains(&pid)).then_some(pid))
}

fn read(call: &Call, how: Timed, clock: i32, out: Option<Ptr<Timespec>>) -> SysResult<Reply> {
    let Some(pid) = other_process(call, clock)? else { return Ok(Reply::LetThrough) };
    let time = call.ask_about(pid, |_| proxy::timed(how, clock)).map_err(|_| Errno::EINVAL)?;
    out.map_or(Ok(()), |out| out.write(call.memory, &time)).map(Reply::done)
}

/// Sleeps and timers cannot be made on another process's behalf, so they take only the caller's clocks.
fn own_only(call: &Call, clock: i32) -> SysResult<Reply> {
    other_process(call, clock)?.map_or(Ok(Reply::LetThrough), |_| Err(Errno::EINVAL.into()))
}

pub fn clock_gettime(call: &Call, clock: i32, out: Ptr<Timespec>) -> SysResult<Reply> {
    read(call, Timed::ClockTime, clock, Some(out))
}

pub fn clock_getres(call: &Call, clock: i32, out: Ptr<Timespec>) -> SysResult<Reply> {
    read(call, Timed::ClockResolution, clock, Some(out).filter(|out| !out.is_null()))
}

pub fn clock_nanosleep(call: &Call, clock: i32, _flags: i32, _time: u64, _left: u64) -> SysResult<Reply> {
    own_only(call, clock)
}

pub fn timer_create(call: &Call, clock: i32, _event: u64, _out: u64) -> SysResult<Reply> {
    own_only(call, clock)
}
