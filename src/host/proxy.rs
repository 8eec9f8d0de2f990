//! Calls that the supervisor makes on a guest's behalf, about another guest process.
//!
//! Precondition for all: the process that is named is pinned, so that its id cannot be reused.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::kernel::abi::{Errno, Pid, Rlimit, SigInfo, Timespec};

/// Calls whose arguments are all numbers.
#[derive(Clone, Copy)]
#[repr(i64)]
pub enum Plain {
    Kill = libc::SYS_kill,
    GetPgid = libc::SYS_getpgid,
    GetSid = libc::SYS_getsid,
    GetPriority = libc::SYS_getpriority,
    SetPriority = libc::SYS_setpriority,
    GetIoPriority = libc::SYS_ioprio_get,
    SetIoPriority = libc::SYS_ioprio_set,
    GetScheduler = libc::SYS_sched_getscheduler,
}

pub fn plain(call: Plain, [first, second, third]: [i32; 3]) -> Result<i64, Errno> {
    // SAFETY: none of these calls takes a pointer.
    Errno::result(unsafe { libc::syscall(call as i64, first, second, third) })
}

/// Queues a signal for a process, or for one of its threads.
pub fn queue_signal(pid: Pid, tid: Option<Pid>, info: &SigInfo) -> Result<i64, Errno> {
    // SAFETY: both calls only read a `siginfo_t`.
    Errno::result(unsafe {
        match tid {
            Some(tid) => libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, info.signal, info),
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, pid, info.signal, info),
        }
    })
}

pub fn open_pidfd(pid: Pid, flags: u32) -> Result<OwnedFd, Errno> {
    // SAFETY: takes no pointer, and returns a new descriptor that nothing else owns.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, flags))
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

pub fn copy_descriptor(pidfd: BorrowedFd, fd: RawFd) -> Result<OwnedFd, Errno> {
    // SAFETY: takes no pointer, and returns a new descriptor that nothing else owns.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), fd, 0))
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Returns the old limit.
pub fn resource_limit(pid: Pid, resource: u32, new: Option<&Rlimit>) -> Result<Rlimit, Errno> {
    let mut old = Rlimit::default();
    let new = new.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `Rlimit` has the kernel's layout.
    Errno::result(unsafe { libc::syscall(libc::SYS_prlimit64, pid, resource, new, &raw mut old) })?;
    Ok(old)
}

/// Returns how much of `mask` was filled.
pub fn affinity(tid: Pid, mask: &mut [u8]) -> Result<usize, Errno> {
    // SAFETY: the kernel writes at most the length given.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_getaffinity, tid, mask.len(), mask.as_mut_ptr()) })
        .map(|filled| filled as usize)
}

pub fn set_affinity(tid: Pid, mask: &[u8]) -> Result<i64, Errno> {
    // SAFETY: the kernel reads at most the length given.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, tid, mask.len(), mask.as_ptr()) })
}

pub fn static_priority(tid: Pid) -> Result<i32, Errno> {
    let mut priority = 0;
    // SAFETY: a `sched_param` is one int.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_getparam, tid, &raw mut priority) })
        .map(|_| priority)
}

/// Keeps the thread's policy if none is given.
pub fn set_scheduler(tid: Pid, policy: Option<i32>, priority: i32) -> Result<i64, Errno> {
    // SAFETY: a `sched_param` is one int.
    Errno::result(unsafe {
        match policy {
            Some(policy) => libc::syscall(libc::SYS_sched_setscheduler, tid, policy, &priority),
            None => libc::syscall(libc::SYS_sched_setparam, tid, &priority),
        }
    })
}

pub fn scheduler_attributes(tid: Pid, attributes: &mut [u8]) -> Result<i64, Errno> {
    // SAFETY: the kernel writes at most the length given.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_sched_getattr, tid, attributes.as_mut_ptr(), attributes.len(), 0)
    })
}

/// Calls that take a number and fill a `timespec`.
#[derive(Clone, Copy)]
#[repr(i64)]
pub enum Timed {
    ClockTime = libc::SYS_clock_gettime,
    ClockResolution = libc::SYS_clock_getres,
    TimeSlice = libc::SYS_sched_rr_get_interval,
}

pub fn timed(call: Timed, id: i32) -> Result<Timespec, Errno> {
    let mut time = Timespec::default();
    // SAFETY: `Timespec` has the kernel's layout.
    Errno::result(unsafe { libc::syscall(call as i64, id, &raw mut time) }).map(|_| time)
}
