//! The clocks that the supervisor reads.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::kernel::abi::{Pid, Timespec};

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).map_or(Duration::ZERO, Duration::from)
}

pub fn wall_time() -> Timespec {
    let now = read(ClockId::CLOCK_REALTIME);
    Timespec { seconds: now.as_secs() as i64, nanoseconds: now.subsec_nanos().into() }
}

/// The time that a file would be stamped with now, in seconds and nanoseconds.
pub fn file_time() -> (i64, i64) {
    let now = read(ClockId::CLOCK_REALTIME_COARSE);
    (now.as_secs() as i64, now.subsec_nanos().into())
}

/// Milliseconds since boot, to a scheduler tick. Cheap enough for every path component.
pub fn coarse_millis() -> u64 {
    read(ClockId::CLOCK_MONOTONIC_COARSE).as_millis() as u64
}

pub fn uptime() -> Duration {
    read(ClockId::CLOCK_BOOTTIME)
}

/// What all threads of a process have used, without its children. Works until it is reaped.
pub fn cpu_time(pid: Pid) -> Duration {
    const SCHEDULER_CLOCK: i32 = 2;
    read(ClockId::from_raw((!pid << 3) | SCHEDULER_CLOCK))
}

/// The CPU time of the calling thread.
pub fn thread_time() -> Duration {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}
