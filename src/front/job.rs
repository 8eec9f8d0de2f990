//! One command as the front follows it: its clock, its streams and how it ends.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::remote::Reply;
use super::site::HostResources;
use super::streams::Streams;
use super::watch::{Ready, Watch};
use super::{Outcome, Output, Status, not_started};
use crate::error::Context;
use crate::kernel::decode::signal_name;
use crate::protocol::{JobEnd, NotStarted, Stop, Usage};
use crate::{Error, Result};

/// How long the last output of a killed job waits for its reader.
pub const LINGER: Duration = Duration::from_millis(200);
/// A supervisor that takes longer than this to kill a job is taken for dead.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
pub const ESCAPED: &str = "killed the command, since Ctrl-] was typed three times";

pub struct Job {
    pub streams: Streams,
    /// It was started by `fumehood exec`, and not by the sandbox's owner.
    pub is_visitor: bool,
    /// Takes the id of the first process.
    pub pid_reply: Option<Reply<i32>>,
    program: OsString,
    cwd: PathBuf,
    started: Instant,
    timeout_at: Option<Instant>,
    grace: Option<Grace>,
    killed_at: Option<Instant>,
    kill_reason: Option<String>,
    /// The front's own reason for ending the job. The first one stands.
    verdict: Option<Result<Outcome>>,
    /// Set when no process of the job is left.
    end: Option<(Instant, Result<JobEnd>)>,
}

/// The time that a job has to act on a signal that asks it to stop.
#[derive(Clone, Copy)]
struct Grace {
    signal: i32,
    length: Duration,
    deadline: Option<Instant>,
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
            is_visitor: false,
            pid_reply: None,
            program,
            cwd,
            started,
            timeout_at,
            grace: None,
            killed_at: None,
            kill_reason: None,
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
                watch.until(self.grace.and_then(|grace| grace.deadline));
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
        let is_over = |grace: &Grace| grace.deadline.is_some_and(|deadline| now >= deadline);
        if let Some(Grace { signal, length, .. }) = self.grace.filter(is_over) {
            let after = format!("{length:?} after {} (--stop-timeout)", signal_name(signal));
            if self.end.is_some() {
                self.verdict.get_or_insert(Ok(Outcome::Signaled(signal)));
                self.explain_kill(format!("dropped the output that was still unread {after}"));
            }
            self.explain_kill(format!("killed the command, which was still running {after}"));
            return true;
        }
        if self.streams.user_escaped() {
            self.explain_kill(ESCAPED.into());
            return true;
        }
        self.verdict.is_some() && self.end.is_none()
    }

    /// The first reason stands.
    pub fn explain_kill(&mut self, reason: String) {
        self.kill_reason.get_or_insert(reason);
    }

    fn ended_at(&self) -> Option<Instant> {
        self.end.as_ref().map(|(time, _)| *time)
    }

    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }

    pub fn begin_grace(&mut self, signal: i32, length: Duration) {
        self.grace.get_or_insert(Grace { signal, length, deadline: Instant::now().checked_add(length) });
    }

    pub fn mark_killed(&mut self) {
        self.killed_at.get_or_insert_with(Instant::now);
    }

    pub fn ended(&mut self, end: Result<JobEnd>) {
        if let (Err(error), Some(reply)) = (&end, self.pid_reply.take()) {
            _ = reply.send(Err(error.clone()));
        }
        self.end.get_or_insert((Instant::now(), end));
        self.streams.guest_is_gone();
    }

    pub fn not_started(&mut self, why: &NotStarted, has_image: bool) {
        self.ended(Err(not_started::explain(why, &self.program, &self.cwd, has_image)));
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
            // It may have ended by itself just before the kill.
            kill_reason: self.kill_reason.filter(|_| matches!(outcome, Outcome::Signaled(_))),
            left_running: end.left_running.iter().map(|name| name.as_os_str().into()).collect(),
            limits_hit,
            exact_limits,
            walls: resources.walls().into_iter().map(String::from).collect(),
            outcome,
        };
        let [stdout, stderr] = self.streams.into_captured();
        Ok(Output { status, stdout, stderr })
    }
}
