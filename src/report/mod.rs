//! What a program did and tried, worked out from its audit log in one pass and bounded memory.

mod activity;
mod findings;
mod html;
pub mod places;
mod processes;
mod tally;
mod terminal;

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use serde_json::Value;

use self::activity::{Files, Network, Requests, Timeline};
pub use self::findings::FindingKind;
use self::findings::Findings;
pub use self::html::Page;
use self::processes::Processes;
use self::tally::Tally;
use crate::audit::{Event, EventKind, Header, Level, LogReader, Runs, Text, Verdict, printable_json};

/// The version of the JSON form.
const VERSION: u32 = 1;

/// The summary of one run. `Display` gives the form for terminals.
#[derive(Default, Serialize)]
pub struct Report {
    version: u32,
    command: Vec<Text>,
    started_unix_ms: u64,
    level: Level,
    /// `None` if the log was cut short.
    result: Option<Value>,
    runs: Runs,
    events: u64,
    dropped: u64,
    denied: u64,
    faults: u64,
    findings: Findings,
    processes: Processes,
    files: Files,
    network: Network,
    requests: Requests,
    /// Refusals and lookups outside the view that are not findings.
    routine: Tally<Count>,
    unimplemented: Tally<Count>,
    syscalls: BTreeMap<String, u64>,
    timeline: Timeline,
}

/// How often something happened, and the first event that shows it.
#[derive(Default, Serialize)]
struct Count {
    count: u64,
    first: u64,
}

impl Count {
    fn add(&mut self, event: &Event) {
        if self.count == 0 {
            self.first = event.seq;
        }
        self.count += 1;
    }
}

impl Report {
    pub fn read(log: LogReader) -> io::Result<Self> {
        Self::read_with(log, |_, _| {})
    }

    /// Also hands each event to `keep`, saying whether a finding links to it.
    fn read_with(mut log: LogReader, mut keep: impl FnMut(Event, bool)) -> io::Result<Self> {
        let Header { command, level, started_unix_ms, .. } = log.header().clone();
        let mut report = Self { version: VERSION, command, level, started_unix_ms, ..Self::default() };
        for event in &mut log {
            let event = event?;
            let linked = report.add(&event);
            keep(event, linked);
        }
        let (result, level) = (log.result().cloned(), log.header().level);
        Ok(Self { result, level, runs: log.runs(), dropped: log.dropped(), ..report })
    }

    fn add(&mut self, event: &Event) -> bool {
        self.events += 1;
        self.denied += u64::from(event.verdict == Verdict::Deny);
        self.faults += u64::from(event.verdict == Verdict::Fault);
        self.count_syscall(event);
        self.processes.add(event);
        self.files.add(event);
        self.network.add(event);
        self.requests.add(event);

        let finding = self.finding(event);
        self.timeline.add(event.time_ns, finding.is_some());
        if finding.is_none()
            && (event.outside_view || event.verdict == Verdict::Deny)
            && let Some(count) = self.routine.row(&findings::subject(event))
        {
            count.add(event);
        }
        if let Some(count) = event.unimplemented.as_ref().and_then(|feature| self.unimplemented.row(feature))
        {
            count.add(event);
        }
        finding.is_some_and(|kind| self.findings.add(kind, event))
    }

    /// What the event means in the light of those before it.
    fn finding(&self, event: &Event) -> Option<FindingKind> {
        let stranger = |pid: i32| self.level >= Level::Access && pid > 0 && !self.processes.may_include(pid);
        if event.errno.as_deref() == Some("ESRCH") && event.target.is_some_and(stranger) {
            return Some(FindingKind::Signal);
        }
        let own_file =
            || event.succeeded() && event.path.as_ref().is_some_and(|path| self.files.created(path));
        FindingKind::of(event).filter(|&kind| kind != FindingKind::Credentials || !own_file())
    }

    fn count_syscall(&mut self, event: &Event) {
        const MAX_NAMES: usize = 1000;
        let (EventKind::Call, Some(name)) = (event.kind, event.syscall.as_deref()) else { return };
        if let Some(count) = self.syscalls.get_mut(name) {
            *count += 1;
        } else if self.syscalls.len() < MAX_NAMES && name.len() < 100 {
            self.syscalls.insert(name.to_owned(), 1);
        }
    }

    pub fn to_json(&self) -> String {
        printable_json(serde_json::to_string_pretty(self).expect("a report has only string keys"))
    }
}
