//! One command as the front follows it: its clock, its streams and how it ends.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::site::HostResources;
use super::streams::Streams;
use super::watch::{Ready, Watch};
use super::{Outcome, Output, Status, not_started};
use crate::error::Context;
use crate::protocol::{JobEnd, NotStarted, Stop, Usage};
use crate::{Error, Result};

/// How long the guest has to act on a signal that asks it to end.
const GRACE: Duration = Duration::from_secs(3);
/// How long the last output of a killed job waits for its reader.
const LINGER: Duration = Duration::from_millis(200);
/// A supervisor that takes longer than this to kill a job is taken for dead.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

pub struct Job {
    pub streams: Streams,
    program: OsString,
    cwd: PathBuf,
    started: Instant,
    timeout_at: Option<Instant>,
    /// When the grace after a signal runs out, and the signal.
    grace: Option<(Instant, i32)>,
    killed_at: Option<Instant>,
    /// The front's own reason for ending the job. The first one stands.
    verdict: Option<Result<Outcome>>,
    /// Set when no process of the job is left.
    end: Option<(Instant, Result<JobEnd>)>,
}

/// What a job needs from its session.
#[derive(PartialEq, Eq)]
pub enum Need {
    Nothing,
    Kill,
    /// The supervisor has not answered a kill.
    Rescue,
    /// It is over, and its result can be taken.
    Collection,
}

impl Job {
    pub fn new(streams: Streams, program: OsString, cwd: PathBuf, timeout: Option<Duration>) -> Self {
        let started = Instant::now();
        let timeout_at = timeout.and_then(|timeout| started.checked_add(timeout));
        Self {
            streams,
            program,
            cwd,
            started,
            timeout_at,
            grace: None,
            killed_at: None,
            verdict: None,
            end: None,
        }
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        self.streams.watch(watch);
        match (self.killed_at, self.ended_at()) {
            (Some(killed), None) => watch.until(Some(killed + KILL_PATIENCE)),
            (Some(killed), Some(ended)) => watch.until(Some(killed.max(ended) + LINGER)),
            (None, _) => {
                watch.until(self.timeout_at);
                watch.until(self.grace.map(|(deadline, _)| deadline));
            }
        }
    }

    pub fn advance(&mut self, ready: &Ready) -> Need {
        if let Err(error) = self.streams.advance(ready).context("cannot write the command's output") {
            self.verdict.get_or_insert(Err(error));
        }
        if self.streams.is_over_limit() {
            self.verdict.get_or_insert(Ok(Outcome::Output));
        }
        let now = Instant::now();
        match (self.killed_at, self.ended_at()) {
            (_, Some(_)) if self.streams.is_drained() => Need::Collection,
            (Some(killed), Some(ended)) if now >= killed.max(ended) + LINGER => Need::Collection,
            (Some(killed), None) if now >= killed + KILL_PATIENCE => Need::Rescue,
            (None, _) if self.is_due(now) => Need::Kill,
            _ => Need::Nothing,
        }
    }

    /// Whether it is time to kill the job, or to stop waiting for a reader of its last output.
    fn is_due(&mut self, now: Instant) -> bool {
        if self.timeout_at.is_some_and(|deadline| now >= deadline) {
            self.verdict.get_or_insert(Ok(Outcome::Timeout));
            return true;
        }
        if let Some((_, signal)) = self.grace.filter(|(deadline, _)| now >= *deadline) {
            if self.end.is_some() {
                self.verdict.get_or_insert(Ok(Outcome::Signaled(signal)));
            }
            return true;
        }
        self.streams.user_escaped() || (self.verdict.is_some() && self.end.is_none())
    }

    fn ended_at(&self) -> Option<Instant> {
        self.end.as_ref().map(|(time, _)| *time)
    }

    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }

    pub fn begin_grace(&mut self, signal: i32) {
        self.grace.get_or_insert((Instant::now() + GRACE, signal));
    }

    pub fn mark_killed(&mut self) {
        self.killed_at.get_or_insert_with(Instant::now);
    }

    pub fn ended(&mut self, end: Result<JobEnd>) {
        self.end.get_or_insert((Instant::now(), end));
        self.streams.guest_is_gone();
    }

    pub fn not_started(&mut self, why: &NotStarted) {
        self.ended(Err(not_started::explain(why, &self.program, &self.cwd)));
    }

    pub fn into_output(self, resources: &HostResources) -> Result<Output> {
        let (ended, end) = self.end.ok_or_else(Error::closed)?;
        let end = end?;
        let outcome = match (end.stopped, self.verdict) {
            (Some(Stop::Policy(reason)), _) => Outcome::Policy(reason),
            (Some(Stop::Memory), _) => Outcome::Memory,
            (Some(Stop::Cpu), _) => Outcome::Cpu,
            (Some(Stop::Disk), _) => Outcome::Disk,
            (None, Some(verdict)) => verdict?,
            (None, None) => Outcome::of_wait_status(end.wait_status),
        };
        let Usage { cpu_ms, peak_memory_bytes, mut limits_hit, mut exact_limits } = end.usage;
        limits_hit.extend(outcome.limit().map(String::from).filter(|limit| !limits_hit.contains(limit)));
        exact_limits.push("max-output".into());
        let status = Status {
            notices: Vec::new(),
            failures: Default::default(),
            wall_time: ended - self.started,
            cpu_time: Duration::from_millis(cpu_ms),
            peak_memory: peak_memory_bytes,
            denied: end.denied,
            limits_hit,
            exact_limits,
            walls: resources.walls().into_iter().map(String::from).collect(),
            outcome,
        };
        let [stdout, stderr] = self.streams.into_captured();
        Ok(Output { status, stdout, stderr })
    }
}
