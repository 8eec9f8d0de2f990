//! The thread that traces every guest thread: births, execs, signals and deaths.
//!
//! It alone reaps, so the id of any tracee that it knows is safe to use. It waits for no worker
//! for longer than a fixed moment, and leaves paths and argument lists to the work queue.

mod calls;
mod deferred;
mod errand;
mod exec;
mod jobs;
mod lifecycle;
mod signals;
mod sleep;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use self::calls::Verdict;
use self::deferred::{Deferred, PATIENCE};
use self::exec::Exec;
use self::jobs::Job;
use self::sleep::Sleepers;
use super::engine::{Engine, Request};
use super::launcher::Launcher;
use crate::host::files;
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::ptrace::{Entry, Event, StopKind, Stopped};
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::task::Task;
use crate::protocol::{JobId, ToFront};

pub struct Tracer {
    engine: Arc<Engine>,
    /// The guest's threads. The launchers are in `Tasks::launchers`.
    tracees: HashMap<Pid, Tracee>,
    /// New threads whose first stop came before their parent's report of them.
    unclaimed: HashMap<Pid, Stopped>,
    /// By the id that the thread had when it called exec.
    executing: HashMap<Pid, Exec>,
    sleepers: Sleepers,
    deferred: Option<Deferred>,
    /// Made when the first event is deferred.
    retry_alarm: Option<InterruptTimer>,
    jobs: HashMap<JobId, Job>,
    /// The device and inode of the loader.
    loader: (u64, u64),
    is_finishing: bool,
}

struct Tracee {
    task: Arc<Task>,
    /// A direct call whose result the account wants.
    watched_call: Option<Entry>,
    timed_wait: Option<signals::TimedWait>,
}

impl Tracer {
    pub fn new(engine: &Arc<Engine>, launcher: &Launcher) -> io::Result<Self> {
        let loader = files::stat(&launcher.loader)?;
        engine.kernel.tasks.launchers.lock().insert(launcher.pid);
        engine.kernel.tasks.placement.add_tracer(nix::unistd::gettid().as_raw());
        Ok(Self {
            engine: Arc::clone(engine),
            tracees: HashMap::new(),
            unclaimed: HashMap::new(),
            executing: HashMap::new(),
            sleepers: Sleepers::default(),
            deferred: None,
            retry_alarm: None,
            jobs: HashMap::new(),
            loader: (loader.dev, loader.ino),
            is_finishing: false,
        })
    }

    /// Returns once the front has asked for the end and every tracee is gone.
    pub fn run(mut self) -> io::Result<()> {
        loop {
            self.engine.kernel.tasks.placement.release_if_due();
            if self.engine.kernel.tracer_interrupt.is_armed() || self.sleepers.is_due() {
                self.serve_requests()?;
            }
            self.retry_deferred_if_due()?;
            match self.next_event() {
                Ok(death @ Event::Dead(_)) if self.engine.kernel.tracer_interrupt.is_armed() => {
                    // If a limit killed it, the reason is waiting.
                    self.serve_requests()?;
                    self.on_event(death, PATIENCE)?;
                }
                Ok(event) => self.on_event(event, PATIENCE)?,
                Err(Errno::ECHILD) if self.is_finishing && self.deferred.is_none() => {
                    return self.engine.front.send(&ToFront::Finished);
                }
                Err(Errno::ECHILD) => {
                    nix::unistd::pause();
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
                Request::Sleep(notification, sleep) => self.begin_sleep(notification, sleep)?,
                Request::Checked(task, stopped, verdict) => self.on_checked(&task, stopped, verdict),
                Request::Signal(job, signal) => self.signal_job(job, signal),
                Request::Kill(job, why) => self.kill_jobs(job, why),
                Request::Finish => self.finish(),
            }
        }
        self.sleepers.rouse();
        Ok(())
    }

    /// Defers the event if it has to wait for a pin for longer than `patience`.
    fn on_event(&mut self, event: Event, patience: Duration) -> io::Result<()> {
        match event {
            Event::Stopped(stopped, StopKind::Executed) => self.on_executed(stopped, patience),
            Event::Stopped(stopped, kind) => self.on_stop(stopped, kind),
            Event::Dead(dead) => self.on_death(dead, patience),
        }
    }

    fn on_stop(&mut self, stopped: Stopped, kind: StopKind) -> io::Result<()> {
        if kind == StopKind::SyscallExit && self.executing.contains_key(&stopped.tid) {
            return self.on_failed_exec(stopped);
        }
        let Some(task) = self.tracees.get(&stopped.tid).map(|tracee| Arc::clone(&tracee.task)) else {
            return self.on_other_stop(stopped, kind);
        };
        let Some(stopped) = self.sleepers.run_errand(stopped, kind) else { return Ok(()) };
        if self.sleepers.on_stop(&task, &stopped, kind) {
            stopped.resume();
            return Ok(());
        }
        match kind {
            StopKind::Seccomp => return self.on_call(&task, stopped),
            StopKind::SyscallExit => self.on_call_exit(&task, stopped),
            StopKind::Cloned => return self.on_cloned(&task, stopped),
            StopKind::Signal(signal) => self.on_signal(&task, stopped, signal),
            StopKind::GroupStop => stopped.listen(),
            StopKind::Paused | StopKind::Executed => stopped.resume(),
        }
        Ok(())
    }
}
