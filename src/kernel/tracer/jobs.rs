//! A job is a command and all its descendants. It ends, whole, when its first process does, unless it waits for all.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Tracer, kill, send_signal};
use crate::host::clock;
use crate::kernel::abi::{Pid, path};
use crate::kernel::task::Task;
use crate::protocol::{JobEnd, JobId, Recipients, Stop, ToFront};

/// Bounds what the front can queue for a job that has yet to start.
const MAX_EARLY_SIGNALS: usize = 64;
const MAX_LEFT_RUNNING: usize = 8;
/// What the first process leaves behind is often about to end, as a `tee` is. So it is killed only once it has been
/// idle for an interval, or after this many.
const SETTLING_INTERVALS: u32 = 10;
const SETTLING_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Job {
    first: Pid,
    waits_for_all: bool,
    /// The first process's, once it has been reaped.
    wait_status: Option<i32>,
    /// Any process that still appears is killed at once.
    pub is_ending: bool,
    stopped: Option<Stop>,
    /// Set if the end of the first process is what kills the others.
    left_running: Option<BTreeSet<OsString>>,
    settling: Option<Settling>,
}

#[derive(Clone, Copy)]
struct Settling {
    next_look: Instant,
    looks_left: u32,
    cpu_time: Duration,
}

impl Job {
    pub fn deadline(&self) -> Option<Instant> {
        self.settling.filter(|_| !self.is_ending).map(|settling| settling.next_look)
    }
}

impl Tracer<'_> {
    pub(super) fn begin_job(&mut self, id: JobId, first: Pid, waits_for_all: bool) {
        self.engine.monitor.begin_job(&self.engine.kernel, id);
        self.jobs.insert(id, Job { first, waits_for_all, is_ending: self.is_finishing, ..Job::default() });
    }

    /// Ends the job if it ends with `task`, and reports it once no thread is left.
    pub(super) fn leave_job(&mut self, task: &Task, wait_status: i32) -> io::Result<()> {
        let id = task.process.job;
        let Some(job) = self.jobs.get_mut(&id) else { return Ok(()) };
        if job.first == task.tid && job.wait_status.is_none() {
            job.wait_status = Some(wait_status);
            if !job.waits_for_all && self.tasks().any(|other| other.process.job == id) {
                self.settle(id, SETTLING_INTERVALS, None);
                self.wake_sleepers()?;
            }
        } else if let Some(names) = job.left_running.as_mut().filter(|names| names.len() < MAX_LEFT_RUNNING)
            && task.is_leader()
            && wait_status == libc::SIGKILL
        {
            names.insert(program_name(task));
        }
        if self.tasks().any(|other| other.process.job == id) {
            return Ok(());
        }
        let Some(job) = self.jobs.remove(&id) else { return Ok(()) };
        let end = JobEnd {
            wait_status: job.wait_status.unwrap_or(wait_status),
            stopped: job.stopped,
            usage: self.engine.monitor.end_job(&self.engine.kernel, id),
            denied: self.engine.account.job_ended(id),
            left_running: job.left_running.into_iter().flatten().collect(),
        };
        self.engine.account.flush();
        self.engine.front.send(&ToFront::Ended { job: id, end })
    }

    /// Looks at the jobs whose first process has ended.
    pub(super) fn settle_jobs(&mut self) {
        let is_due = |job: &Job| job.deadline().is_some_and(|deadline| deadline <= Instant::now());
        let due = self
            .jobs
            .iter()
            .filter(|(_, job)| is_due(job))
            .filter_map(|(&id, job)| Some((id, job.settling?)));
        for (id, Settling { looks_left, cpu_time, .. }) in due.collect::<Vec<_>>() {
            self.settle(id, looks_left - 1, Some(cpu_time));
        }
    }

    fn settle(&mut self, id: JobId, looks_left: u32, earlier: Option<Duration>) {
        let processes = self.tasks().filter(|task| task.is_leader() && task.process.job == id);
        let cpu_time = processes.map(|task| clock::cpu_time(task.tid)).sum();
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.settling = Some(Settling { next_look: Instant::now() + SETTLING_INTERVAL, looks_left, cpu_time });
        if looks_left == 0 || earlier == Some(cpu_time) {
            job.left_running = Some(BTreeSet::new());
            self.kill_jobs(Some(id), None);
        }
    }

    pub(super) fn signal_job(&self, id: JobId, signal: i32, to: Recipients) {
        self.signal_before_start(Some(id), signal);
        let Some(job) = self.jobs.get(&id).filter(|job| !job.is_ending && job.settling.is_none()) else {
            return;
        };
        let processes = self.tasks().filter(|task| task.is_leader() && task.process.job == id);
        let is_orphan = |task: &&Arc<Task>| self.engine.kernel.tasks.parent_of(task.tid).is_none();
        // All are found first, since a signal can make new orphans.
        let targets: Vec<Pid> = match to {
            Recipients::Group if job.waits_for_all => processes.map(|task| task.tid).collect(),
            // The first process leads a session, so it cannot leave its group.
            Recipients::Group => vec![-job.first],
            Recipients::Main if job.wait_status.is_none() => vec![job.first],
            Recipients::Main => processes.filter(is_orphan).map(|task| task.tid).collect(),
        };
        targets.into_iter().for_each(|target| send_signal(target, signal));
    }

    /// Kills one job, or all. The first reason given is the one that is reported.
    pub(super) fn kill_jobs(&mut self, only: Option<JobId>, why: Option<Stop>) {
        let is_meant = |id: JobId| only.is_none_or(|only| only == id);
        self.signal_before_start(only, libc::SIGKILL);
        for (_, job) in self.jobs.iter_mut().filter(|(id, job)| is_meant(**id) && !job.is_ending) {
            job.is_ending = true;
            job.stopped.clone_from(&why);
            // A daemon that is killed has not succeeded, whatever its starter exited with.
            job.wait_status =
                job.wait_status.map(|status| if job.waits_for_all { libc::SIGKILL } else { status });
        }
        self.engine.kernel.tasks.kill(only);
        self.release_exiting();
    }

    fn signal_before_start(&self, only: Option<JobId>, signal: i32) {
        let mut launching = self.engine.launching.lock();
        for (_, launch) in launching.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == **id)) {
            launch.early_signals.truncate(MAX_EARLY_SIGNALS);
            launch.early_signals.push(signal);
        }
    }

    pub(super) fn finish(&mut self) {
        self.is_finishing = true;
        self.kill_jobs(None, None);
        self.tracees.iter().filter(|(_, tracee)| tracee.task.is_none()).for_each(|(&tid, _)| kill(tid));
    }
}

fn program_name(task: &Task) -> OsString {
    let program = Arc::clone(&task.process.state.lock().program);
    OsString::from_vec(program.path().map_or(b"(deleted)".into(), |path| path::file_name(&path).into()))
}
