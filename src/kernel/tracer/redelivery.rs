//! Has a signal handler restart or fail a call as the tracer wants, where the kernel has decided that before the stop.
//!
//! To fail the call is to give it its result. To restart it whatever the handler's flags, the signal has to wait until
//! the kernel has forgotten the call. So the thread is sent to a misaligned address, and the signal takes the place of
//! that fault. It keeps its place among the pending signals, and no instruction runs meanwhile.

use super::Tracer;
use super::debug::send_to_thread;
use crate::host::ptrace::{StopKind, Stopped};
use crate::kernel::abi::plan::HELD_SIGNALS;
use crate::kernel::abi::{Errno, SigInfo};
use crate::kernel::arch::{DECIDES_RESTART_EARLY, ERESTARTNOINTR, Registers};
use crate::kernel::task::Task;

#[derive(Default)]
pub struct Redelivery {
    under_way: Option<Box<Postponed>>,
    /// The signal of the current stop has been postponed once.
    is_done: bool,
    /// The site and the first argument of the latest call that a handler has failed.
    failed: Option<([u64; 3], u64)>,
}

struct Postponed {
    info: SigInfo,
    registers: Registers,
    mask: u64,
    /// At most one of each signal that cannot be held back.
    withheld: Vec<SigInfo>,
    has_passed_stop: bool,
}

impl Tracer<'_> {
    /// Call at a signal's stop, with the registers whose result was corrected. Returns the stop unless it is put off.
    pub(super) fn enforce_restart(
        &mut self,
        task: &Task,
        stopped: Stopped,
        signal: i32,
        corrected: Option<Registers>,
    ) -> Option<Stopped> {
        let is_done = std::mem::take(&mut self.tracees.get_mut(&task.tid)?.redelivery.is_done);
        let is_needed = || DECIDES_RESTART_EARLY && !is_done && self.is_in_set(task.tid, "SigCgt", signal);
        let Some(mut registers) = corrected.filter(|_| is_needed()) else { return Some(stopped) };
        let redelivery = &mut self.tracees.get_mut(&task.tid)?.redelivery;
        if registers.result() != ERESTARTNOINTR {
            registers.set_result(-(Errno::EINTR as i64));
            redelivery.failed = Some((registers.call_site(), registers.args()[0]));
            _ = stopped.set_registers(&registers);
            return Some(stopped);
        }
        let (info, mask) = (stopped.signal_info().ok()?, stopped.signal_mask().ok()?);
        let registers = registers.rewound();
        stopped.set_signal_mask(HELD_SIGNALS).ok()?;
        stopped
            .set_registers(&registers.with_instruction_pointer(registers.instruction_pointer() | 1))
            .ok()?;
        redelivery.under_way =
            Some(Box::new(Postponed { info, registers, mask, withheld: Vec::new(), has_passed_stop: false }));
        stopped.resume();
        None
    }

    /// Call first at each stop. Returns it as the rest of the tracer is to see it, unless the thread has been resumed.
    pub(super) fn continue_redelivery(
        &mut self,
        stopped: Stopped,
        kind: StopKind,
    ) -> Option<(Stopped, StopKind)> {
        let tracee = self.tracees.get_mut(&stopped.tid).filter(|it| it.redelivery.under_way.is_some());
        let Some(tracee) = tracee else { return Some((stopped, kind)) };
        let mut postponed = tracee.redelivery.under_way.take()?;
        match kind {
            StopKind::Executed | StopKind::Exiting => return Some((stopped, kind)),
            StopKind::Signal(signal) => {
                let info = stopped.signal_info().ok()?;
                if signal == libc::SIGBUS && info.code > 0 {
                    postponed.restore(tracee.task.as_ref()?, &stopped).ok()?;
                    if postponed.has_passed_stop {
                        tracee.nudge(stopped.tid);
                    }
                    tracee.redelivery.is_done = true;
                    return Some((stopped, StopKind::Signal(postponed.info.signal)));
                }
                postponed.withheld.retain(|earlier| earlier.signal != signal);
                postponed.withheld.push(info);
            }
            _ => postponed.has_passed_stop = true,
        }
        tracee.redelivery.under_way = Some(postponed);
        stopped.resume();
        None
    }

    /// Whether the thread is back from the handler that has failed its call. That looks like a new failure, but the
    /// kernel's copy of the first argument is by then that of `rt_sigreturn`.
    pub(super) fn has_failed_already(&self, task: &Task, registers: &Registers) -> bool {
        let failed = self.tracees.get(&task.tid).and_then(|tracee| tracee.redelivery.failed);
        failed.is_some_and(|(site, first)| site == registers.call_site() && first != registers.args()[0])
    }
}

impl Postponed {
    fn restore(&mut self, task: &Task, stopped: &Stopped) -> Result<(), Errno> {
        self.withheld.drain(..).for_each(|info| send_to_thread(task, info));
        stopped.set_registers(&self.registers)?;
        stopped.set_signal_mask(self.mask)?;
        stopped.set_signal_info(&self.info)
    }
}
