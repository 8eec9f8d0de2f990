//! New threads, and dead ones.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::calls::record;
use super::{Next, State, Tracee, Tracer, kill};
use crate::host::clock;
use crate::host::ptrace::{self, Dead, StopKind, Stopped};
use crate::kernel::abi::{Errno, Pid};
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::supervisor::worker;
use crate::kernel::task::{Activity, Task};
use crate::protocol::Stop;

impl Tracer<'_> {
    /// Adds a thread to the table of tasks and to the tracees, in place of any with the same id.
    /// Returns false, and changes nothing, if that one stays pinned for longer than `timeout`.
    pub(super) fn add_guest(&mut self, task: &Arc<Task>, timeout: Duration) -> bool {
        if !self.engine.kernel.tasks.insert(task, timeout) {
            return false;
        }
        if self.jobs.get(&task.process.job).is_none_or(|job| job.is_ending) {
            kill(task.tid);
        }
        // These outlast an exec.
        let Tracee { stop, parent, debug, .. } = self.tracees.remove(&task.tid).unwrap_or_default();
        let tracee = Tracee {
            state: State::Running,
            task: Some(Arc::clone(task)),
            stop,
            parent,
            debug,
            ..Tracee::default()
        };
        self.tracees.insert(task.tid, tracee);
        true
    }

    pub(super) fn add_launcher(&mut self, pid: Pid) {
        self.engine.launchers.lock().insert(pid);
        self.set_state(pid, State::Launcher);
        if self.is_finishing {
            kill(pid);
        }
    }

    /// `parent` is `None` for a launcher.
    pub(super) fn on_cloned(&mut self, parent: Option<&Task>, stopped: Stopped) -> io::Result<()> {
        let Ok(tid) = stopped.event_pid() else { return Ok(()) };
        let is_unclaimed = matches!(self.tracees.get(&tid), Some(Tracee { state: State::Unclaimed, .. }));
        // It may already have been killed, and reaped before it was known.
        let exists = is_unclaimed || ptrace::is_tracee(tid);
        if let Some(parent) = parent {
            let Activity::Cloning { flags, slot, is_held } = parent.set_activity(Activity::Running) else {
                return Err(Errno::EPROTO.into());
            };
            let given = (flags & libc::CLONE_UNTRACED as u64 != 0).then_some(flags);
            if exists {
                let child = Arc::new(parent.child(tid, flags, slot));
                self.engine.account.cloned(parent, &child);
                self.engine.kernel.tasks.placement.pass_to_child(parent.tid, tid, is_held);
                self.add_guest(&child, Duration::ZERO);
                let tracee = self.tracees.entry(tid).or_default();
                (tracee.parent, tracee.clone_flags) = (parent.tid, given);
                self.trace_child(parent, &child, flags as i32);
            }
            given.into_iter().for_each(|flags| restore_clone_flags(&stopped, flags));
            // So that one thread's slow call holds up no other's. More come when calls overlap.
            _ = worker::spawn_workers(self.engine, 2);
        } else if exists {
            self.add_launcher(tid);
        }
        if is_unclaimed {
            self.advance(Stopped { tid }, StopKind::Paused)?;
        }
        self.resume(stopped, Next::Run);
        self.kill_abandoned();
        Ok(())
    }

    /// A parent that is killed in the middle of a fork never reports its child, which has not run.
    /// Call whenever a thread becomes unclaimed, and whenever one can no longer claim it.
    pub(super) fn kill_abandoned(&self) {
        let mut unclaimed =
            self.tracees.iter().filter(|(_, it)| matches!(it.state, State::Unclaimed)).peekable();
        let may_be_claimed = || {
            !self.engine.launching.lock().is_empty() && !self.is_finishing
                || self.tasks().any(|task| matches!(*task.activity.lock(), Activity::Cloning { .. }))
        };
        if unclaimed.peek().is_some() && !may_be_claimed() {
            // One that takes no requests is dying already, perhaps for another thread's exec.
            unclaimed.map(|(&tid, _)| tid).filter(|&tid| !Stopped { tid }.is_gone()).for_each(kill);
        }
    }

    pub(super) fn on_death(&mut self, dead: Dead, timeout: Duration) -> io::Result<()> {
        let (engine, tid, wait_status) = (self.engine, dead.tid, dead.wait_status);
        // If a limit killed it, the reason is waiting.
        if engine.kernel.tracer_interrupt.is_armed() {
            self.serve_requests()?;
        }
        let tracee = self.tracees.entry(tid).or_default();
        let unfinished = tracee.state.on_death();
        let Some(task) = tracee.task.clone() else { return self.on_death_outside_jobs(dead) };
        unfinished.inspect(|entry| record(engine, &task, entry, None, Default::default()));
        if !self.end_tracing(&task, wait_status) || !engine.kernel.tasks.retire(&task, timeout) {
            return self.retry_later();
        }
        self.tracees.remove(&tid);
        self.leave_stub(&task)?;
        // This drops what a sleeping call held, such as the end of a FIFO, before the parent learns of the death.
        engine.account.exited(&task, task.set_activity(Activity::Running), wait_status);
        if task.is_leader() && engine.kernel.ipc.semaphores.note_exit(tid) {
            queue_work(engine, |engine| engine.kernel.ipc.semaphores.undo_exits())?;
        }
        let cpu_time = if task.is_leader() { clock::cpu_time(tid) } else { Duration::ZERO };
        engine.monitor.count_ended(task.process.job, cpu_time, dead.reap());
        if task.is_leader() && wait_status == libc::SIGKILL && engine.monitor.ran_out_of_memory() {
            self.kill_jobs(Some(task.process.job), Some(Stop::Memory));
        }
        if task.is_leader() {
            // A thread that is killed after its exec has taken the leader's id is reported only under that id.
            self.tracees.retain(|_, tracee| !tracee.is_executing_in(tid));
        }
        self.kill_abandoned();
        self.leave_job(&task, wait_status)
    }

    /// The death of a launcher, of an unclaimed thread, or of an orphaned zombie.
    fn on_death_outside_jobs(&mut self, dead: Dead) -> io::Result<()> {
        let (was_launcher, status) = (self.engine.launchers.lock().remove(&dead.tid), dead.wait_status);
        self.tracees.remove(&dead.tid);
        dead.reap();
        self.kill_abandoned();
        let cause = match libc::WIFEXITED(status) {
            _ if !was_launcher || self.is_finishing => return Ok(()),
            _ if self.engine.monitor.ran_out_of_memory() => "it ran out of memory; raise --memory".to_owned(),
            true => Errno::from_raw(libc::WEXITSTATUS(status)).desc().to_owned(),
            false => format!("its first process got signal {}", libc::WTERMSIG(status)),
        };
        Err(io::Error::other(format!("cannot start the command: {cause}")))
    }
}

/// The handler of `clone` keeps `CLONE_UNTRACED` from the host kernel, and Linux would have left the register alone.
pub fn restore_clone_flags(stopped: &Stopped, flags: u64) {
    _ = stopped.registers().and_then(|registers| stopped.set_registers(&registers.with_first_arg(flags)));
}
