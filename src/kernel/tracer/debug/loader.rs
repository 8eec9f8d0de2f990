//! Takes a traced thread through the loader's code, unseen and with its signals held back.

use std::sync::atomic::Ordering::SeqCst;

use libc::{SIGSTOP, SIGTRAP};

use super::link::{Call, Mode, Next};
use super::{Tracer, own_signal, send_to_thread};
use crate::host::memory::Memory;
use crate::host::ptrace::{StopKind, Stopped};
use crate::kernel::abi::SigInfo;
use crate::kernel::abi::plan::HELD_SIGNALS;
use crate::kernel::arch::{Registers, step_over_call};
use crate::kernel::supervisor::loader::{Place, place};
use crate::kernel::task::Task;

pub struct Passage {
    /// `None` while the thread holds its signals back itself, as it does to install the stub.
    own_mask: Option<u64>,
    /// It maps a program, and runs from call to call. The rest is short, and is done in single steps.
    is_mapping: bool,
    /// At most one of each signal that is never blocked.
    withheld: Vec<SigInfo>,
}

impl Tracer<'_> {
    /// Returns the stop, unless it is in the loader. Then the thread has been resumed.
    pub(super) fn pass_loader(
        &mut self,
        task: &Task,
        stopped: Stopped,
        kind: StopKind,
        next: Next,
    ) -> Option<(Stopped, Next)> {
        let debug = &mut self.tracees.get_mut(&task.tid)?.debug;
        if debug.link.is_none() && debug.in_loader.is_none() {
            return Some((stopped, next));
        }
        let registers = stopped.registers().ok()?;
        let is_loading = task.is_loading.load(SeqCst);
        let place = place(&task.process, &registers);
        let is_inside = is_loading || matches!(place, Some(Place::FirstPage | Place::BetweenCalls));
        let passage = match &mut debug.in_loader {
            Some(passage) => passage,
            None if is_loading
                || is_inside && task.process.mapped_loader_path(&Memory(task.tid)).is_some() =>
            {
                let is_mapping = kind == StopKind::Executed;
                debug.in_loader.insert(Box::new(Passage { own_mask: None, is_mapping, withheld: Vec::new() }))
            }
            None => return Some((stopped, next)),
        };
        if passage.own_mask.is_none() {
            passage.own_mask = Some(stopped.signal_mask().ok()?).filter(|&mask| mask != HELD_SIGNALS);
            stopped.set_signal_mask(HELD_SIGNALS).ok()?;
        }
        let mut signal = next.signal();
        // The kernel queues any other signal again, since it is blocked by now.
        if signal != 0 && HELD_SIGNALS >> (signal - 1) & 1 == 0 {
            let (info, step) = (stopped.signal_info().ok()?, step_over_call(&registers));
            let is_step = (info.signal, info.code, info.pid) == (step.signal, step.code, step.pid);
            match signal {
                _ if info.code <= 0 && !is_step || signal == SIGSTOP => {
                    passage.withheld.retain(|earlier| earlier.signal != signal);
                    passage.withheld.push(info);
                }
                SIGTRAP if is_inside => {}
                SIGTRAP => {
                    let stop = passage.withheld.extract_if(.., |info| info.signal == SIGSTOP).next();
                    self.leave_loader(task, &stopped, registers, true);
                    let next = stop.map_or(Next::Run, |info| self.stop_after_all(&stopped, &info));
                    return Some((stopped, next));
                }
                _ => {
                    self.leave_loader(task, &stopped, registers, false);
                    stopped.watch_calls(signal);
                    return None;
                }
            }
            signal = 0;
        }
        // The loader names the thread last.
        passage.is_mapping &= registers.call_number() != Some(libc::SYS_prctl as u64);
        if passage.is_mapping || place == Some(Place::BetweenCalls) {
            stopped.watch_calls(signal)
        } else {
            stopped.step(signal)
        }
        None
    }

    /// Puts a `SIGSTOP` in place of the last step's trap. To send it again would discard a `SIGCONT` that has followed.
    fn stop_after_all(&self, stopped: &Stopped, info: &SigInfo) -> Next {
        let is_continued =
            ["SigPnd", "ShdPnd"].iter().any(|set| self.is_in_set(stopped.tid, set, libc::SIGCONT));
        if !is_continued && stopped.set_signal_info(info).is_ok() { Next::Signal(SIGSTOP) } else { Next::Run }
    }

    fn leave_loader(&mut self, task: &Task, stopped: &Stopped, registers: Registers, has_finished: bool) {
        let Some(tracee) = self.tracees.get_mut(&task.tid) else { return };
        let Some(passage) = tracee.debug.in_loader.take() else { return };
        let mut registers = registers.without_stepping();
        _ = stopped.set_signal_mask(passage.own_mask.unwrap_or(HELD_SIGNALS));
        passage.withheld.into_iter().for_each(|info| send_to_thread(task, info));
        // It may have run on through a group stop.
        tracee.nudge(task.tid);
        if let Some(link) = &mut tracee.debug.link {
            match link.executed_as.take() {
                _ if !has_finished => link.call = None,
                Some(former) => {
                    registers = registers.after_exec();
                    let (number, next) = (libc::SYS_execve as u64, registers.instruction_pointer());
                    link.call = Some(Call { number, next, ..Call::default() });
                    link.event = link.wanted(libc::PTRACE_EVENT_EXEC, former as u64);
                    if link.event.is_none() && !link.is_seized {
                        send_to_thread(task, own_signal(task, SIGTRAP, libc::SI_USER));
                    }
                }
                // A single step into the loader ends here.
                None if link.mode == Mode::Step => _ = link.call.get_or_insert_default(),
                None => {}
            }
        }
        _ = stopped.set_registers(&registers);
    }
}
