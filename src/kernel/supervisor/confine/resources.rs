//! Resource limits and scheduling, which the guest inherits from the supervisor.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use crate::protocol::Limits;

/// Returns the soft and hard limits on descriptors as they were.
pub fn set_limits(limits: &Limits) -> nix::Result<(u64, u64)> {
    // At exactly 1 the kernel neither writes a core file nor starts a piped crash handler.
    setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
    // A hard limit of 0 cannot be raised to that, and a handler behind a socket ignores it. Their dumps are left
    // with no memory. The file is absent if the kernel makes no dumps, and read-only in some containers.
    _ = std::fs::write("/proc/self/coredump_filter", "0");
    setrlimit(Resource::RLIMIT_RTPRIO, 0, 0)?;
    setrlimit(Resource::RLIMIT_NICE, 0, 0)?;
    // If the host runs out of memory, the sandbox goes first. Some containers do not let us say so.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    if let Some(count) = limits.cpus {
        keep_cpus(count as usize)?;
    }
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // Fails if the hard limit is above what the host now allows, and then the soft one has to do.
    _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    Ok((soft, hard))
}

/// Counts from the CPU that the scheduler chose for us, which spreads sandboxes over the machine.
fn keep_cpus(count: usize) -> nix::Result<()> {
    let this_thread = Pid::from_raw(0);
    let (allowed, first) = (sched_getaffinity(this_thread)?, sched_getcpu()?);
    let in_turn = (first..CpuSet::count()).chain(0..first);
    let mut kept = CpuSet::new();
    for cpu in in_turn.filter(|&cpu| allowed.is_set(cpu) == Ok(true)).take(count) {
        kept.set(cpu)?;
    }
    sched_setaffinity(this_thread, &kept)
}
