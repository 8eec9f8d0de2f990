//! What a run did with files and the network, and when.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Count, Tally};
use crate::audit::{Event, EventKind, FileAccess, Text, Verdict};
use crate::kernel::net::rules::DECOY;

/// The files that calls succeeded on.
#[derive(Default, Serialize)]
pub struct Files {
    pub written: Tally<Written>,
    pub read: Tally<Count>,
    /// Libraries, settings and the like, which every program reads.
    pub system: Tally<Count>,
}

#[derive(Default, Serialize)]
pub struct Written {
    #[serde(flatten)]
    times: Count,
    pub access: BTreeSet<FileAccess>,
}

impl Files {
    pub fn add(&mut self, event: &Event) {
        let (Some(path), Some(access), true) = (&event.path, event.access, event.succeeded()) else { return };
        let is_device = path.as_str().starts_with("/dev/") && !path.as_str().starts_with("/dev/shm/");
        if access.writes() && !is_device {
            let old = (access != FileAccess::Link).then_some(path);
            for path in old.into_iter().chain(&event.new_path) {
                if let Some(written) = self.written.row(path) {
                    written.times.add(event);
                    written.access.insert(access);
                }
            }
        } else if access != FileAccess::Inspect {
            let tally =
                if super::places::is_system(path.as_str()) { &mut self.system } else { &mut self.read };
            tally.row(path).into_iter().for_each(|count| count.add(event));
        }
    }

    /// Whether the guest wrote the file itself, as far as the log tells.
    pub fn created(&self, path: &Text) -> bool {
        self.written.rows.get(path).is_some_and(|written| written.access.contains(&FileAccess::Write))
    }
}

#[derive(Default, Serialize)]
pub struct Network(pub Tally<Destination>);

#[derive(Default, Serialize)]
pub struct Destination {
    #[serde(flatten)]
    pub attempts: Count,
    /// False for the sandbox's private loopback and its own Unix sockets.
    pub outside: bool,
    /// The decoy answered for it.
    pub decoy: bool,
    pub denied: u64,
    pub failed: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl Network {
    pub fn add(&mut self, event: &Event) {
        if !matches!(event.kind, EventKind::Call | EventKind::Lookup | EventKind::Connection) {
            return;
        }
        // The C library tries the name service cache's socket whenever it looks up a user.
        let name = event.destination().filter(|name| !name.as_str().ends_with("/nscd/socket"));
        let Some(row) = name.and_then(|name| self.0.row(name)) else { return };
        row.decoy |= event.rule == Some(DECOY.into());
        row.outside |= event.rule.is_some() && event.verdict != Verdict::Fault;
        row.bytes_sent = row.bytes_sent.saturating_add(event.bytes_sent.unwrap_or(0));
        row.bytes_received = row.bytes_received.saturating_add(event.bytes_received.unwrap_or(0));
        if event.kind != EventKind::Connection {
            row.attempts.add(event);
            row.denied += u64::from(event.verdict == Verdict::Deny);
            row.failed += u64::from(event.verdict != Verdict::Deny && has_failed(event));
        }
    }
}

/// What was written and then run, and what was sent to the decoy. Each is named by its file or its destination.
#[derive(Default, Serialize)]
pub struct Captures(pub Tally<Capture>);

/// Of the first under its name.
#[derive(Default, Serialize)]
pub struct Capture {
    #[serde(flatten)]
    pub times: Count,
    pub is_program: bool,
    pub size: u64,
    pub sha256: Option<String>,
    pub data: Text,
}

impl Captures {
    pub fn add(&mut self, event: &Event) {
        const MAX_DATA: usize = 4 << 10;
        let name =
            matches!(event.kind, EventKind::Capture | EventKind::Payload).then(|| event.place()).flatten();
        let Some(row) = name.and_then(|name| self.0.row(&name)) else { return };
        row.times.add(event);
        if row.times.count == 1 {
            (row.is_program, row.size) = (event.kind == EventKind::Capture, event.size.unwrap_or(0));
            row.sha256 = event
                .sha256
                .clone()
                .filter(|name| name.len() == 64 && name.bytes().all(|it| it.is_ascii_hexdigit()));
            row.data = event.data.clone().filter(|data| data.as_str().len() <= MAX_DATA).unwrap_or_default();
            let size = row.data.as_str().len();
            self.0.charge(size);
        }
    }

    pub fn name_of(&self, path: &Text) -> Option<String> {
        self.0.rows.get(path)?.sha256.clone()
    }
}

/// The programs that were asked for and never ran, by name.
#[derive(Default, Serialize)]
pub struct MissingPrograms {
    #[serde(flatten)]
    pub names: Tally<Count, { 256 << 10 }>,
    #[serde(skip)]
    found: Tally<(), { 1 << 20 }>,
}

impl MissingPrograms {
    pub fn add(&mut self, event: &Event) {
        let name_of = |path: &Text| Text::from(path.as_str().rsplit('/').next().unwrap_or_default());
        match (&event.path, event.access, event.errno.as_deref()) {
            (Some(path), Some(FileAccess::Execute), None) => {
                for name in event.argv.first().into_iter().chain([path]).map(name_of) {
                    self.names.rows.remove(&name);
                    self.found.row(&name);
                }
            }
            (Some(path), access, Some("ENOENT")) => {
                // A shell looks along its PATH, on which this is the last place.
                let is_sought = access == Some(FileAccess::Inspect)
                    && path
                        .as_str()
                        .rsplit_once('/')
                        .is_some_and(|it| it.0 == "/usr/bin" && !it.1.contains('.'));
                if (is_sought || access == Some(FileAccess::Execute))
                    && !self.found.rows.contains_key(&name_of(path))
                {
                    self.names.row(&name_of(path)).into_iter().for_each(|count| count.add(event));
                }
            }
            _ => {}
        }
    }
}

/// The requests through the gateway, by method and URL.
#[derive(Default, Serialize)]
pub struct Requests(pub Tally<Request>);

#[derive(Default, Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub times: Count,
    pub statuses: BTreeSet<u16>,
    pub denied: u64,
    /// Of the first that failed.
    pub failure: Option<String>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl Requests {
    pub fn add(&mut self, event: &Event) {
        const MAX_STATUSES: usize = 8;
        let Some(row) = event.request().and_then(|name| self.0.row(&name)) else { return };
        row.times.add(event);
        row.statuses.extend(event.status.filter(|_| row.statuses.len() < MAX_STATUSES));
        row.denied += u64::from(event.verdict == Verdict::Deny);
        row.failure =
            row.failure.take().or(event.failure.as_ref().map(|why| format!("{:.200}", why.as_str())));
        row.bytes_sent = row.bytes_sent.saturating_add(event.bytes_sent.unwrap_or(0));
        row.bytes_received = row.bytes_received.saturating_add(event.bytes_received.unwrap_or(0));
    }
}

/// A non-blocking connection that is under way has not failed.
pub fn has_failed(event: &Event) -> bool {
    event.errno.as_deref().is_some_and(|errno| errno != "EINPROGRESS")
}

/// Events over time, in at most [`Timeline::BUCKETS`] buckets that widen as the run goes on.
#[derive(Serialize)]
pub struct Timeline {
    bucket_ns: u64,
    events: Vec<u64>,
    findings: Vec<u64>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { bucket_ns: 10_000, events: Vec::new(), findings: Vec::new() }
    }
}

impl Timeline {
    const BUCKETS: u64 = 200;

    pub fn add(&mut self, time_ns: u64, is_finding: bool) {
        while time_ns / self.bucket_ns >= Self::BUCKETS {
            self.bucket_ns *= 2;
            for counts in [&mut self.events, &mut self.findings] {
                *counts = counts.chunks(2).map(|pair| pair.iter().sum()).collect();
            }
        }
        let bucket = (time_ns / self.bucket_ns) as usize;
        for (counts, amount) in [(&mut self.events, 1), (&mut self.findings, is_finding.into())] {
            counts.resize(counts.len().max(bucket + 1), 0);
            counts[bucket] += amount;
        }
    }
}
