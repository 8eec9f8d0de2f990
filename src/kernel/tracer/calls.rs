//! The calls that the filter sends to the tracer: execs, transfers, ptrace, foreign ABIs, and direct calls that the
//! policy or the account wants to see.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Next, State, Tracee, Tracer, exec};
use crate::host::inspection::Area;
use crate::host::ptrace::{Entry, Stopped};
use crate::kernel::abi::plan::RETURN;
use crate::kernel::abi::{Errno, Fail};
use crate::kernel::supervisor::account::Finished;
use crate::kernel::supervisor::engine::{Engine, Request, Verdict};
use crate::kernel::supervisor::transfer::Transfer;
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::syscalls::Notes;
use crate::kernel::table::{self, Route, Row};
use crate::kernel::task::{Activity, Task};
use crate::protocol::Stop;

/// The direct calls that the loader makes before a program starts. They are not the guest's, so no rule judges them.
const LOADERS_CALLS: [i64; 5] =
    [libc::SYS_mmap, libc::SYS_munmap, libc::SYS_mprotect, libc::SYS_close, libc::SYS_prctl];

impl Tracer<'_> {
    pub(super) fn on_call(&mut self, task: Arc<Task>, stopped: Stopped) -> io::Result<()> {
        let Ok(entry) = stopped.entry() else { return Ok(()) };
        let Some(row) = table::row(entry.number).filter(|_| entry.is_native) else {
            self.engine.account.foreign_call(&task, entry.number);
            let why =
                Stop::Policy("the guest made a 32-bit or x32 syscall, which is never allowed".to_owned());
            self.kill_jobs(Some(task.process.job), Some(why));
            return Ok(());
        };
        if let Some(ongoing) = self.take_transfer(&task).filter(|it| it.transfer.entry == entry) {
            return self.on_repeat(task, stopped, ongoing.transfer);
        }
        if (entry.number as i64, entry.args[0]) == (libc::SYS_ptrace, RETURN) && return_from_loader(&stopped)
        {
            self.set_state(task.tid, State::Running);
            self.resume(stopped, Next::Run);
            return Ok(());
        }
        let is_loaders =
            LOADERS_CALLS.contains(&(entry.number as i64)) && row.route_for(&entry.args) == Route::Direct;
        if is_loaders && matches!(*task.activity.lock(), Activity::Loading(_) | Activity::Mapping) {
            self.set_state(task.tid, State::Running);
            self.resume(stopped, Next::Run);
        } else if row.is_exec() || self.engine.has_path_faults {
            return self.check_later(task, stopped, move |engine, task| check(engine, task, row, entry));
        } else {
            self.on_checked(&task, stopped, check(self.engine, &task, row, entry));
        }
        Ok(())
    }

    /// Leaves the thread stopped while the work queue walks its paths and reads its memory.
    pub(super) fn check_later(
        &mut self,
        task: Arc<Task>,
        stopped: Stopped,
        check: impl FnOnce(&Engine, &Task) -> Verdict + Send + 'static,
    ) -> io::Result<()> {
        if !self.keep_stopped(&stopped) {
            return Ok(());
        }
        let placement = &self.engine.kernel.tasks.placement;
        placement.note_call(task.tid);
        placement.try_hold(task.tid);
        queue_work(self.engine, move |engine| {
            let tasks = &engine.kernel.tasks;
            let Some(verdict) = tasks.with_same(&task, || check(engine, &task)) else { return };
            if matches!(verdict, Verdict::Exec(..)) {
                task.process.withdraw_memory();
            }
            if matches!(verdict, Verdict::Exec(..)) && !task.is_leader() {
                // The kernel frees this thread's id and reports no death for it.
                tasks.placement.release();
                while !tasks.retire(&task, Duration::from_secs(1)) {}
            }
            engine.request(Request::Checked(task, stopped, verdict));
        })
    }

    pub(super) fn on_checked(&mut self, task: &Arc<Task>, stopped: Stopped, verdict: Verdict) {
        let is_waiting = matches!(self.tracee_of(task), Some(Tracee { state: State::Checking, .. }));
        match verdict {
            Verdict::KillJob(why) => self.kill_jobs(Some(task.process.job), Some(why)),
            _ if !is_waiting => {}
            Verdict::Transfer(transfer) => self.begin_attempt(task, stopped, transfer),
            Verdict::Run(entry) if self.engine.account.wants_every_call() => {
                self.set_state(task.tid, State::InSyscall(entry));
                self.resume_until_exit(stopped);
            }
            Verdict::Run(_) => {
                self.set_state(task.tid, State::Running);
                self.resume(stopped, Next::Run);
            }
            Verdict::Ptrace(entry) => self.on_ptrace(task, stopped, &entry),
            Verdict::Return(result) => self.skip_call(stopped, result),
            Verdict::Exec(entry, load) => self.begin_exec(task, stopped, &entry, load),
        }
    }

    /// Resumes a thread from its seccomp stop, with a result in place of the call.
    pub(super) fn skip_call(&mut self, stopped: Stopped, result: i64) {
        self.set_state(stopped.tid, State::Running);
        if stopped.cancel_call(result).is_ok() {
            self.resume(stopped, Next::Run);
        }
    }

    pub(super) fn on_call_exit(&mut self, task: &Task, stopped: Stopped, entry: &Entry) {
        if let Some(ongoing) = self.take_transfer(task) {
            return self.end_attempt(task, stopped, ongoing);
        }
        if let Ok(registers) = stopped.registers() {
            record(self.engine, task, entry, Some(Ok(registers.result())), Notes::default());
        }
        self.resume(stopped, Next::Run);
    }
}

/// The thread could have jumped to the same place by itself, so this is no call for the policy or the account.
fn return_from_loader(stopped: &Stopped) -> bool {
    let peek = |address| stopped.peek(Area::Memory, address).ok();
    let own = stopped.registers().ok().and_then(|registers| registers.returning_from_loader(peek));
    own.is_some_and(|own| stopped.set_registers(&own).is_ok())
}

/// Precondition: the thread is pinned, or this is the tracer.
fn check(engine: &Engine, task: &Task, row: &Row, entry: Entry) -> Verdict {
    engine.account.entered(task, entry.number, &entry.args);
    let (outcome, notes) = match (engine.refusal(task, row, &entry.args), row.route_for(&entry.args)) {
        (Some(fail), _) => (Err(fail), Notes::default()),
        (None, Route::Trace) if row.is_exec() => exec::prepare(engine, task, &entry),
        (None, Route::Trace) if entry.number == libc::SYS_ptrace as u64 => return Verdict::Ptrace(entry),
        (None, Route::Direct | Route::Trace) => {
            return Transfer::begin(entry).map_or(Verdict::Run(entry), Verdict::Transfer);
        }
        // Only a filter from outside the sandbox could have sent it here.
        (None, _) => (Err(Errno::ENOSYS.into()), Notes::default()),
    };
    record(engine, task, &entry, Some(outcome.as_ref().map(|_| 0)), notes);
    match outcome {
        Ok(load) => Verdict::Exec(entry, Arc::new(load)),
        Err(fail) => {
            engine.fatal_denial(row, &fail).map_or(Verdict::Return(-(fail.errno as i64)), Verdict::KillJob)
        }
    }
}

/// A direct call's result is as the kernel gave it: a negated errno on failure.
pub fn record(engine: &Engine, task: &Task, entry: &Entry, result: Option<Result<i64, &Fail>>, notes: Notes) {
    let (number, args) = (entry.number, &entry.args);
    engine.account.call(Finished { task, number, row: table::row(number), args, result, notes });
}
