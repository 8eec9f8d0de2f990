//! A job is a command and all its descendants. It ends, whole, when its first process does.

use std::io;

use super::{Tracer, kill, send_signal};
use crate::kernel::abi::Pid;
use crate::kernel::task::Task;
use crate::protocol::{JobEnd, JobId, Stop, ToFront};

/// Bounds what the front can queue for a job that has yet to start.
const MAX_EARLY_SIGNALS: usize = 64;

#[derive(Default)]
pub struct Job {
    first: Pid,
    /// The first process's, once it has been reaped.
    wait_status: Option<i32>,
    /// Any process that still appears is killed at once.
    pub is_ending: bool,
    stopped: Option<Stop>,
}

impl Tracer<'_> {
    pub(super) fn begin_job(&mut self, id: JobId, first: Pid) {
        self.engine.monitor.begin_job(&self.engine.kernel, id);
        self.jobs.insert(id, Job { first, is_ending: self.is_finishing, ..Job::default() });
    }

    /// Ends the job if `task` was its first process, and reports it once no thread is left.
    pub(super) fn leave_job(&mut self, task: &Task, wait_status: i32) -> io::Result<()> {
        let id = task.process.job;
        if let Some(job) =
            self.jobs.get_mut(&id).filter(|job| job.first == task.tid && job.wait_status.is_none())
        {
            job.wait_status = Some(wait_status);
            self.kill_jobs(Some(id), None);
        }
        if self.tasks().any(|other| other.process.job == id) {
            return Ok(());
        }
        let Some(job) = self.jobs.remove(&id) else { return Ok(()) };
        let end = JobEnd {
            wait_status: job.wait_status.unwrap_or(wait_status),
            stopped: job.stopped,
            usage: self.engine.monitor.end_job(&self.engine.kernel, id),
            denied: self.engine.account.denied(),
        };
        self.engine.account.flush();
        self.engine.front.send(&ToFront::Ended { job: id, end })
    }

    pub(super) fn signal_job(&self, id: JobId, signal: i32) {
        self.signal_before_start(Some(id), signal);
        // The first process leads a session, so it cannot leave its group.
        if let Some(job) = self.jobs.get(&id).filter(|job| job.wait_status.is_none()) {
            send_signal(-job.first, signal);
        }
    }

    /// Kills one job, or all. The first reason given is the one that is reported.
    pub(super) fn kill_jobs(&mut self, only: Option<JobId>, why: Option<Stop>) {
        let is_meant = |id: JobId| only.is_none_or(|only| only == id);
        self.signal_before_start(only, libc::SIGKILL);
        for (_, job) in self.jobs.iter_mut().filter(|(id, job)| is_meant(**id) && !job.is_ending) {
            job.is_ending = true;
            job.stopped.clone_from(&why);
        }
        self.engine.kernel.tasks.kill(only);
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
