//! Receives trapped calls and answers them on the same thread, which keeps them on one processor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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
use crate::kernel::syscalls::{self, Call, Descriptors, Reply};
use crate::kernel::table::{self, Route, Row};
use crate::kernel::task::{Kept, Load, Phase, Task};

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
        match listener.receive() {
            Ok(notification) => Worker { engine, listener }.route(notification),
            Err(Errno::ENOENT) if listener.is_deserted() => return Ok(()),
            Err(Errno::ENOENT | Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
}

/// Picks out the commonest of the calls that can safely be made twice.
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

struct Worker<'a> {
    engine: &'a Arc<Engine>,
    listener: &'a Listener,
}

struct CallerDescriptors<'a>(&'a Listener, &'a Notification);

impl Descriptors for CallerDescriptors<'_> {
    fn install(&self, fd: BorrowedFd, at: Option<RawFd>, cloexec: bool) -> SysResult<RawFd> {
        Ok(self.0.install(self.1, fd, at, cloexec)?)
    }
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
            Some(notification) if tasks.launchers.lock().contains(&tid) => {
                self.listener.let_through(notification)
            }
            Some(notification) => self.listener.answer(notification, -(Errno::ESRCH as i64)),
            None => {}
        }
    }

    fn serve_task(&self, task: &Task, notification: Notification) {
        let mut state = task.state.lock();
        if !matches!(state.phase, Phase::Running) {
            let phase = std::mem::take(&mut state.phase);
            drop(state);
            return self.serve_loader(task, phase, notification);
        }
        (state.cloning, state.interrupted_at, state.blocking_call) = (None, None, None);
        let mut kept = state.kept.take();
        drop(state);
        if let Some(other) = kept.take_if(|kept| kept.call != (notification.number, notification.args)) {
            self.engine.account.abandoned(task, other.call);
        }
        self.serve_call(task, notification, kept);
    }

    fn serve_call(&self, task: &Task, notification: Notification, kept: Option<Kept>) {
        let Self { engine, listener } = self;
        let Notification { number, args, .. } = notification;
        let row = table::row(number);
        let (memory, descriptors) =
            (listener.memory(&notification), CallerDescriptors(listener, &notification));
        let call = Call::new(&engine.kernel, task, &memory, &descriptors, engine.account.wants_notes());
        if kept.is_none() {
            engine.account.entered(task, number, &args);
        }
        let outcome = row.map_or(Err(Errno::ENOSYS.into()), |row| self.run(&call, row, &args, kept));
        monitor::before_reply(engine);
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
            // In two steps, so that the caller's next call cannot be recorded before this one.
            Ok(Reply::Descriptor { fd, cloexec }) if engine.account.wants_every_call() => {
                let added = listener.install(&notification, fd.as_fd(), None, cloexec).map_err(Fail::from);
                drop(fd);
                record(Some(added.as_ref().map(|&fd| fd.into())));
                listener.answer(notification, added.map_or_else(|fail| -(fail.errno as i64), i64::from));
            }
            Ok(Reply::Descriptor { fd, cloexec }) => {
                engine.kernel.tasks.placement.try_hold(task.tid);
                let handing_over = engine.kernel.handing_over.read();
                let added =
                    listener.answer_with_descriptor(notification, fd.as_fd(), cloexec).map_err(Fail::from);
                drop((fd, handing_over));
                record(Some(added.as_ref().map(|&fd| fd.into())));
            }
            Ok(reply @ (Reply::LetThrough | Reply::LetBlock)) => {
                task.state.lock().blocking_call = matches!(reply, Reply::LetBlock).then_some((number, args));
                record(None);
                listener.let_through(notification);
            }
            Ok(Reply::Sleep(mut sleep)) => {
                let value = std::mem::replace(&mut sleep.keep, Box::new(()));
                task.state.lock().kept = Some(Kept { call: (number, args), value });
                engine.request(Request::Sleep(notification, sleep));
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

    fn run(&self, call: &Call, row: &Row, args: &[u64; 6], kept: Option<Kept>) -> SysResult<Reply> {
        match kept {
            Some(kept) => call.kept.set(Some(kept.value)),
            None => self.engine.refusal(call.task, row, args).map_or(Ok(()), Err)?,
        }
        match row.route {
            Route::Emulate => syscalls::handle(call, row.number, args),
            _ if row.probe => Err(row.errno().into()),
            _ => Err(Fail::denied(row.errno(), format!("{} is never allowed", row.name))),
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
    fn serve_loader(&self, task: &Task, phase: Phase, notification: Notification) {
        match (phase, notification.number, notification.args[0]) {
            (Phase::Loading(load), LOADER_CALL, GET_PLAN) => {
                if load.segments.len() as u64 > notification.args[3] {
                    task.state.lock().phase = Phase::Loading(load);
                    return self.listener.answer(notification, NO_ROOM as i64);
                }
                if load.plan.report_done != 0 {
                    task.state.lock().phase = Phase::Mapping;
                }
                self.engine.kernel.tasks.placement.try_hold(task.tid);
                match self.write_plan(&load, &notification) {
                    Ok(()) => {
                        _ = self.listener.answer_with_descriptor(notification, load.program.as_fd(), true)
                    }
                    Err(fail) => self.listener.answer(notification, -(fail.errno as i64)),
                }
            }
            (Phase::Mapping, LOADER_CALL, DONE) => self.listener.answer(notification, 0),
            // A call that a thread made just before another one's exec took over its id.
            (phase, ..) => {
                task.state.lock().phase = phase;
                self.listener.answer(notification, -(Errno::ENOSYS as i64));
            }
        }
    }
}
