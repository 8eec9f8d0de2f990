//! Priorities and affinity, of the guest's own threads only.

use super::{Call, Reply};
use crate::host::processors::{self, MASK_LIMIT};
use crate::host::proxy::{self, Plain, Timed};
use crate::kernel::abi::{Addr, Errno, Pid, Ptr, SysResult, Timespec, page_size};
use crate::kernel::task::Task;
use crate::kernel::vfs::Guests;

/// `ioprio_get` and `ioprio_set` number their three kinds of target from here, and the others from zero.
const IOPRIO_WHO_PROCESS: i32 = 1;

fn not_negative(tid: Pid) -> Result<Pid, Errno> {
    if tid < 0 { Err(Errno::EINVAL) } else { Ok(tid) }
}

pub fn sched_getaffinity(call: &Call, tid: Pid, size: u32, out: Addr) -> SysResult<Reply> {
    call.kernel.tasks.placement.release();
    let mut mask = vec![0; (size as usize).min(MASK_LIMIT)];
    let filled = call.with_thread(tid, |task| proxy::affinity(task.tid, &mut mask))?;
    call.memory.write(out.0, &mask[..filled]).map(|()| Reply::count(filled))
}

pub fn sched_setaffinity(call: &Call, tid: Pid, size: u32, mask: Addr) -> SysResult<Reply> {
    call.kernel.tasks.placement.release();
    let wanted = mask.read_bytes(call.memory, (size as usize).min(MASK_LIMIT))?;
    let mask: Vec<_> =
        wanted.iter().zip(processors::mask()).map(|(wanted, allowed)| wanted & allowed).collect();
    call.with_thread(tid, |task| proxy::set_affinity(task.tid, &mask)).map(Reply::Value)
}

pub fn sched_getparam(call: &Call, tid: Pid, out: Ptr<i32>) -> SysResult<Reply> {
    if out.is_null() {
        return Err(Errno::EINVAL.into());
    }
    out.write(call.memory, &call.ask_about(not_negative(tid)?, proxy::static_priority)?).map(Reply::done)
}

pub fn sched_setparam(call: &Call, tid: Pid, priority: Ptr<i32>) -> SysResult<Reply> {
    set_scheduler(call, tid, None, priority)
}

pub fn sched_getscheduler(call: &Call, tid: Pid) -> SysResult<Reply> {
    call.ask_about(not_negative(tid)?, |tid| proxy::plain(Plain::GetScheduler, [tid, 0, 0])).map(Reply::Value)
}

pub fn sched_setscheduler(call: &Call, tid: Pid, policy: i32, priority: Ptr<i32>) -> SysResult<Reply> {
    set_scheduler(call, tid, Some(policy), priority)
}

/// The supervisor has no more right to a real-time policy than the guest has.
fn set_scheduler(call: &Call, tid: Pid, policy: Option<i32>, priority: Ptr<i32>) -> SysResult<Reply> {
    let priority = priority.read_unless_null(call.memory)?.ok_or(Errno::EINVAL)?;
    call.with_thread(not_negative(tid)?, |task| proxy::set_scheduler(task.tid, policy, priority))
        .map(Reply::Value)
}

pub fn sched_rr_get_interval(call: &Call, tid: Pid, out: Ptr<Timespec>) -> SysResult<Reply> {
    let slice = call.ask_about(not_negative(tid)?, |tid| proxy::timed(Timed::TimeSlice, tid))?;
    out.write(call.memory, &slice).map(Reply::done)
}

pub fn sched_getattr(call: &Call, tid: Pid, out: Addr, size: u32, flags: u32) -> SysResult<Reply> {
    if out.is_null() || flags != 0 || u64::from(size) > page_size() {
        return Err(Errno::EINVAL.into());
    }
    let mut attributes = vec![0; size as usize];
    call.with_thread(not_negative(tid)?, |task| proxy::scheduler_attributes(task.tid, &mut attributes))?;
    call.memory.write(out.0, &attributes).map(Reply::done)
}

pub fn getpriority(call: &Call, which: i32, who: i32) -> SysResult<Reply> {
    // The raw result grows with the priority.
    for_threads(call, which, who, i64::max, |tid| proxy::plain(Plain::GetPriority, [0, tid, 0]))
}

pub fn setpriority(call: &Call, which: i32, who: i32, nice: i32) -> SysResult<Reply> {
    for_threads(call, which, who, i64::max, |tid| proxy::plain(Plain::SetPriority, [0, tid, nice]))
}

pub fn ioprio_get(call: &Call, which: i32, who: i32) -> SysResult<Reply> {
    let get = |tid| proxy::plain(Plain::GetIoPriority, [IOPRIO_WHO_PROCESS, tid, 0]);
    for_threads(call, which.wrapping_sub(IOPRIO_WHO_PROCESS), who, i64::min, get)
}

pub fn ioprio_set(call: &Call, which: i32, who: i32, priority: i32) -> SysResult<Reply> {
    let set = |tid| proxy::plain(Plain::SetIoPriority, [IOPRIO_WHO_PROCESS, tid, priority]);
    for_threads(call, which.wrapping_sub(IOPRIO_WHO_PROCESS), who, i64::min, set)
}

/// Applies `act` to one thread, to a group's or to a user's, and combines the results.
fn for_threads(
    call: &Call,
    which: i32,
    who: i32,
    combine: fn(i64, i64) -> i64,
    act: impl Fn(Pid) -> Result<i64, Errno>,
) -> SysResult<Reply> {
    let group_of = |tid| proxy::plain(Plain::GetPgid, [tid, 0, 0]);
    let wanted = match (which as u32, who) {
        (libc::PRIO_PROCESS, _) => return call.with_thread(who, |task| act(task.tid)).map(Reply::Value),
        (libc::PRIO_PGRP, 0) => group_of(call.task.tid)?,
        (libc::PRIO_USER, 0) => call.caller.credentials.user.real.into(),
        (libc::PRIO_PGRP | libc::PRIO_USER, _) => (who as u32).into(),
        _ => return Err(Errno::EINVAL.into()),
    };
    let tasks = &call.kernel.tasks;
    let key = |task: &Task| match which as u32 {
        libc::PRIO_PGRP => group_of(task.tid),
        _ => Ok(task.credentials().user.real.into()),
    };
    let threads = tasks.processes().into_iter().flat_map(|pid| tasks.threads(pid));
    let results =
        threads.filter_map(|tid| tasks.with(tid, |task| (key(task) == Ok(wanted)).then(|| act(tid)))?);
    let combined = results.reduce(|first, second| Ok(combine(first?, second?)));
    Ok(Reply::Value(combined.unwrap_or(Err(Errno::ESRCH))?))
}
