//! Ptrace, as values: a `Stopped` thread is used up by resuming it.
//!
//! All of it must be called from the one thread that attached. A tracee can be killed at any moment,
//! so a failed request is ordinary: its death is reported next.

use std::mem::MaybeUninit;

use crate::kernel::abi::{Errno, Pid, SigInfo};
use crate::kernel::arch::is_native_call;

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE;

pub enum Event {
    Stopped(Stopped, StopKind),
    Dead(Dead),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopKind {
    /// The filter sent a call here, which has not run yet.
    Seccomp,
    /// Also the entry into a call, if the thread was told to stop there.
    SyscallExit,
    Cloned,
    Executed,
    /// A signal is about to be delivered.
    Signal(i32),
    GroupStop,
    /// A new thread's first stop, an interrupt, or the end of a group stop.
    Paused,
    /// The thread is about to end. Only one that `report_exit` was called on stops so, or its descendant.
    Exiting,
}

/// Traces `pid` and all its descendants, which die if this thread does.
pub fn seize(pid: Pid) -> Result<(), Errno> {
    request(libc::PTRACE_SEIZE, pid, OPTIONS as usize)
}

/// Makes a running or sleeping tracee stop.
pub fn interrupt(tid: Pid) {
    let _ = request(libc::PTRACE_INTERRUPT, tid, 0);
}

/// Whether `tid` is a tracee that has not been reaped.
pub fn is_tracee(tid: Pid) -> bool {
    wait(libc::P_PID, tid, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT).is_ok()
}

/// Waits for an event without reaping, so that a dead thread's id stays taken.
pub fn next_event() -> Result<Event, Errno> {
    wait(libc::P_ALL, 0, libc::WEXITED | libc::WNOWAIT).map(|(info, _)| event(&info))
}

/// The same, passing over the dead. `ECHILD` means that no other tracee is left.
pub fn next_stop() -> Result<Event, Errno> {
    wait(libc::P_ALL, 0, libc::WSTOPPED | libc::WNOWAIT).map(|(info, _)| event(&info))
}

/// The event that one tracee has to report just now, if any.
pub fn pending_event(tid: Pid) -> Option<Event> {
    event_now(tid, libc::WEXITED | libc::WNOWAIT)
}

fn event_now(tid: Pid, options: i32) -> Option<Event> {
    let (info, _) = wait(libc::P_PID, tid, options | libc::WNOHANG).ok()?;
    (info.si_signo != 0).then(|| event(&info))
}

fn event(info: &libc::siginfo_t) -> Event {
    // SAFETY: `waitid` fills the fields of a `SIGCHLD`.
    let (tid, status) = unsafe { (info.si_pid(), info.si_status()) };
    match info.si_code {
        libc::CLD_EXITED => Event::Dead(Dead { tid, wait_status: status << 8 }),
        libc::CLD_KILLED | libc::CLD_DUMPED => Event::Dead(Dead { tid, wait_status: status }),
        _ => Event::Stopped(Stopped { tid }, stop_kind(status)),
    }
}

fn stop_kind(status: i32) -> StopKind {
    match (status >> 8, status & 0xff) {
        (libc::PTRACE_EVENT_SECCOMP, _) => StopKind::Seccomp,
        (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => {
            StopKind::Cloned
        }
        (libc::PTRACE_EVENT_EXEC, _) => StopKind::Executed,
        (libc::PTRACE_EVENT_EXIT, _) => StopKind::Exiting,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => StopKind::Paused,
        (libc::PTRACE_EVENT_STOP, _) => StopKind::GroupStop,
        (_, signal) if signal == libc::SIGTRAP | 0x80 => StopKind::SyscallExit,
        (_, signal) => StopKind::Signal(signal),
    }
}

#[must_use]
pub struct Dead {
    pub tid: Pid,
    pub wait_status: i32,
}

impl Dead {
    /// Frees the id, or passes the zombie on to its parent. Returns its peak resident bytes.
    pub fn reap(self) -> u64 {
        wait(libc::P_PID, self.tid, libc::WEXITED | libc::WNOHANG)
            .map_or(0, |(_, usage)| usage.ru_maxrss as u64 * 1024)
    }
}

/// A call at its seccomp stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub is_native: bool,
    pub number: u64,
    pub args: [u64; 6],
}

#[must_use]
pub struct Stopped {
    pub tid: Pid,
}

impl Stopped {
    pub fn signal_info(&self) -> Result<SigInfo, Errno> {
        // SAFETY: this request fills a `siginfo_t`, and `SigInfo` is plain integers of that size.
        unsafe { self.get(libc::PTRACE_GETSIGINFO, 0) }
    }

    pub fn set_signal_info(&self, info: &SigInfo) -> Result<(), Errno> {
        // SAFETY: this request reads a `siginfo_t`.
        unsafe { self.set(libc::PTRACE_SETSIGINFO, info) }
    }

    /// The new thread's id after a clone, and this thread's former id after an exec.
    pub fn event_pid(&self) -> Result<Pid, Errno> {
        let message = self.event_message()?;
        if self.is_gone() { Err(Errno::ESRCH) } else { Ok(message as Pid) }
    }

    pub fn event_message(&self) -> Result<u64, Errno> {
        // SAFETY: this request fills an unsigned long.
        unsafe { self.get(libc::PTRACE_GETEVENTMSG, 0) }
    }

    /// Whether it has been killed since it stopped.
    pub fn is_gone(&self) -> bool {
        !self.signal_info().is_ok_and(|info| info.code >> 8 != libc::PTRACE_EVENT_EXIT)
    }

    pub fn is_entering_call(&self) -> bool {
        self.syscall_stop() == Ok(libc::PTRACE_SYSCALL_INFO_ENTRY)
    }

    /// One of `PTRACE_SYSCALL_INFO_*`.
    pub(super) fn syscall_stop(&self) -> Result<u8, Errno> {
        // SAFETY: this request fills at most the size given, and the first byte says what stop this is.
        unsafe { self.get(libc::PTRACE_GET_SYSCALL_INFO, 1) }
    }

    pub fn report_exit(&self) {
        let _ = request(libc::PTRACE_SETOPTIONS, self.tid, (OPTIONS | libc::PTRACE_O_TRACEEXIT) as usize);
    }

    pub fn entry(&self) -> Result<Entry, Errno> {
        type Info = libc::ptrace_syscall_info;
        // SAFETY: this request fills at most the size given, and every arm of the union is plain integers.
        let (arch, call) = unsafe {
            let info: Info = self.get(libc::PTRACE_GET_SYSCALL_INFO, size_of::<Info>())?;
            (info.arch, info.u.seccomp)
        };
        Ok(Entry {
            is_native: is_native_call(arch, call.nr as u32),
            number: u64::from(call.nr as u32),
            args: call.args,
        })
    }

    /// Keeps `next_event` from reporting this stop again while the thread stays in it.
    /// Returns the stop, which is another if an exec has just taken over the thread's id.
    pub fn acknowledge(&self) -> Option<Event> {
        event_now(self.tid, libc::WSTOPPED)
    }

    pub fn resume(self) {
        self.deliver(0);
    }

    pub fn deliver(self, signal: i32) {
        let _ = request(libc::PTRACE_CONT, self.tid, signal as usize);
    }

    /// Runs the call, and stops again when it returns.
    pub fn resume_until_exit(self) {
        self.watch_calls(0);
    }

    /// Delivers `signal`, and stops again where a call begins or ends.
    pub fn watch_calls(self, signal: i32) {
        let _ = request(libc::PTRACE_SYSCALL, self.tid, signal as usize);
    }

    /// Delivers `signal`, and raises `SIGTRAP` after one instruction.
    pub fn step(self, signal: i32) {
        let _ = request(libc::PTRACE_SINGLESTEP, self.tid, signal as usize);
    }

    /// At a seccomp stop, makes the call return `result` without running.
    pub fn cancel_call(&self, result: i64) -> Result<(), Errno> {
        let mut registers = self.registers()?;
        registers.set_call_number(-1);
        registers.set_result(result);
        self.set_registers(&registers)
    }

    /// Leaves the thread in its group stop, from which `SIGCONT` wakes it as usual.
    pub fn listen(self) {
        let _ = request(libc::PTRACE_LISTEN, self.tid, 0);
    }

    /// # Safety
    /// `operation` must write no more than a `T`, and zeroes must be a valid `T`.
    pub(super) unsafe fn get<T>(&self, operation: libc::c_uint, address: usize) -> Result<T, Errno> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: the caller's promise.
        unsafe {
            Errno::result(libc::ptrace(operation, self.tid, address, value.as_mut_ptr()))?;
            Ok(value.assume_init())
        }
    }

    /// # Safety
    /// `operation` must read no more than a `T`, and write nothing.
    pub(super) unsafe fn set<T>(&self, operation: libc::c_uint, value: &T) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::ptrace(operation, self.tid, 0usize, std::ptr::from_ref(value)) })
            .map(drop)
    }
}

fn request(operation: libc::c_uint, tid: Pid, data: usize) -> Result<(), Errno> {
    // SAFETY: this module only passes operations that take `data` as a number.
    Errno::result(unsafe { libc::ptrace(operation, tid, 0usize, data) }).map(drop)
}

fn wait(kind: libc::idtype_t, id: Pid, options: i32) -> Result<(libc::siginfo_t, libc::rusage), Errno> {
    let (mut info, mut usage) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    let usage_ptr = if options & libc::WNOWAIT == 0 { usage.as_mut_ptr() } else { std::ptr::null_mut() };
    // SAFETY: both structures are plain integers. The C library's wrapper has no place for the usage.
    unsafe {
        Errno::result(libc::syscall(
            libc::SYS_waitid,
            kind,
            id,
            info.as_mut_ptr(),
            options | libc::__WALL,
            usage_ptr,
        ))?;
        Ok((info.assume_init(), usage.assume_init()))
    }
}
