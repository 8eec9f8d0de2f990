//! Takes a thread through the attempts of a [`Transfer`]. After each but the last, it makes its own call again.

use std::io;
use std::sync::Arc;

use super::calls::record;
use super::{Next, State, Tracer};
use crate::host::ptrace::Stopped;
use crate::kernel::abi::Errno;
use crate::kernel::supervisor::engine::{Engine, Verdict};
use crate::kernel::supervisor::transfer::Transfer;
use crate::kernel::supervisor::watchdog::Watch;
use crate::kernel::syscalls::Notes;
use crate::kernel::task::Task;

pub struct Transferring {
    pub transfer: Box<Transfer>,
    /// Present during each attempt.
    watch: Option<Watch>,
}

impl Tracer<'_> {
    /// Resumes the thread from its seccomp stop.
    pub(super) fn begin_attempt(&mut self, task: &Task, stopped: Stopped, transfer: Box<Transfer>) {
        let Ok(watch) = self.watchdog.watch(task) else {
            record_result(self.engine, task, &transfer, -(Errno::ENOMEM as i64));
            return self.skip_call(stopped, -(Errno::ENOMEM as i64));
        };
        if let Some(registers) = transfer.next_attempt() {
            _ = stopped.set_registers(&registers);
        }
        stopped.resume_until_exit();
        self.set_state(task.tid, State::InSyscall(transfer.entry));
        self.keep_transfer(task, Transferring { transfer, watch: Some(watch) });
    }

    pub(super) fn end_attempt(&mut self, task: &Task, stopped: Stopped, ongoing: Transferring) {
        let Transferring { mut transfer, watch } = ongoing;
        let was_interrupted = watch.is_some_and(Watch::end);
        let Ok(after) = stopped.registers() else { return };
        if let Some(repeated) = transfer.end_attempt(after, was_interrupted) {
            _ = stopped.set_registers(&repeated);
            self.keep_transfer(task, Transferring { transfer, watch: None });
        } else if let Some(ending) = transfer.ending() {
            record_result(self.engine, task, &transfer, ending.result());
            if ending != after {
                _ = stopped.set_registers(&ending);
            }
        }
        self.resume(stopped, Next::Run);
    }

    /// The thread has made its call again.
    pub(super) fn on_repeat(
        &mut self,
        task: Arc<Task>,
        stopped: Stopped,
        transfer: Box<Transfer>,
    ) -> io::Result<()> {
        self.check_later(task, stopped, move |engine, task| {
            let Some(result) = transfer.due_result(&engine.kernel, task.tid) else {
                return Verdict::Transfer(transfer);
            };
            record_result(engine, task, &transfer, result);
            Verdict::Return(result)
        })
    }

    /// Ends the transfer, if a signal has come between two attempts.
    pub(super) fn interrupt_transfer(&mut self, task: &Task, stopped: &Stopped) {
        let Some(Transferring { transfer, .. }) = self.take_transfer(task) else { return };
        let Some(ending) = transfer.ending() else { return };
        record_result(self.engine, task, &transfer, ending.result());
        _ = stopped.set_registers(&ending);
    }

    pub(super) fn take_transfer(&mut self, task: &Task) -> Option<Transferring> {
        self.tracees.get_mut(&task.tid)?.transfer.take()
    }

    fn keep_transfer(&mut self, task: &Task, ongoing: Transferring) {
        self.tracees.entry(task.tid).or_default().transfer = Some(ongoing);
    }
}

fn record_result(engine: &Engine, task: &Task, transfer: &Transfer, result: i64) {
    if engine.account.wants_every_call() {
        record(engine, task, &transfer.entry, Some(Ok(result)), Notes::default());
    }
}
