//! Making processes, and asking about them.

use super::{Call, Reply};
use crate::host::proxy::{self, Plain};
use crate::kernel::abi::{Errno, Fail, INIT, Pid, Ptr, Rlimit, SysResult};
use crate::kernel::task::{Activity, Continuation, Restart, Task};

/// Namespaces are left out.
const CLONE_FLAGS: i32 = libc::CSIGNAL
    | libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_PIDFD
    | libc::CLONE_PTRACE
    | libc::CLONE_UNTRACED
    | libc::CLONE_VFORK
    | libc::CLONE_PARENT
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_CLEARTID
    | CLONE_DETACHED
    | libc::CLONE_CHILD_SETTID
    | libc::CLONE_IO;
/// Linux ignores it, and musl still sets it.
const CLONE_DETACHED: i32 = 0x0040_0000;
/// Takes the place of `CLONE_UNTRACED` in the upper half of the register, which the kernel ignores.
const WAS_UNTRACED: u32 = u32::from_be_bytes(*b"untr");

/// The kernel makes the thread, and the tracer hears of it before it runs.
pub fn clone(call: &Call, register: u64, _stack: u64, _: u64, _: u64, _: u64) -> SysResult<Reply> {
    let (flags, upper) = (register as i32, (register >> 32) as u32);
    if flags & !CLONE_FLAGS != 0 {
        return Err(Fail::denied(Errno::EPERM, "no namespaces"));
    }
    // The host kernel must never see this flag: the child would not be the supervisor's tracee.
    if flags & libc::CLONE_UNTRACED != 0 {
        let rewritten = u64::from(WAS_UNTRACED) << 32 | u64::from((flags & !libc::CLONE_UNTRACED) as u32);
        return Ok(Reply::Restart(Restart::WithFirstArg(rewritten), Continuation::None));
    }
    let flags = if upper == WAS_UNTRACED { flags | libc::CLONE_UNTRACED } else { flags };
    let (slot, placement) = (call.kernel.tasks.take_slot()?, &call.kernel.tasks.placement);
    // A new thread usually runs beside its parent, but a new process is usually waited for.
    let is_held = flags & libc::CLONE_THREAD == 0 && placement.try_hold(call.task.tid);
    if !is_held {
        placement.release();
    }
    // The child inherits these, and the tracer reads no files.
    call.task.name.collect();
    call.task.process.oom_score_adj.collect();
    call.task.set_activity(Activity::Cloning { flags: u64::from(flags as u32), slot, is_held });
    Ok(Reply::LetThrough)
}

/// A parent outside the sandbox appears as init.
pub fn getppid(call: &Call) -> SysResult<Reply> {
    Ok(Reply::Value(call.kernel.tasks.known_parent_of(&call.task.process).unwrap_or(INIT).into()))
}

pub fn getpgid(call: &Call, pid: Pid) -> SysResult<Reply> {
    leader_of(call, pid, Plain::GetPgid)
}

pub fn getsid(call: &Call, pid: Pid) -> SysResult<Reply> {
    leader_of(call, pid, Plain::GetSid)
}

/// Init leads its own group and session.
fn leader_of(call: &Call, pid: Pid, question: Plain) -> SysResult<Reply> {
    match pid {
        INIT => Ok(Reply::Value(INIT.into())),
        _ => call.ask_about(pid, |pid| proxy::plain(question, [pid, 0, 0])).map(Reply::Value),
    }
}

pub fn pidfd_open(call: &Call, pid: Pid, flags: u32) -> SysResult<Reply> {
    if pid <= 0 {
        return Err(Errno::EINVAL.into());
    }
    Ok(Reply::Descriptor { fd: call.ask_about(pid, |pid| proxy::open_pidfd(pid, flags))?, cloexec: true })
}

pub fn getrlimit(call: &Call, resource: u32, old: Ptr<Rlimit>) -> SysResult<Reply> {
    old.write(call.memory, &exchange_limit(call.task, resource, None)?).map(Reply::done)
}

pub fn setrlimit(call: &Call, resource: u32, new: Ptr<Rlimit>) -> SysResult<Reply> {
    Ok(exchange_limit(call.task, resource, Some(new.read(call.memory)?)).map(|_| Reply::DONE)?)
}

pub fn prlimit64(
    call: &Call,
    pid: Pid,
    resource: u32,
    new: Ptr<Rlimit>,
    old: Ptr<Rlimit>,
) -> SysResult<Reply> {
    let new = new.read_unless_null(call.memory)?;
    let previous = call.with_thread(pid, |task| exchange_limit(task, resource, new))?;
    if old.is_null() { Ok(Reply::DONE) } else { old.write(call.memory, &previous).map(Reply::done) }
}

fn exchange_limit(task: &Task, resource: u32, new: Option<Rlimit>) -> Result<Rlimit, Errno> {
    if resource != libc::RLIMIT_CORE {
        return proxy::resource_limit(task.tid, resource, new.as_ref());
    }
    let limit = &mut task.process.state.lock().core_limit;
    match new.unwrap_or(*limit) {
        new if new.soft > new.hard => Err(Errno::EINVAL),
        new if new.hard > limit.hard => Err(Errno::EPERM),
        new => Ok(std::mem::replace(limit, new)),
    }
}
