//! Threads that come and go.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::calls::record;
use super::exec::{Exec, kill};
use super::{Tracee, Tracer};
use crate::host::clock;
use crate::host::ptrace::{self, Dead, Event, StopKind, Stopped};
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::supervisor::worker;
use crate::kernel::task::{Cloning, Task};
use crate::protocol::{JobId, Stop};

impl Tracer {
    /// Makes a new thread known, to the guest too.
    pub(super) fn adopt(&mut self, task: Arc<Task>) {
        // No other thread has its id, so there is no pin to wait for.
        self.engine.kernel.tasks.insert(&task, Duration::ZERO);
        self.trace(task);
    }

    pub(super) fn trace(&mut self, task: Arc<Task>) {
        self.count_in_job(&task);
        self.tracees.insert(task.tid, Tracee { task, watched_call: None, timed_wait: None });
    }

    /// An exec leaves one thread, under the leader's id. Neither old id is reported as dead.
    pub(super) fn forget_for_exec(&mut self, former: Pid, leader: Pid) {
        for tid in [former, leader] {
            self.executing.remove(&tid);
            self.sleepers.forget(tid);
            if let Some(job) =
                self.tracees.remove(&tid).and_then(|tracee| self.jobs.get_mut(&tracee.task.process.job))
            {
                job.threads -= 1;
            }
        }
    }

    pub(super) fn on_cloned(&mut self, parent: &Task, stopped: Stopped) -> io::Result<()> {
        let Ok(tid) = stopped.event_pid() else { return Ok(()) };
        let Cloning { flags, slot, is_held } = parent.state.lock().cloning.take().ok_or(Errno::EPROTO)?;
        let first_stop = self.unclaimed.remove(&tid);
        // It may have been killed, and reaped as a stranger, already.
        if first_stop.is_some() || ptrace::is_tracee(tid) {
            let child = parent.child(tid, flags, slot);
            self.engine.account.cloned(parent, &child);
            self.engine.kernel.tasks.placement.pass_to_child(parent.tid, tid, is_held);
            self.adopt(Arc::new(child));
        }
        // So that one thread's slow call holds up no other's. More come when calls overlap.
        _ = worker::spawn_workers(&self.engine, 2);
        first_stop.into_iter().for_each(Stopped::resume);
        stopped.resume();
        Ok(())
    }

    /// A stop of a launcher, or the first one of a thread that its parent has yet to report.
    pub(super) fn on_other_stop(&mut self, stopped: Stopped, kind: StopKind) -> io::Result<()> {
        let launchers = &self.engine.kernel.tasks.launchers;
        if !launchers.lock().contains(&stopped.tid) {
            stopped.acknowledge();
            self.unclaimed.insert(stopped.tid, stopped);
            self.kill_abandoned();
            return Ok(());
        }
        match kind {
            StopKind::Seccomp => {
                if let Some(entry) =
                    stopped.entry().ok().filter(|entry| entry.number == libc::SYS_execveat as u64)
                {
                    self.executing.insert(stopped.tid, Exec::ByLauncher(entry.args[5] as JobId));
                    stopped.resume_until_exit();
                    return Ok(());
                }
            }
            StopKind::Cloned => {
                let Ok(child) = stopped.event_pid() else { return Ok(()) };
                launchers.lock().insert(child);
                self.unclaimed.remove(&child).into_iter().for_each(Stopped::resume);
                if self.is_finishing {
                    kill(child);
                }
            }
            _ => {}
        }
        stopped.resume();
        Ok(())
    }

    /// A parent that is killed in the middle of a fork never reports its child, which has not run.
    fn kill_abandoned(&self) {
        let may_be_claimed = || {
            !self.engine.launching.lock().is_empty() && !self.is_finishing
                || self.tracees.values().any(|tracee| tracee.task.state.lock().cloning.is_some())
        };
        if !self.unclaimed.is_empty() && !may_be_claimed() {
            // One that takes no requests is dying already, perhaps for another thread's exec.
            self.unclaimed
                .values()
                .filter(|child| child.registers().is_ok())
                .for_each(|child| kill(child.tid));
        }
    }

    pub(super) fn on_death(&mut self, dead: Dead, patience: Duration) -> io::Result<()> {
        let Dead { tid, wait_status } = dead;
        if self.tracees.get(&tid).is_some_and(|it| !self.engine.kernel.tasks.retire(&it.task, patience)) {
            return self.defer(tid, Event::Dead(dead));
        }
        self.unclaimed.remove(&tid);
        self.executing.remove(&tid);
        self.sleepers.forget(tid);
        let Some(Tracee { task, watched_call, .. }) = self.tracees.remove(&tid) else {
            let was_launcher = self.engine.kernel.tasks.launchers.lock().remove(&tid);
            dead.reap();
            self.kill_abandoned();
            return if was_launcher && !self.is_finishing {
                Err(launcher_failure(wait_status, self.engine.monitor.ran_out_of_memory()))
            } else {
                Ok(())
            };
        };
        if let Some(entry) = watched_call {
            record(&self.engine, &task, &entry, None, Default::default());
        }
        self.engine.account.exited(&task, wait_status);
        // What a sleeping call held, such as the end of a FIFO, must be gone before the parent hears of the death.
        let kept = task.state.lock().kept.take();
        drop(kept);
        let cpu_time = if task.is_leader() { clock::cpu_time(tid) } else { Duration::ZERO };
        self.engine.monitor.count_ended(task.process.job, cpu_time, dead.reap());
        if wait_status == libc::SIGKILL && self.engine.monitor.ran_out_of_memory() {
            self.kill_jobs(None, Some(Stop::Memory));
        }
        if task.is_leader() {
            self.forget_vanished_threads(tid);
        }
        self.kill_abandoned();
        self.count_out_of_job(&task, wait_status)
    }

    /// A thread that is killed after its exec has taken the leader's id is reported only under that.
    fn forget_vanished_threads(&mut self, pid: Pid) {
        let vanished: Vec<_> =
            self.executing.iter().filter(|(_, exec)| exec.is_in(pid)).map(|(&tid, _)| tid).collect();
        vanished.into_iter().for_each(|tid| self.forget_for_exec(tid, tid));
    }
}

fn launcher_failure(wait_status: i32, is_out_of_memory: bool) -> io::Error {
    let cause = match libc::WIFEXITED(wait_status) {
        _ if is_out_of_memory => "it ran out of memory; raise --memory".to_owned(),
        true => Errno::from_raw(libc::WEXITSTATUS(wait_status)).desc().to_owned(),
        false => format!("its first process got signal {}", libc::WTERMSIG(wait_status)),
    };
    io::Error::other(format!("cannot start the command: {cause}"))
}
