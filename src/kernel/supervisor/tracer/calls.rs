//! The calls that the filter sends to the tracer: execs, foreign ABIs, and direct calls that the
//! policy or the account wants to see.

use std::sync::Arc;

use super::Tracer;
use crate::host::ptrace::{Entry, Stopped};
use crate::kernel::abi::{Errno, Fail};
use crate::kernel::supervisor::account::Finished;
use crate::kernel::syscalls::Notes;
use crate::kernel::table::{self, Route};
use crate::kernel::task::{Phase, Task};
use crate::protocol::Stop;

impl Tracer {
    pub(super) fn on_call(&mut self, task: &Arc<Task>, stopped: Stopped) {
        let Ok(entry) = stopped.entry() else { return };
        let Some(row) = table::row(entry.number).filter(|_| entry.is_native) else {
            self.engine.account.foreign_call(task, entry.number);
            let why =
                Stop::Policy("the guest made a 32-bit or x32 syscall, which is never allowed".to_owned());
            return self.kill_jobs(Some(task.process.job), Some(why));
        };
        if !matches!(task.state.lock().phase, Phase::Running) {
            return stopped.resume();
        }
        self.engine.account.entered(task, entry.number, &entry.args);
        if let Some(fail) = self.engine.refusal(task, row, &entry.args) {
            return self.refuse(task, stopped, &entry, &fail, Notes::default());
        }
        match (row.route_for(&entry.args), self.tracees.get_mut(&task.tid)) {
            (Route::Trace, _) => self.begin_exec(task, stopped, &entry),
            (Route::Direct, Some(tracee)) if self.engine.account.wants_every_call() => {
                tracee.watched_call = Some(entry);
                stopped.resume_until_exit();
            }
            (Route::Direct, _) => stopped.resume(),
            // Only a filter from outside the sandbox could have sent it here.
            _ => self.refuse(task, stopped, &entry, &Errno::ENOSYS.into(), Notes::default()),
        }
    }

    pub(super) fn on_call_exit(&mut self, task: &Task, stopped: Stopped) {
        let entry = self.tracees.get_mut(&task.tid).and_then(|tracee| tracee.watched_call.take());
        if let (Some(entry), Ok(registers)) = (entry, stopped.registers()) {
            self.record(task, &entry, Some(Ok(registers.result())), Notes::default());
        }
        stopped.resume();
    }

    pub(super) fn refuse(&mut self, task: &Task, stopped: Stopped, entry: &Entry, fail: &Fail, notes: Notes) {
        self.record(task, entry, Some(Err(fail)), notes);
        match table::row(entry.number).and_then(|row| self.engine.fatal_denial(row, fail)) {
            Some(why) => self.kill_jobs(Some(task.process.job), Some(why)),
            None => stopped.skip(-(fail.errno as i64)),
        }
    }

    /// A direct call's result is as the kernel gave it: a negated errno on failure.
    pub(super) fn record(
        &self,
        task: &Task,
        entry: &Entry,
        result: Option<Result<i64, &Fail>>,
        notes: Notes,
    ) {
        let (number, args) = (entry.number, &entry.args);
        self.engine.account.call(Finished { task, number, row: table::row(number), args, result, notes });
    }
}
