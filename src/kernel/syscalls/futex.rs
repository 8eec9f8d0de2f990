//! Priority-inheritance futexes. Plain ones are direct.
//!
//! The host kernel would look up the thread id that it finds in the word, which could be a host process's.
//! So these calls never reach it. They are checked here, and carried out by `loader/futex.rs` in the caller.

use std::time::Duration;

use libc::{FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI};
use nix::time::{ClockId, clock_gettime};

use super::{Call, Reply};
use crate::kernel::abi::plan::FUTEX;
use crate::kernel::abi::{Errno, Pid, Ptr, SysResult, Timespec};

/// How long a thread waits before it asks again, and so how late it can learn that the owner has died.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

pub fn futex(
    call: &Call,
    word: Ptr<u32>,
    op: i32,
    _: u32,
    deadline: Ptr<Timespec>,
    _: u64,
    _: u32,
) -> SysResult<Reply> {
    let command = op & libc::FUTEX_CMD_MASK;
    let wait = match (command, op & libc::FUTEX_CLOCK_REALTIME != 0) {
        (FUTEX_LOCK_PI, false) | (FUTEX_LOCK_PI2, true) => {
            next_wait(call, deadline, ClockId::CLOCK_REALTIME)?
        }
        (FUTEX_LOCK_PI2, false) => next_wait(call, deadline, ClockId::CLOCK_MONOTONIC)?,
        (FUTEX_TRYLOCK_PI | FUTEX_UNLOCK_PI, false) => Duration::ZERO,
        _ => return Err(Errno::ENOSYS.into()),
    };
    let (tid, is_unlock) = (call.task.tid, command == FUTEX_UNLOCK_PI);
    let read_owner = || word.read(call.memory).map(|value| (value & libc::FUTEX_TID_MASK) as Pid);
    let errno = match read_owner()? {
        owner if is_unlock && owner != tid => Errno::EPERM,
        _ if !word.0.is_multiple_of(4) => Errno::EINVAL,
        owner if is_unlock || owner == 0 => return go_to_loader(call, wait),
        owner => {
            let is_guest = call.kernel.tasks.with(owner, |_| ()).is_some();
            match command {
                // The read may have been torn, or the owner may have let go and ended since.
                _ if read_owner()? != owner => return go_to_loader(call, wait),
                _ if owner == tid => Errno::EDEADLK,
                _ if !is_guest => Errno::ESRCH,
                FUTEX_TRYLOCK_PI => Errno::EAGAIN,
                _ if wait.is_zero() => Errno::ETIMEDOUT,
                _ => return go_to_loader(call, wait),
            }
        }
    };
    Err(errno.into())
}

fn next_wait(call: &Call, deadline: Ptr<Timespec>, clock: ClockId) -> SysResult<Duration> {
    let Some(deadline) = deadline.read_unless_null(call.memory)? else { return Ok(LONGEST_WAIT) };
    let (Ok(seconds), nanoseconds @ 0..1_000_000_000) = (deadline.seconds.try_into(), deadline.nanoseconds)
    else {
        return Err(Errno::EINVAL.into());
    };
    let left = Duration::new(seconds, nanoseconds as u32).saturating_sub(clock_gettime(clock)?.into());
    Ok(left.min(LONGEST_WAIT))
}

fn go_to_loader(call: &Call, wait: Duration) -> SysResult<Reply> {
    call.finish_in_loader(FUTEX, [call.task.tid as u64, wait.as_nanos() as u64])
}
