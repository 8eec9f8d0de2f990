//! Delivers signals, and undoes the interruptions that Linux would not have caused.

use std::time::{Duration, Instant};

use super::ipc::with_ipc_wait;
use super::{Next, Tracer};
use crate::host::ptrace::Stopped;
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::arch::{
    DECIDES_RESTART_EARLY, EPOLL_WAIT_CALLS, ERESTARTNOHAND, ERESTARTNOINTR, ERESTARTSYS, Registers,
};
use crate::kernel::syscalls::mend_signal_info;
use crate::kernel::table::{self, Route};
use crate::kernel::task::{Activity, Task};

/// An `epoll_wait` that has been restarted, and when it would have timed out at the latest.
pub struct TimedWait {
    site: [u64; 3],
    deadline: Instant,
}

impl Tracer<'_> {
    pub(super) fn on_signal(&mut self, task: &Task, stopped: Stopped, signal: i32) {
        if let (libc::SIGXFSZ, Some(result)) = (signal, self.engine.monitor.throttled_result()) {
            end_throttled_write(&stopped, result);
            return self.resume(stopped, Next::Run);
        }
        self.interrupt_transfer(task, &stopped);
        let registers = stopped.registers().ok();
        let corrected = registers.and_then(|registers| self.undo_interruption(task, &stopped, registers));
        let Some(stopped) = self.enforce_restart(task, stopped, signal, corrected) else { return };
        let returning = registers.and_then(|it| Some((it.call_number()?, it.result())));
        self.engine.account.signalled(task, signal, returning);
        self.forget_interrupted_wait(task, signal);
        if let Some(info) = stopped.signal_info().ok().and_then(|info| mend_signal_info(task, info)) {
            let _ = stopped.set_signal_info(&info);
        }
        self.resume(stopped, Next::Signal(signal));
    }

    /// Returns the registers, if their result has been corrected.
    pub(super) fn undo_interruption(
        &mut self,
        task: &Task,
        stopped: &Stopped,
        mut registers: Registers,
    ) -> Option<Registers> {
        registers.set_result(self.corrected_result(task, &registers)?);
        stopped.set_registers(&registers).ok().map(|()| registers)
    }

    /// Whether one of the sets in `/proc/TID/status` has the signal.
    pub(super) fn is_in_set(&self, tid: Pid, name: &str, signal: i32) -> bool {
        let status = self.engine.kernel.proc.read(&format!("{tid}/status")).unwrap_or_default();
        let line = status
            .split(|&byte| byte == b'\n')
            .find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":\t"));
        let set = line.and_then(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        set.is_some_and(|set| set >> (signal - 1) & 1 != 0)
    }

    /// What the interrupted call should return instead, if only the sandbox caused the interruption.
    fn corrected_result(&mut self, task: &Task, registers: &Registers) -> Option<i64> {
        let number = registers.call_number()?;
        let route = || table::row(number).map(|row| row.route_for(&registers.args()));
        let is_trapped = || !matches!(route(), Some(Route::Direct | Route::Trace));
        if registers.leaving_with(ERESTARTSYS).is_some() && is_trapped() {
            // Unless it was blocked, the call was still waiting for a worker and has not begun.
            let call = (number, registers.args());
            let was_blocked = task.was_interrupted_at(registers.call_site())
                || matches!(*task.activity.lock(), Activity::Blocking(number, args) if (number, args) == call);
            if !was_blocked {
                return Some(ERESTARTNOINTR);
            }
            return with_ipc_wait(task, |wait| (!wait.is_restartable).then_some(ERESTARTNOHAND))?;
        }
        // An ignored signal wakes only a traced thread, and these calls do not restart by themselves.
        let is_interrupted =
            registers.result() == -(Errno::EINTR as i64) && !self.has_failed_already(task, registers);
        // An earlier stop may have restarted it.
        (is_interrupted || DECIDES_RESTART_EARLY && registers.is_restarting()).then_some(())?;
        match number as i64 {
            number if EPOLL_WAIT_CALLS.contains(&number) => self.restart_timed_wait(task, registers),
            libc::SYS_epoll_pwait2 if registers.args()[3] == 0 => Some(ERESTARTNOHAND),
            libc::SYS_rt_sigtimedwait if registers.args()[2] == 0 => Some(ERESTARTNOHAND),
            _ => None,
        }
    }

    /// A restart begins the timeout anew. So that a stream of signals cannot put it off for ever,
    /// the call is left interrupted once it has had its time.
    fn restart_timed_wait(&mut self, task: &Task, registers: &Registers) -> Option<i64> {
        let Ok(timeout) = u64::try_from(registers.args()[3] as i32) else {
            return Some(ERESTARTNOHAND);
        };
        let (known, site, now) =
            (&mut self.tracees.get_mut(&task.tid)?.timed_wait, registers.call_site(), Instant::now());
        let timeout = Duration::from_millis(timeout);
        // One that is long past belongs to an earlier call from the same place.
        let earlier = known.take().filter(|wait| wait.site == site && now < wait.deadline + timeout);
        let wait = earlier.unwrap_or(TimedWait { site, deadline: now + timeout });
        if now >= wait.deadline {
            return None;
        }
        *known = Some(wait);
        Some(ERESTARTNOHAND)
    }
}

/// The monitor stops writes with a limit on file sizes. The guest should see neither its signal nor its error.
fn end_throttled_write(stopped: &Stopped, result: i64) {
    if let Ok(mut registers) = stopped.registers()
        && registers.call_number().is_some()
        && registers.result() == -(Errno::EFBIG as i64)
    {
        registers.set_result(result);
        let _ = stopped.set_registers(&registers);
    }
}
