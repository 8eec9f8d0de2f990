//! The two ends of each real stop: before the tracee's state sees it, and when the thread is to go on.

use std::io;
use std::sync::Arc;

use super::link::{Due, Link, Mode, Next, Place, Report, Stop};
use super::{Tracer, send_to_thread};
use crate::host::inspection::Area;
use crate::host::ptrace::{self, StopKind, Stopped};
use crate::kernel::abi::Pid;
use crate::kernel::arch::{
    DECIDES_RESTART_EARLY, ERESTARTSYS, Registers, SYSCALL_INSTRUCTION, step_over_call,
};
use crate::kernel::task::Task;
use crate::kernel::tracer::State;

const STOP_SIGNALS: [i32; 4] = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

impl Tracer<'_> {
    /// Returns the stop as the tracee's state is to see it, unless that has to wait.
    pub(in crate::kernel::tracer) fn before_stop(
        &mut self,
        stopped: Stopped,
        mut kind: StopKind,
    ) -> io::Result<Option<(Stopped, StopKind)>> {
        let tracee = self.tracees.get_mut(&stopped.tid).filter(|it| it.is_followed() || it.debug.was_nudged);
        let Some((task, tracee)) = tracee.and_then(|it| Some((it.task.clone()?, it))) else {
            return Ok(Some((stopped, kind)));
        };
        let (debug, mut ignores_group_stop) = (&mut tracee.debug, false);
        if let Some(link) = &mut debug.link {
            // A thread that was left stopped has been killed.
            (link.stop, task.tracing.lock().is_stopped) = (None, false);
            link.wants_interrupt |= std::mem::take(&mut link.is_listening);
            ignores_group_stop = link.ignores_group_stop;
        }
        if kind == StopKind::GroupStop && (ignores_group_stop || debug.in_loader.is_some()) {
            kind = StopKind::Paused;
        }
        tracee.stop = Some(kind);
        let is_own = matches!(tracee.state, State::Running | State::InSyscall(_));
        let is_leaving_call = kind == StopKind::SyscallExit && !stopped.is_entering_call();
        let was_nudged = debug.was_nudged && (is_leaving_call || kind == StopKind::Paused);
        // Any other stop uses up the interrupt, and does not show whether a group stop is in effect.
        debug.was_nudged &= !matches!(kind, StopKind::Paused | StopKind::GroupStop);
        if debug.was_nudged {
            ptrace::interrupt(task.tid);
        }
        if let Some(registers) = debug.skipped.take_if(|_| is_leaving_call) {
            _ = stopped.set_registers(&registers);
        }
        let is_watched = tracee.is_watched();
        if is_own
            && was_nudged
            && let Ok(registers) = stopped.registers()
        {
            self.undo_interruption(&task, &stopped, registers);
        }
        if is_own
            && is_watched
            && is_leaving_call
            && let Ok(registers) = stopped.registers()
        {
            self.end_wait(&task, &stopped, registers);
            return Ok(self.use_memory_file(task, stopped, registers)?.map(|stopped| (stopped, kind)));
        }
        Ok(Some((stopped, kind)))
    }

    /// Lets a thread go on, unless its debugger is to hear of something first. Set its state before.
    pub(in crate::kernel::tracer) fn resume(&mut self, stopped: Stopped, next: Next) {
        let tracee = self.tracees.get(&stopped.tid).filter(|tracee| tracee.is_followed());
        match tracee.and_then(|it| Some((it.task.clone()?, matches!(it.state, State::Running), it.stop?))) {
            Some((task, true, kind)) if kind != StopKind::Exiting => {
                return self.follow(&task, stopped, kind, next);
            }
            Some(_) => self.renew_interrupt(stopped.tid),
            None => {}
        }
        self.note_delivery(stopped.tid, next);
        if next == Next::GroupStop { stopped.listen() } else { stopped.deliver(next.signal()) }
    }

    /// For a thread whose registers a debugger may have changed. The filter must judge the call that is then made.
    pub(super) fn resume_held(&mut self, stopped: Stopped, next: Next) {
        // A request fails only for a thread that has been killed, which makes no more calls.
        if let Some(registers) = stopped.registers().ok().filter(Registers::would_mislead_filter) {
            _ = stopped.set_registers(&registers.rewound());
        }
        self.resume(stopped, next);
    }

    pub(in crate::kernel::tracer) fn resume_until_exit(&mut self, stopped: Stopped) {
        self.renew_interrupt(stopped.tid);
        stopped.resume_until_exit();
    }

    /// Any real stop uses up an interrupt, whether or not it has served.
    fn renew_interrupt(&self, tid: Pid) {
        let Some(debug) = self.tracees.get(&tid).map(|tracee| &tracee.debug) else { return };
        let is_wanted = debug.link.as_ref().is_some_and(|link| link.wants_interrupt);
        if is_wanted && debug.in_loader.is_none() || debug.wait.is_woken() {
            ptrace::interrupt(tid);
        }
    }

    fn note_delivery(&mut self, tid: Pid, next: Next) {
        let task = STOP_SIGNALS.contains(&next.signal()).then(|| self.tracees.get(&tid)?.task.as_ref());
        let Some(pid) = task.flatten().map(|task| task.pid()) else { return };
        let threads = self.tracees.values_mut().filter(|tracee| tracee.is_in(pid));
        threads.filter_map(|it| it.debug.link.as_mut()).for_each(|link| link.ignores_group_stop = false);
    }

    fn follow(&mut self, task: &Arc<Task>, stopped: Stopped, kind: StopKind, next: Next) {
        let Some((stopped, next)) = self.pass_loader(task, stopped, kind, next) else { return };
        let Ok(mut registers) = stopped.registers() else { return };
        if DECIDES_RESTART_EARLY && task.was_interrupted_at(registers.call_site()) {
            registers = registers.leaving_with(ERESTARTSYS).unwrap_or(registers);
        }
        self.link(task.tid).into_iter().for_each(|link| apply_options(link, &stopped));
        let place = match kind {
            StopKind::SyscallExit if stopped.is_entering_call() => Place::Entry,
            StopKind::Seccomp | StopKind::Cloned | StopKind::Executed => Place::InCall,
            StopKind::Paused => Place::Paused,
            _ => Place::Outside,
        };
        if matches!(place, Place::Paused | Place::Outside)
            && self.continue_wait(task, &stopped, &mut registers)
        {
            return self.resume(stopped, next);
        }
        let stop_signal =
            (next == Next::GroupStop).then(|| stopped.signal_info().ok()).flatten().map_or(0, |it| it.signal);
        while let Some(link) = self.link(task.tid) {
            let before = registers;
            let is_late = matches!(kind, StopKind::Signal(_) | StopKind::Paused | StopKind::GroupStop);
            let call = link.call.as_ref().filter(|_| DECIDES_RESTART_EARLY && is_late);
            let in_call = call.map(|call| registers.leaving_call(call.number, call.next));
            let due = link.due(place, &mut registers, next, stop_signal);
            if registers != before {
                _ = stopped.set_registers(&registers);
            }
            match due {
                Some(Due::Report(report)) => {
                    let shown = in_call.filter(|_| matches!(report, Report::Exit | Report::Event(..)));
                    return self.hold(task, &stopped, Stop { shown, ..Stop::new(report, next) });
                }
                Some(Due::StepTrap) => raise_step_trap(task, &stopped, &registers),
                None => break,
            }
        }
        if place == Place::Entry {
            self.begin_wait(task, &registers);
            // The end of a leader is not reported while other threads live.
            if registers.call_number() == Some(libc::SYS_exit as u64) && task.is_leader() {
                self.release_tracees(task.tid);
            }
        }
        self.renew_interrupt(task.tid);
        self.note_delivery(task.tid, next);
        self.let_run(stopped, &registers, next);
    }

    fn let_run(&self, stopped: Stopped, registers: &Registers, next: Next) {
        let Some(tracee) = self.tracees.get(&stopped.tid) else { return };
        let link = tracee.debug.link.as_ref();
        let (mode, is_in_call) =
            link.map_or((Mode::Continue, false), |link| (link.mode, link.call.is_some()));
        let is_in_call = is_in_call || tracee.debug.skipped.is_some();
        // A real step would end at the first of the supervisor's restarts, so a call is followed to its end instead.
        let is_before_call = || {
            let code = stopped.peek(Area::Memory, registers.instruction_pointer());
            registers.is_restarting()
                || code.is_ok_and(|code| code.to_ne_bytes().starts_with(&SYSCALL_INSTRUCTION))
        };
        match (mode, next.signal()) {
            _ if next == Next::GroupStop => stopped.listen(),
            (Mode::Step, signal) if !is_in_call && (signal != 0 || !is_before_call()) => stopped.step(signal),
            (Mode::Continue, signal) if !is_in_call && !tracee.is_watched() => stopped.deliver(signal),
            (_, signal) => stopped.watch_calls(signal),
        }
    }

    /// Leaves the thread stopped, and tells its debugger.
    pub(super) fn hold(&mut self, task: &Task, stopped: &Stopped, stop: Stop) {
        if !self.keep_stopped(stopped) {
            return;
        }
        self.interrupt_transfer(task, stopped);
        let Some(link) = self.link(task.tid) else { return };
        let report = stop.report;
        (link.stop, link.wants_interrupt) = (Some(stop), false);
        task.tracing.lock().is_stopped = true;
        let is_job_control = matches!(report, Report::GroupStop(_) | Report::Interrupt);
        let cause = if is_job_control { libc::CLD_STOPPED } else { libc::CLD_TRAPPED };
        let (debugger, status) = (link.debugger.clone(), link.code(report) & 0x7f);
        self.notify(&debugger, task, cause, status);
    }
}

/// The stop before a thread's end costs time, so the supervisor asks for it only once a debugger does.
pub fn apply_options(link: &mut Link, stopped: &Stopped) {
    if link.options & libc::PTRACE_O_TRACEEXIT != 0 && !std::mem::replace(&mut link.stops_at_exit, true) {
        stopped.report_exit();
    }
}

/// Linux forces this signal on the thread.
fn raise_step_trap(task: &Task, stopped: &Stopped, registers: &Registers) {
    _ = stopped.signal_mask().and_then(|mask| stopped.set_signal_mask(mask & !(1 << (libc::SIGTRAP - 1))));
    send_to_thread(task, step_over_call(registers));
}
