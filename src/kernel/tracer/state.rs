//! The states of a tracee, and what each event does to them. Nothing here makes a syscall.
//!
//! A notification that has been received holds back its thread's signals, so an emulated call cannot block
//! while it has one. The thread is instead stopped on its way out of the call and sent into a wait. At its
//! next stop its registers are put back as those of an interrupted call, which the kernel restarts or fails
//! with `EINTR` by its usual rules. An injected syscall takes the place of the wait in the same way.

use std::sync::Arc;

use crate::host::ptrace::{Entry, StopKind};
use crate::kernel::arch::{ERESTARTNOINTR, ERESTARTSYS, Registers};
use crate::kernel::task::{Completion, InjectedSyscall, Jump, Load, Restart, Sleep, Task};
use crate::protocol::JobId;

#[derive(Default)]
pub enum State {
    /// In its first stop, which came before its parent reported it.
    #[default]
    Unclaimed,
    /// A process of the supervisor's that runs under the guest's filter.
    Launcher,
    /// A launcher in the exec that starts this job.
    Launching(JobId),
    Running,
    /// In a seccomp stop, until there is a verdict on its call.
    Checking,
    /// In a direct call whose result is to be recorded.
    InSyscall(Entry),
    /// In an exec of the loader, for this program.
    Executing(Arc<Load>),
    /// In the stop after an exec. This task takes over the id once the old one is unpinned.
    Executed(Arc<Task>, Arc<Load>),
    /// On its way out of a call that has to wait.
    BeforeSleep(Sleep),
    /// In that wait. The registers are those of its own call.
    Asleep(Sleep, Registers),
    /// On its way out of a call that needs another made first.
    BeforeInjection(InjectedSyscall),
    Injected {
        call: InjectedSyscall,
        saved: Registers,
        has_entered: bool,
    },
    /// On its way out of a call that it is to make again with this first argument.
    BeforeRepeat(u64),
    /// On its way out of a call that the loader is to finish.
    BeforeJump(Jump),
    /// Stopped after an injected call or in the stub, until the work queue has completed its own call, whose
    /// registers these are.
    InEpilogue(Option<Completion>, Registers),
    /// Not reaped yet, since it may be pinned.
    Dead,
}

/// What the tracer does with a stopped thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Resume,
    ResumeUntilSyscallStop,
    /// This stop has used up the interrupt that the state waits for.
    InterruptAgain,
    ReportExit,
    StayInGroupStop,
    AwaitClaim,
    DeliverSignal(i32),
    CheckCall,
    RecordResult(Entry),
    ClaimChild,
    CheckImage,
    FailExec,
    RunEpilogue,
}

impl State {
    /// Call at a seccomp stop, before `on_stop`. A thread is sent into a call by running its own instruction
    /// again, and another thread may have rewritten that. Any call but the expected one is the guest's.
    pub fn confirm_call(&mut self, entry: impl FnOnce() -> Option<Entry>) {
        let expected = match self {
            Self::Asleep(_, own) => own.restarted_as_sleep(),
            Self::Injected { call, saved, .. } => call.registers(*saved),
            _ => return,
        };
        let expected =
            expected.call_number().map(|number| Entry { is_native: true, number, args: expected.args() });
        if entry() != expected {
            *self = Self::Running;
        }
    }

    /// Returns the registers to give the thread, if any, and what to do then. `registers` fails if it was killed.
    pub fn on_stop(
        &mut self,
        kind: StopKind,
        registers: impl Fn() -> Option<Registers>,
    ) -> (Option<Registers>, Action) {
        use StopKind::{Cloned, Executed, Exiting, Paused, Seccomp, SyscallExit};
        let usual = match kind {
            Seccomp => Action::CheckCall,
            Cloned => Action::ClaimChild,
            Executed => Action::CheckImage,
            Exiting => Action::ReportExit,
            StopKind::Signal(signal) => Action::DeliverSignal(signal),
            StopKind::GroupStop => Action::StayInGroupStop,
            SyscallExit | Paused => Action::Resume,
        };
        let leaving_with = |result| registers()?.leaving_with(result);
        let (next, new_registers, action) = match (std::mem::take(self), kind) {
            // The thread that stopped may be another one, whose exec has taken over this id.
            (state, Executed) => (state, None, usual),
            // It has been killed, or ends. Whatever was being done for it comes to nothing.
            (Self::Checking, Exiting) => (Self::Running, None, usual),
            (
                Self::Asleep(_, own) | Self::Injected { saved: own, .. } | Self::InEpilogue(_, own),
                Exiting,
            ) => (Self::Running, Some(own), usual),
            (state, Exiting) => (state, None, usual),
            (Self::Unclaimed, _) => (Self::Unclaimed, None, Action::AwaitClaim),
            (state @ (Self::Launching(_) | Self::Executing(_)), SyscallExit) => {
                (state, None, Action::FailExec)
            }
            (state @ (Self::Launcher | Self::Launching(_)), Seccomp | Cloned) => (state, None, usual),
            (state @ (Self::Launcher | Self::Launching(_)), _) => (state, None, Action::Resume),
            (
                Self::Running
                | Self::InSyscall(_)
                | Self::BeforeSleep(_)
                | Self::BeforeInjection(_)
                | Self::BeforeRepeat(_)
                | Self::BeforeJump(_),
                Seccomp,
            ) => (Self::Checking, None, usual),
            (
                state @ (Self::BeforeSleep(_)
                | Self::BeforeInjection(_)
                | Self::BeforeRepeat(_)
                | Self::BeforeJump(_)),
                SyscallExit,
            ) => (state, None, Action::InterruptAgain),
            (Self::InSyscall(entry), SyscallExit) => (Self::Running, None, Action::RecordResult(entry)),

            (Self::BeforeSleep(sleep), _) => match leaving_with(ERESTARTSYS) {
                Some(own) if kind == Paused && !sleep.is_over() => {
                    (Self::Asleep(sleep, own), Some(own.restarted_as_sleep()), usual)
                }
                own => (Self::Running, own.map(|own| after_sleep(&sleep, own)), usual),
            },
            // The policy watches the wait or the injected call, but this one is not the guest's.
            (state @ Self::Asleep(..), Seccomp) => (state, None, Action::Resume),
            (state @ Self::Injected { .. }, Seccomp) => (state, None, Action::ResumeUntilSyscallStop),
            (Self::Asleep(sleep, own), _) => (Self::Running, Some(after_sleep(&sleep, own)), usual),

            (Self::BeforeInjection(call), _) => match (leaving_with(ERESTARTNOINTR), kind) {
                (Some(saved), Paused) => {
                    let injected = Some(call.registers(saved));
                    (
                        Self::Injected { call, saved, has_entered: false },
                        injected,
                        Action::ResumeUntilSyscallStop,
                    )
                }
                (Some(saved), StopKind::GroupStop | StopKind::Signal(_)) if call.has_epilogue() => {
                    (Self::InEpilogue(call.into_completion(), saved), None, Action::RunEpilogue)
                }
                _ => (Self::Running, None, usual),
            },
            // The stop on entering a call looks like the one on leaving it.
            (Self::Injected { call, saved, has_entered: false }, SyscallExit) => {
                (Self::Injected { call, saved, has_entered: true }, None, Action::ResumeUntilSyscallStop)
            }
            (Self::Injected { mut call, saved, .. }, _) => {
                if kind == SyscallExit
                    && let Some(after) = registers()
                {
                    call.finish(after.result());
                }
                if call.has_epilogue() && kind != Cloned {
                    (Self::InEpilogue(call.into_completion(), saved), None, Action::RunEpilogue)
                } else {
                    (Self::Running, Some(saved.rewound()), usual)
                }
            }
            (Self::BeforeRepeat(first), _) => {
                (Self::Running, leaving_with(ERESTARTNOINTR).map(|own| own.with_first_arg(first)), usual)
            }
            (Self::BeforeJump(Jump { to, extra_args, stack }), _) => {
                let own = leaving_with(ERESTARTNOINTR).filter(|own| stack.contains(&own.stack_pointer()));
                (Self::Running, own.map(|own| own.jumping_to(to, extra_args)), usual)
            }
            (state, _) => (state, None, usual),
        };
        *self = next;
        (new_registers, action)
    }

    /// Returns the result that a worker's call must end with for the thread to make it again.
    pub fn on_restart(&mut self, restart: Restart) -> i64 {
        let (next, result) = match restart {
            Restart::Now => (Self::Running, ERESTARTNOINTR),
            Restart::WithFirstArg(first) => (Self::BeforeRepeat(first), ERESTARTNOINTR),
            Restart::AfterSleep(sleep) => (Self::BeforeSleep(sleep), ERESTARTSYS),
            Restart::AfterSyscall(call) => (Self::BeforeInjection(call), ERESTARTNOINTR),
            Restart::AfterJump(jump) => (Self::BeforeJump(jump), ERESTARTNOINTR),
        };
        // In any other state, the thread that made the call has been killed.
        if matches!(self, Self::Running) {
            *self = next;
        }
        result
    }

    /// Returns the call that was to be recorded with its result, if there is one.
    pub fn on_death(&mut self) -> Option<Entry> {
        if let Self::InSyscall(entry) = std::mem::replace(self, Self::Dead) { Some(entry) } else { None }
    }
}

/// A sleep that is over restarts its call whatever signal is pending. One that is not has been interrupted.
fn after_sleep(sleep: &Sleep, mut own: Registers) -> Registers {
    own.set_result(if sleep.is_over() { ERESTARTNOINTR } else { ERESTARTSYS });
    own
}
