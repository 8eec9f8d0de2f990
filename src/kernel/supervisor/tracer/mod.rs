//! The thread that traces every guest thread: births, execs, signals and deaths.
//!
//! It alone reaps, so the id of any tracee that it knows is safe to use.

mod calls;
mod errand;
mod exec;
mod jobs;
mod lifecycle;
mod signals;
mod sleep;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use self::exec::Exec;
use self::jobs::Job;
use self::sleep::Sleepers;
use super::engine::{Engine, Request};
use super::launcher::Launcher;
use crate::host::files;
use crate::host::ptrace::{self, Entry, Event, StopKind, Stopped};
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
        engine.kernel.tasks.solo.add_tracer(nix::unistd::gettid().as_raw());
        Ok(Self {
            engine: Arc::clone(engine),
            tracees: HashMap::new(),
            unclaimed: HashMap::new(),
            executing: HashMap::new(),
            sleepers: Sleepers::default(),
            jobs: HashMap::new(),
            loader: (loader.dev, loader.ino),
            is_finishing: false,
        })
    }

    /// Returns once the front has asked for the end and every tracee is gone.
    pub fn run(mut self) -> io::Result<()> {
        loop {
            self.engine.kernel.tasks.solo.end_if_due();
            if self.engine.kernel.tracer_bell.is_ringing() || self.sleepers.is_due() {
                self.answer_bell()?;
            }
            match ptrace::next_event() {
                Ok(Event::Stopped(stopped, kind)) => self.on_stop(stopped, kind)?,
                Ok(Event::Dead(dead)) => self.on_death(dead)?,
                Err(Errno::ECHILD) if self.is_finishing => return self.engine.front.send(&ToFront::Finished),
                Err(Errno::ECHILD) => {
                    nix::unistd::pause();
                    self.answer_bell()?;
                }
                Err(Errno::EINTR) => self.answer_bell()?,
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    fn answer_bell(&mut self) -> io::Result<()> {
        self.engine.kernel.tracer_bell.answer();
        for request in self.engine.take_requests() {
            match request {
                Request::Sleep(notification, sleep) => self.begin_sleep(notification, sleep)?,
                Request::Signal(job, signal) => self.signal_job(job, signal),
                Request::Kill(job, why) => self.kill_jobs(job, why),
                Request::Finish => self.finish(),
            }
        }
        self.sleepers.rouse();
        Ok(())
    }

    fn on_stop(&mut self, stopped: Stopped, kind: StopKind) -> io::Result<()> {
        if kind == StopKind::Executed {
            return self.on_executed(stopped);
        }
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
            StopKind::Seccomp => self.on_call(&task, stopped),
            StopKind::SyscallExit => self.on_call_exit(&task, stopped),
            StopKind::Cloned => return self.on_cloned(&task, stopped),
            StopKind::Signal(signal) => self.on_signal(&task, stopped, signal),
            StopKind::GroupStop => stopped.listen(),
            StopKind::Paused | StopKind::Executed => stopped.resume(),
        }
        Ok(())
    }
}
