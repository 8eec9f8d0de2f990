//! After a command has failed: what was refused, missing or not implemented, and the flag that would help.

mod host_files;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Status;
use crate::audit::{Event, EventKind, Level, Text, Verdict};
use crate::policy::{Mount, Policy};
use crate::protocol::JobId;
use crate::report::{FindingKind, places};

/// How many distinct failures are kept for a job. The last ones most likely ended it.
const REMEMBERED: usize = 256;
const SHOWN: usize = 4;
/// Not implemented, and tried by glibc's `openpty` and by libuv, which do without.
const ROUTINE: [&str; 2] = ["ioctl TIOCGPTPEER", "io_uring_setup"];

/// Who reads a hint.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    /// Whoever set the policy, and may know what the host has.
    Operator,
    /// Whoever wrote the guest's code. The lines depend on nothing of the host.
    #[cfg_attr(not(feature = "mcp"), allow(dead_code))]
    Author,
}

/// What went wrong for one job.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    /// The latest first.
    events: VecDeque<Event>,
    mounts: Arc<[Mount]>,
}

/// Keeps the failures of a sandbox's running jobs.
pub struct Collector {
    jobs: Arc<Mutex<HashMap<JobId, Failures>>>,
    mounts: Arc<[Mount]>,
}

impl Collector {
    /// Adds a listener to `policy`, if that asks for hints or has a log whose result can hold them.
    pub fn listen(policy: &mut Policy) -> Option<Self> {
        let level = match &policy.account {
            account if account.hints => Level::Failures,
            account if account.log.is_some() => policy.audit_level().min(Level::Failures),
            _ => return None,
        };
        let collector = Self { jobs: Arc::default(), mounts: policy.mounts[..].into() };
        let jobs = Arc::clone(&collector.jobs);
        *policy = std::mem::take(policy).on_event(level, move |event| {
            jobs.lock().entry(event.job).and_modify(|failures| failures.note(event));
        });
        Some(collector)
    }

    pub fn begin_job(&self, id: JobId) {
        self.jobs.lock().insert(id, Failures { events: VecDeque::new(), mounts: Arc::clone(&self.mounts) });
    }

    /// What has gone wrong for a running job since this was last asked.
    pub fn take(&self, id: JobId) -> Failures {
        let events = self.jobs.lock().get_mut(&id).map(|failures| std::mem::take(&mut failures.events));
        Failures { events: events.unwrap_or_default(), mounts: Arc::clone(&self.mounts) }
    }

    /// `status` is `None` if the job never ran.
    pub fn end_job(&self, id: JobId, status: Option<&mut Status>) {
        let mut failures = self.jobs.lock().remove(&id).unwrap_or_default();
        let Some(status) = status else { return };
        for limit in &status.limits_hit {
            failures.note(&Event {
                kind: EventKind::Limit,
                rule: Some(limit[..].into()),
                ..Event::default()
            });
        }
        status.failures = failures;
    }
}

impl Failures {
    fn note(&mut self, event: &Event) {
        if is_telling(event) {
            self.events.retain(|old| subject(old) != subject(event));
            self.events.truncate(REMEMBERED - 1);
            self.events.push_front(event.clone());
        }
    }

    /// Keeps only what the sandbox refused.
    #[cfg(feature = "mcp")]
    pub fn into_refusals(mut self) -> Self {
        self.events.retain(|event| event.verdict == Verdict::Deny || event.kind == EventKind::Limit);
        self
    }

    /// A few lines, the latest failure last, that are safe for a terminal.
    pub fn hints(&self, reader: Reader) -> Vec<String> {
        let mut lines = Vec::new();
        for line in self.events.iter().filter_map(|event| wording::hint(event, &self.mounts, reader)) {
            if !lines.contains(&line) {
                lines.insert(0, line);
            }
            if lines.len() == SHOWN {
                break;
            }
        }
        lines
    }
}

fn subject(event: &Event) -> [Option<&Text>; 3] {
    [
        event.unimplemented.as_ref().or(event.path.as_ref()).or(event.url.as_ref()),
        event.destination(),
        event.rule.as_ref(),
    ]
}

fn is_telling(event: &Event) -> bool {
    match event.path.as_ref().map(Text::as_str) {
        _ if event.verdict == Verdict::Deny => FindingKind::of(event).is_some(),
        // A client that has seen enough closes its connection, which tells nothing.
        _ if event.failure.is_some() => event.url.is_none() || event.status == Some(502),
        _ if event.unimplemented.is_some() => {
            !event.unimplemented.iter().any(|it| ROUTINE.contains(&it.as_str()))
        }
        Some(path) => {
            let is_missing = event.errno.as_deref() == Some("ENOENT") && !places::is_system(path);
            (event.outside_view || is_missing)
                && event.verdict == Verdict::Allow
                && path.len() < libc::PATH_MAX as usize
                && !places::is_routine_probe(path)
        }
        None if event.errno.as_deref() == Some("ECONNREFUSED") => {
            let is_loopback = |address: &Text| address.as_str().starts_with("127.0.0.1:");
            event.rule.is_none() && event.address.as_ref().is_some_and(is_loopback)
        }
        // The limits that end a run have a message of their own.
        None => event
            .limit()
            .is_some_and(|limit| !["timeout", "cpu-time", "memory", "max-output"].contains(&limit)),
    }
}
