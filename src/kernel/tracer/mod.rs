//! The thread that traces every guest thread through its clones, execs, signals and death.
//!
//! It alone reaps, so the id of any tracee that it knows is safe to use. It waits for no worker
//! for longer than a fixed moment, and leaves paths and argument lists to the work queue.
//!
//! Some events make it look at every tracee. So does the kernel, in each `waitid`.

mod calls;
mod deadlines;
mod debug;
mod epilogue;
mod exec;
mod ipc;
mod jobs;
mod lifecycle;
mod redelivery;
mod signals;
mod state;
mod stub;
#[cfg(test)]
mod tests;
mod transfers;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use self::deadlines::PIN_TIMEOUT;
use self::debug::Next;
use self::jobs::Job;
use self::state::{Action, State};
use crate::host::files;
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::proxy::{self, Plain};
use crate::host::ptrace::{self, Event, StopKind, Stopped};
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::arch::ERESTARTSYS;
use crate::kernel::supervisor::engine::{Engine, Request};
use crate::kernel::supervisor::launcher::Launcher;
use crate::kernel::supervisor::watchdog::Watchdog;
use crate::kernel::task::{Activity, Task};
use crate::protocol::{JobId, ToFront};

pub struct Tracer<'a> {
    engine: &'a Arc<Engine>,
    tracees: HashMap<Pid, Tracee>,
    jobs: HashMap<JobId, Job>,
    /// When to try again, while any death or exec waits for a pin.
    retry_at: Option<Instant>,
    /// The earliest of that and the sleepers' deadlines. The timer is made for the first one.
    next_deadline: Option<Instant>,
    timer: Option<InterruptTimer>,
    /// The device and inode of the loader.
    loader: (u64, u64),
    watchdog: Arc<Watchdog>,
    /// The ends of threads that their tracers in the guest have yet to wait for, oldest first.
    exits: Vec<debug::Exit>,
    /// A stop that was collected in place of an earlier one, and that `waitid` will not report again.
    overtaking: Vec<(Stopped, StopKind)>,
    is_finishing: bool,
}

#[derive(Default)]
struct Tracee {
    state: State,
    /// `None` for a launcher and for an unclaimed thread.
    task: Option<Arc<Task>>,
    timed_wait: Option<signals::TimedWait>,
    redelivery: redelivery::Redelivery,
    transfer: Option<transfers::Transferring>,
    /// Its latest stop.
    stop: Option<StopKind>,
    /// The thread that made it.
    parent: Pid,
    /// The flags of that clone, until they are back in its register, if the host kernel was given others.
    clone_flags: Option<u64>,
    debug: debug::Debugging,
}

impl<'a> Tracer<'a> {
    pub fn new(engine: &'a Arc<Engine>, launcher: &Launcher) -> io::Result<Self> {
        let loader = files::stat(&launcher.loader).map(|stat| (stat.dev, stat.ino))?;
        let (tracees, jobs, retry_at, next_deadline, timer, watchdog, exits, overtaking) = Default::default();
        let mut tracer = Self {
            engine,
            tracees,
            jobs,
            retry_at,
            next_deadline,
            timer,
            loader,
            watchdog,
            exits,
            overtaking,
            is_finishing: false,
        };
        tracer.add_launcher(launcher.pid);
        engine.kernel.tasks.placement.add_tracer(nix::unistd::gettid().as_raw());
        Ok(tracer)
    }

    /// Returns once the front has asked for the end and every tracee is gone.
    pub fn run(mut self) -> io::Result<()> {
        let kernel = &self.engine.kernel;
        loop {
            kernel.tasks.placement.release_if_due();
            self.serve_deadlines()?;
            while let Some((stopped, kind)) = self.overtaking.pop() {
                self.on_stop(stopped, kind)?;
            }
            // `waitid` would report an unreaped thread over and over, ahead of all others.
            let next = if self.retry_at.is_some() { ptrace::next_stop } else { ptrace::next_event };
            match kernel.tracer_interrupt.wait(next) {
                Ok(Event::Stopped(stopped, kind)) => self.on_stop(stopped, kind)?,
                Ok(Event::Dead(dead)) => self.on_death(dead, PIN_TIMEOUT)?,
                Err(Errno::ECHILD) if self.is_finishing && self.retry_at.is_none() => {
                    return self.engine.front.send(&ToFront::Finished);
                }
                Err(Errno::ECHILD) => {
                    kernel.tracer_interrupt.wait(nix::unistd::pause);
                    self.serve_requests()?;
                }
                Err(Errno::EINTR) => self.serve_requests()?,
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    fn serve_requests(&mut self) -> io::Result<()> {
        self.engine.kernel.tracer_interrupt.disarm();
        for request in self.engine.take_requests() {
            match request {
                Request::Restart(notification, restart) => {
                    self.watch_if_memory_is_open(notification.tid);
                    let tracee = self.tracees.get_mut(&notification.tid);
                    // The stop is pending before the call returns, so the guest never sees its result.
                    let tracee = tracee.inspect(|_| ptrace::interrupt(notification.tid));
                    let result = tracee.map_or(ERESTARTSYS, |tracee| tracee.state.on_restart(restart));
                    self.engine.listener.wait().answer(notification, result);
                }
                Request::Checked(task, stopped, verdict) => self.on_checked(&task, stopped, verdict),
                Request::Complete(task, stopped, kind, result) => {
                    self.after_epilogue(&task, stopped, kind, result)?;
                }
                Request::Copied(task, stopped, attempt) => self.after_copy(&task, stopped, attempt)?,
                Request::Signal(job, signal, to) => self.signal_job(job, signal, to),
                Request::Kill(job, why) => self.kill_jobs(job, why),
                Request::Finish => self.finish(),
            }
        }
        self.wake_sleepers()
    }

    fn on_stop(&mut self, stopped: Stopped, kind: StopKind) -> io::Result<()> {
        let is_watchdogs = || stopped.signal_info().is_ok_and(|info| Watchdog::has_sent(&info));
        let kind =
            if kind == StopKind::Signal(libc::SIGSTOP) && is_watchdogs() { StopKind::Paused } else { kind };
        let Some((stopped, kind)) = self.continue_redelivery(stopped, kind) else { return Ok(()) };
        match self.before_stop(stopped, kind)? {
            Some((stopped, kind)) => self.advance_past_stub(stopped, kind),
            None => Ok(()),
        }
    }

    /// Takes the tracee's state past a stop, and does what follows.
    fn advance(&mut self, stopped: Stopped, kind: StopKind) -> io::Result<()> {
        let tracee = self.tracees.entry(stopped.tid).or_default();
        tracee.stop = Some(kind);
        if let Some(flags) = tracee.clone_flags.take() {
            lifecycle::restore_clone_flags(&stopped, flags);
        }
        if kind == StopKind::Seccomp {
            tracee.state.confirm_call(|| stopped.entry().ok());
        }
        let (registers, action) = tracee.state.on_stop(kind, || stopped.registers().ok());
        let task = tracee.task.clone();
        let is_awake = matches!(tracee.state, State::Running);
        if let (Some(mut registers), Some(task)) = (registers, &task) {
            if is_awake && kind != StopKind::Exiting {
                self.end_ipc_wait(task, &mut registers);
            }
            if let (ERESTARTSYS, Activity::Restarting(block)) =
                (registers.result(), &mut *task.activity.lock())
            {
                block.interrupted_at = Some(registers.call_site());
            }
            _ = stopped.set_registers(&registers);
        }
        match (action, task) {
            (Action::Resume, _) => self.resume(stopped, Next::Run),
            (Action::ResumeUntilSyscallStop, _) => self.resume_until_exit(stopped),
            (Action::InterruptAgain, _) => {
                ptrace::interrupt(stopped.tid);
                stopped.resume();
            }
            (Action::ReportExit, _) => self.on_exiting(stopped),
            (Action::StayInGroupStop, _) => self.resume(stopped, Next::GroupStop),
            (Action::AwaitClaim, _) => {
                self.keep_stopped(&stopped);
                self.kill_abandoned();
            }
            (Action::ClaimChild, parent) => self.on_cloned(parent.as_deref(), stopped)?,
            (Action::CheckImage, _) => self.on_executed(stopped)?,
            (Action::FailExec, task) => self.on_failed_exec(stopped, task.is_none())?,
            (Action::CheckCall, None) => self.on_launcher_call(stopped),
            (Action::CheckCall, Some(task)) => self.on_call(task, stopped)?,
            (Action::RecordResult(entry), Some(task)) => self.on_call_exit(&task, stopped, &entry),
            (Action::RunEpilogue, task) => self.queue_epilogue(task.ok_or(Errno::EPROTO)?, stopped, kind)?,
            (Action::DeliverSignal(signal), Some(task)) => self.on_signal(&task, stopped, signal),
            (Action::RecordResult(_) | Action::DeliverSignal(_), None) => return Err(Errno::EPROTO.into()),
        }
        Ok(())
    }

    /// Keeps `waitid` from reporting a stop again. Returns false if the thread has been killed meanwhile, and
    /// is in another stop, or if an exec has taken over its id. That stop is then the next to be served.
    fn keep_stopped(&mut self, stopped: &Stopped) -> bool {
        let own = self.tracees.get(&stopped.tid).and_then(|tracee| tracee.stop);
        match stopped.acknowledge() {
            Some(Event::Stopped(successor, kind @ (StopKind::Executed | StopKind::Exiting)))
                if own != Some(kind) =>
            {
                self.overtaking.push((successor, kind));
                false
            }
            _ => true,
        }
    }

    /// For a thread that was left stopped. It may have been killed meanwhile, and its id may be another's by now.
    fn tracee_of(&self, task: &Arc<Task>) -> Option<&Tracee> {
        self.tracees
            .get(&task.tid)
            .filter(|it| it.task.as_ref().is_some_and(|known| Arc::ptr_eq(known, task)))
    }

    fn set_state(&mut self, tid: Pid, state: State) {
        self.tracees.entry(tid).or_default().state = state;
    }

    fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.tracees.values().filter_map(|tracee| tracee.task.as_ref())
    }
}

fn send_signal(pid: Pid, signal: i32) {
    _ = proxy::plain(Plain::Kill, [pid, signal, 0]);
}

fn kill(pid: Pid) {
    send_signal(pid, libc::SIGKILL);
}
