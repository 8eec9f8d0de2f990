//! Receives trapped calls and answers them on the same thread, which keeps them on one processor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use nix::unistd::gettid;
use zerocopy::IntoBytes;

use super::account::Finished;
use super::engine::{Engine, Request};
use super::monitor;
use crate::host::memory::Memory;
use crate::host::notify::{Listener, Notification};
use crate::kernel::abi::plan::{DONE, GET_PLAN, LOADER_CALL, NO_ROOM};
use crate::kernel::abi::{Cause, Errno, Fail, GuestMemory, SysResult};
use crate::kernel::arch::LEGACY_STAT_CALLS;
use crate::kernel::placement::workers_for;
use crate::kernel::syscalls::{self, Call, Reply};
use crate::kernel::table::{self, Route};
use crate::kernel::task::{Activity, Continuation, Load, Restart, RestartBlock, Task};

/// More would only wait for the same locks.
const MAX_WORKERS: usize = 32;

/// Starts workers until there are `wanted`.
pub fn spawn_workers(engine: &Arc<Engine>, wanted: usize) -> io::Result<()> {
    let one_more = |count| (count < wanted.min(MAX_WORKERS)).then_some(count + 1);
    while engine.workers.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
        engine.spawn("worker", serve).inspect_err(|_| _ = engine.workers.fetch_sub(1, Relaxed))?;
    }
    Ok(())
}

fn serve(engine: &Arc<Engine>) -> io::Result<()> {
    let (placement, own_id) = (&engine.kernel.tasks.placement, gettid().as_raw());
    placement.add_worker(own_id);
    let listener = engine.listener.wait();
    loop {
        placement.wait_if_spare(own_id);
        match placement.receivers.take_turn(|| listener.receive()) {
            Ok(notification) => Worker { engine, listener }.route(notification),
            Err(Errno::ENOENT) if listener.is_deserted() => return Ok(()),
            Err(Errno::ENOENT | Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
}

/// Whether the call can safely be made twice. It knows only the commonest cases.
fn changed_nothing(number: u64, outcome: &SysResult<Reply>) -> bool {
    let is_among = |calls: &[i64]| calls.contains(&(number as i64));
    match outcome {
        Ok(_) => {
            is_among(&[libc::SYS_fstat, libc::SYS_newfstatat, libc::SYS_statx]) || is_among(LEGACY_STAT_CALLS)
        }
        Err(fail) => {
            fail.errno == Errno::ENOENT && matches!(fail.cause, Cause::Ordinary | Cause::OutsideView)
        }
    }
}

/// Applies the policy to a call, and runs its handler. The answer may be given as soon as it has been recorded.
pub fn judge_and_handle(
    engine: &Engine,
    call: &Call,
    number: u64,
    args: &[u64; 6],
    continuation: Option<Continuation>,
) -> SysResult<Reply> {
    let row = table::row(number);
    // A restarted call has been counted and judged already.
    let refusal = continuation.is_none().then(|| {
        engine.account.entered(call.task, number, args);
        engine.refusal(call.task, row?, args)
    });
    call.continuation.set(continuation.unwrap_or_default());
    let outcome = match (refusal.flatten(), row) {
        (Some(fail), _) => Err(fail),
        (None, None) => Err(Errno::ENOSYS.into()),
        (None, Some(row)) if row.route == Route::Emulate => syscalls::handle(call, number, args),
        (None, Some(row)) if row.probe => Err(Fail::unimplemented_if(row.unimplemented, row.errno())),
        (None, Some(row)) => Err(Fail::denied(row.errno(), format!("{} is never allowed", row.name))),
    };
    monitor::before_reply(engine);
    outcome
}

struct Worker<'a> {
    engine: &'a Arc<Engine>,
    listener: &'a Listener,
}

impl Worker<'_> {
    fn route(&self, notification: Notification) {
        let (tasks, tid) = (&self.engine.kernel.tasks, notification.tid);
        if tasks.placement.note_call(tid) {
            _ = spawn_workers(self.engine, workers_for(tasks.count()));
        }
        let mut unanswered = Some(notification);
        tasks.with(tid, |task| unanswered.take().map(|notification| self.serve_task(task, notification)));
        match unanswered {
            Some(notification) if self.engine.launchers.lock().contains(&tid) => {
                self.listener.let_through(notification)
            }
            Some(notification) => self.listener.answer(notification, -(Errno::ESRCH as i64)),
            None => {}
        }
    }

    fn serve_task(&self, task: &Task, notification: Notification) {
        let continuation = match task.set_activity(Activity::Running) {
            loader @ (Activity::Loading(_) | Activity::Mapping) => {
                return self.serve_loader(task, loader, notification);
            }
            Activity::Restarting(block) if block.call == (notification.number, notification.args) => {
                Some(block.continuation)
            }
            Activity::Restarting(block) => {
                self.engine.account.abandoned(task, block.call);
                None
            }
            _ => None,
        };
        if continuation.is_some() {
            self.serve_call(task, notification, continuation);
        } else if let Some(notification) = self.serve_stub(task, notification) {
            self.serve_call(task, notification, None);
        }
    }

    /// Returns the call, unless it is the stub's own, or has to wait for the stub to be installed.
    fn serve_stub(&self, task: &Task, notification: Notification) -> Option<Notification> {
        let (Some(stubs), Some(row)) = (&self.engine.stubs, table::row(notification.number)) else {
            return Some(notification);
        };
        match stubs.on_trap(self.engine, task, row, &notification) {
            Some(jump) => self.engine.request(Request::Restart(notification, Restart::AfterJump(jump))),
            None => return stubs.serve_own_call(self.engine, task, notification),
        }
        None
    }

    fn serve_call(&self, task: &Task, notification: Notification, continuation: Option<Continuation>) {
        let Self { engine, listener } = self;
        let Notification { number, args, .. } = notification;
        let row = table::row(number);
        let memory = listener.memory(&notification);
        let install_fd = |fd: BorrowedFd, at, cloexec| listener.install(&notification, fd, at, cloexec);
        let mut call = Call::new(&engine.kernel, task, &memory, &install_fd, engine.account.wants_notes());
        call.is_result_recorded = engine.account.wants_every_call();
        let outcome = judge_and_handle(engine, &call, number, &args, continuation);
        if changed_nothing(number, &outcome) {
            notification.allow_repeat();
        }
        let notes = call.take_notes();
        let record = |result: Option<Result<i64, &Fail>>| {
            engine.account.call(Finished { task, number, row, args: &args, result, notes });
        };
        match outcome {
            Ok(Reply::Value(value)) => {
                record(Some(Ok(value)));
                listener.answer(notification, value);
            }
            // Not with a log, where the caller's next call could then come before this one.
            Ok(Reply::Descriptor { fd, cloexec }) if !engine.account.wants_notes() => {
                engine.kernel.tasks.placement.try_hold(task.tid);
                let handing_over = engine.kernel.handing_over.read();
                let added =
                    listener.answer_with_descriptor(notification, fd.as_fd(), cloexec).map_err(Fail::from);
                drop((fd, handing_over));
                record(Some(added.as_ref().map(|&fd| fd.into())));
            }
            Ok(Reply::Descriptor { fd, cloexec } | Reply::OnlyCopy { fd, cloexec }) => {
                engine.kernel.tasks.placement.try_hold(task.tid);
                let added = listener.install(&notification, fd.as_fd(), None, cloexec).map_err(Fail::from);
                drop(fd);
                record(Some(added.as_ref().map(|&fd| fd.into())));
                listener.answer(notification, added.map_or_else(|fail| -(fail.errno as i64), i64::from));
            }
            Ok(reply @ (Reply::LetThrough | Reply::LetBlock)) => {
                if matches!(reply, Reply::LetBlock) {
                    task.set_activity(Activity::Blocking(number, args));
                }
                record(None);
                listener.let_through(notification);
            }
            Ok(Reply::Restart(restart, continuation)) => {
                let block = RestartBlock { call: (number, args), continuation, interrupted_at: None };
                task.set_activity(Activity::Restarting(block));
                engine.request(Request::Restart(notification, restart));
            }
            Ok(Reply::Jump(jump)) => {
                record(None);
                engine.request(Request::Restart(notification, Restart::AfterJump(jump)));
            }
            Err(fail) => {
                record(Some(Err(&fail)));
                match row.and_then(|row| engine.fatal_denial(row, &fail)) {
                    Some(stop) => engine.request(Request::Kill(Some(task.process.job), Some(stop))),
                    None => listener.answer(notification, -(fail.errno as i64)),
                }
            }
        }
    }

    fn write_plan(&self, load: &Load, notification: &Notification) -> SysResult<()> {
        let (mut plan, memory) = (load.plan.clone(), Memory(notification.tid));
        if let Some(fd) = &load.interpreter {
            plan.interpreter_fd = self.listener.install(notification, fd.as_fd(), None, true)? as u64;
        }
        memory.write(notification.args[1], plan.as_bytes())?;
        memory.write(notification.args[2], load.segments.as_bytes())
    }

    /// Until the loader is done, the process holds no code of the guest's. If anything here fails,
    /// the loader ends its process.
    fn serve_loader(&self, task: &Task, activity: Activity, notification: Notification) {
        match (activity, notification.number, notification.args[0]) {
            (Activity::Loading(load), LOADER_CALL, GET_PLAN) => {
                if load.segments.len() as u64 > notification.args[3] {
                    task.set_activity(Activity::Loading(load));
                    return self.listener.answer(notification, NO_ROOM as i64);
                }
                if load.plan.report_done != 0 {
                    task.set_activity(Activity::Mapping);
                }
                self.engine.kernel.tasks.placement.try_hold(task.tid);
                match self.write_plan(&load, &notification) {
                    Ok(()) => {
                        task.is_loading.store(load.plan.report_done != 0, SeqCst);
                        _ = self.listener.answer_with_descriptor(notification, load.program.as_fd(), true)
                    }
                    Err(fail) => self.listener.answer(notification, -(fail.errno as i64)),
                }
            }
            (Activity::Mapping, LOADER_CALL, DONE) => {
                task.is_loading.store(false, SeqCst);
                self.listener.answer(notification, 0);
            }
            // A call that a thread made just before another one's exec took over its id.
            (activity, ..) => {
                task.set_activity(activity);
                self.listener.answer(notification, -(Errno::ENOSYS as i64));
            }
        }
    }
}
