//! Sending signals, to the guest's own processes only.
//!
//! A caller's own ids cannot be reused while it waits, so what it sends to itself is let through.
//! For any other target the supervisor sends the signal, with the target pinned.

use super::call::not_a_guest;
use super::{Call, Reply};
use crate::host::proxy::{self, Plain};
use crate::kernel::abi::{Errno, LAST_SIGNAL, Pid, Ptr, SigInfo, SysResult};
use crate::kernel::task::Task;
use crate::kernel::vfs::Guests;

/// Only `sigqueue` can name another sender than the supervisor. This marks such a signal, in
/// `si_errno`, so that it can be made to look like one from `kill` again on delivery.
const PROXIED: i32 = 0x6675_6d65;

pub fn kill(call: &Call, pid: Pid, signal: i32) -> SysResult<Reply> {
    // A job has a session of its own, so the caller's group holds nothing but guests.
    if pid == 0 || pid == call.task.pid() {
        return send_to_self(call, signal);
    }
    let info = sent_by(call, signal, libc::SI_USER);
    match pid {
        1.. => send_to_process(call, pid, &info),
        -1 => send_to_each(call, &info, |pid| pid != call.task.pid()),
        _ => send_to_group(call, pid.checked_neg().ok_or(Errno::ESRCH)?, &info),
    }
}

pub fn tkill(call: &Call, tid: Pid, signal: i32) -> SysResult<Reply> {
    if tid == call.task.tid {
        return send_to_self(call, signal);
    }
    send_to_thread(call, None, tid, &sent_by(call, signal, libc::SI_TKILL))
}

pub fn tgkill(call: &Call, pid: Pid, tid: Pid, signal: i32) -> SysResult<Reply> {
    if (pid, tid) == (call.task.pid(), call.task.tid) {
        return send_to_self(call, signal);
    }
    // The kernel checks that the thread belongs to the process.
    if pid == call.task.pid() {
        return Ok(Reply::LetThrough);
    }
    send_to_thread(call, Some(pid), tid, &sent_by(call, signal, libc::SI_TKILL))
}

pub fn rt_sigqueueinfo(call: &Call, pid: Pid, signal: i32, info: Ptr<SigInfo>) -> SysResult<Reply> {
    if pid == call.task.pid() {
        return Ok(Reply::LetThrough);
    }
    send_to_process(call, pid, &SigInfo { signal, ..info.read(call.memory)? })
}

pub fn rt_tgsigqueueinfo(
    call: &Call,
    pid: Pid,
    tid: Pid,
    signal: i32,
    info: Ptr<SigInfo>,
) -> SysResult<Reply> {
    if pid == call.task.pid() {
        return Ok(Reply::LetThrough);
    }
    send_to_thread(call, Some(pid), tid, &SigInfo { signal, ..info.read(call.memory)? })
}

fn send_to_self(call: &Call, signal: i32) -> SysResult<Reply> {
    // The signal's stop comes next.
    if signal != 0 {
        call.kernel.tasks.placement.try_hold(call.task.tid);
    }
    Ok(Reply::LetThrough)
}

fn sent_by(call: &Call, signal: i32, code: i32) -> SigInfo {
    let (pid, uid) = (call.task.pid(), call.caller.credentials.user.real);
    proxied(SigInfo { signal, code, pid, uid, ..SigInfo::default() })
}

/// What to queue so that `info` is delivered.
pub fn proxied(info: SigInfo) -> SigInfo {
    SigInfo { errno: PROXIED, code: libc::SI_QUEUE, padding: info.code, ..info }
}

/// Makes a signal that is about to be delivered to `task` read as it would on Linux, if it does not.
pub fn mend_signal_info(task: &Task, info: SigInfo) -> Option<SigInfo> {
    match info.code {
        libc::SI_QUEUE if info.errno == PROXIED => {
            Some(SigInfo { errno: 0, code: info.padding, padding: 0, ..info })
        }
        libc::SI_USER | libc::SI_TKILL => Some(SigInfo { uid: task.credentials().user.real, ..info }),
        _ => None,
    }
}

fn send_to_process(call: &Call, pid: Pid, info: &SigInfo) -> SysResult<Reply> {
    match call.kernel.tasks.with(pid, |_| proxy::queue_signal(pid, None, info)) {
        Some(sent) => Ok(Reply::Value(sent?)),
        None if !call.kernel.tasks.is_zombie(pid) => Err(not_a_guest(pid).into()),
        None if (0..=LAST_SIGNAL).contains(&info.signal) => Ok(Reply::DONE),
        None => Err(Errno::EINVAL.into()),
    }
}

fn send_to_thread(call: &Call, pid: Option<Pid>, tid: Pid, info: &SigInfo) -> SysResult<Reply> {
    if tid <= 0 || pid.is_some_and(|pid| pid <= 0) {
        return Err(Errno::EINVAL.into());
    }
    call.with_thread(tid, |task| proxy::queue_signal(pid.unwrap_or(task.pid()), Some(tid), info))
        .map(Reply::Value)
}

fn send_to_group(call: &Call, group: Pid, info: &SigInfo) -> SysResult<Reply> {
    if group == call.task.pid() {
        return Ok(Reply::LetThrough);
    }
    // While the leader is pinned the number is the guest's, and one call reaches even a child that
    // is just being forked.
    match call.kernel.tasks.with(group, |_| proxy::plain(Plain::Kill, [-group, info.signal, 0])) {
        Some(sent) => Ok(Reply::Value(sent?)),
        None => send_to_each(call, info, |pid| proxy::plain(Plain::GetPgid, [pid, 0, 0]) == Ok(group.into()))
            .or_else(|fail| if call.kernel.tasks.is_zombie(group) { Ok(Reply::DONE) } else { Err(fail) }),
    }
}

fn send_to_each(call: &Call, info: &SigInfo, is_target: impl Fn(Pid) -> bool) -> SysResult<Reply> {
    let tasks = &call.kernel.tasks;
    let send = |pid| tasks.with(pid, |_| is_target(pid).then(|| proxy::queue_signal(pid, None, info)))?;
    let outcome = tasks.processes().into_iter().filter_map(send).reduce(Result::or);
    Ok(Reply::Value(outcome.unwrap_or(Err(Errno::ESRCH))?))
}
