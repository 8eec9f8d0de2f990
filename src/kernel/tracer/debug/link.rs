//! What a debugger is told about one thread, and when. Nothing here makes a syscall.

use std::sync::Arc;

use libc::{PTRACE_EVENT_STOP, SIGTRAP};

use crate::kernel::abi::{Pid, SigInfo};
use crate::kernel::arch::{ERESTARTNOINTR, Registers};
use crate::kernel::task::{Process, Task};

/// How a stopped thread goes on, as far as the supervisor is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Run,
    /// With this signal, of which a debugger has yet to hear.
    Signal(i32),
    /// With the one that the debugger has chosen, or with none for 0.
    Deliver(i32),
    GroupStop,
}

/// How the debugger last resumed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Continue,
    Syscall,
    /// `PTRACE_SYSEMU`.
    Emulate,
    Step,
}

/// Where a real stop is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Before a call meets the filter.
    Entry,
    InCall,
    /// The stop of an interrupt.
    Paused,
    /// Any other stop outside a call, or at its end.
    Outside,
}

/// A stop as the debugger sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Signal(i32),
    GroupStop(i32),
    Interrupt,
    Entry,
    Exit,
    /// A `PTRACE_EVENT_*`, with its message.
    Event(i32, u64),
}

/// What is due at a real stop.
#[derive(Debug, PartialEq, Eq)]
pub enum Due {
    Report(Report),
    /// A single step has passed over a call.
    StepTrap,
}

#[derive(Clone)]
pub struct Debugger {
    pub tid: Pid,
    pub process: Arc<Process>,
}

pub struct Link {
    pub debugger: Debugger,
    pub is_seized: bool,
    pub options: i32,
    pub mode: Mode,
    pub stop: Option<Stop>,
    /// The call that the thread is in, as the program sees it. The supervisor may have it made several times.
    pub call: Option<Call>,
    pub event: Option<Report>,
    /// The thread's id before an exec, until the loader is done.
    pub executed_as: Option<Pid>,
    pub wants_interrupt: bool,
    pub is_listening: bool,
    /// The real option is set.
    pub stops_at_exit: bool,
    /// It was resumed from a group stop, which the host kernel goes on reporting for each interrupt.
    pub ignores_group_stop: bool,
}

pub struct Stop {
    pub report: Report,
    /// Only what the debugger has set for a stop that has no signal.
    pub info: Option<SigInfo>,
    pub was_waited_for: bool,
    pub next: Next,
    /// What the debugger sees of the call, where the real registers no longer show it.
    pub shown: Option<Registers>,
}

#[derive(Default)]
pub struct Call {
    pub number: u64,
    /// The address after its instruction.
    pub next: u64,
    pub event_at_exit: Option<Report>,
}

impl Stop {
    pub fn new(report: Report, next: Next) -> Self {
        Self { report, info: None, was_waited_for: false, next, shown: None }
    }
}

impl Next {
    pub fn signal(self) -> i32 {
        if let Self::Signal(signal) | Self::Deliver(signal) = self { signal } else { 0 }
    }
}

impl Debugger {
    pub fn of(task: &Task) -> Self {
        Self { tid: task.tid, process: Arc::clone(&task.process) }
    }

    pub fn is_in(&self, process: &Process) -> bool {
        std::ptr::eq(&*self.process, process)
    }
}

impl Link {
    pub fn new(debugger: Debugger, is_seized: bool, options: i32) -> Self {
        Self {
            debugger,
            is_seized,
            options,
            mode: Mode::Continue,
            stop: None,
            call: None,
            event: None,
            executed_as: None,
            wants_interrupt: false,
            is_listening: false,
            stops_at_exit: false,
            ignores_group_stop: false,
        }
    }

    /// The report of an event, if the debugger has asked for those.
    pub fn wanted(&self, event: i32, message: u64) -> Option<Report> {
        (self.options & 1 << event != 0).then_some(Report::Event(event, message))
    }

    /// Call again after each report, until nothing more is due. `stop_signal` is that of a group stop.
    pub fn due(
        &mut self,
        place: Place,
        registers: &mut Registers,
        next: Next,
        stop_signal: i32,
    ) -> Option<Due> {
        let is_interrupted = self.wants_interrupt && place == Place::Paused;
        if let Some(event) = self.event.take() {
            return Some(Due::Report(event));
        }
        match (place, &mut self.call) {
            (Place::Entry, None) if self.mode != Mode::Continue => {
                let (number, next) =
                    (registers.call_number().unwrap_or(u64::MAX), registers.instruction_pointer());
                self.call = Some(Call { number, next, ..Call::default() });
                return (self.mode != Mode::Step).then_some(Due::Report(Report::Entry));
            }
            (Place::Entry | Place::InCall, _) => return None,
            (_, Some(call)) => {
                let leaving = registers.leaving_call(call.number, call.next);
                let is_repeat = leaving.is_restarting() && leaving.result() == ERESTARTNOINTR;
                if is_repeat && next == Next::Run && !is_interrupted {
                    return None;
                }
                *registers = leaving;
                if let Some(event) = call.event_at_exit.take() {
                    return Some(Due::Report(event));
                }
                self.call = None;
                match self.mode {
                    Mode::Syscall => return Some(Due::Report(Report::Exit)),
                    Mode::Step => return Some(Due::StepTrap),
                    Mode::Continue | Mode::Emulate => {}
                }
            }
            (_, None) => {}
        }
        match next {
            Next::Signal(signal) => Some(Due::Report(Report::Signal(signal))),
            Next::GroupStop => Some(Due::Report(Report::GroupStop(stop_signal))),
            Next::Run | Next::Deliver(_) => is_interrupted.then_some(Due::Report(Report::Interrupt)),
        }
    }

    /// What a wait gives in place of a signal's number.
    pub fn code(&self, report: Report) -> i32 {
        match report {
            Report::GroupStop(signal) if self.is_seized => signal | PTRACE_EVENT_STOP << 8,
            Report::Signal(signal) | Report::GroupStop(signal) => signal,
            Report::Interrupt => SIGTRAP | PTRACE_EVENT_STOP << 8,
            Report::Entry | Report::Exit if self.options & libc::PTRACE_O_TRACESYSGOOD != 0 => SIGTRAP | 0x80,
            Report::Entry | Report::Exit => SIGTRAP,
            Report::Event(event, _) => SIGTRAP | event << 8,
        }
    }
}
