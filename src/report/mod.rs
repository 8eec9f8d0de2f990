//! What a program did and tried, worked out from its audit log in one pass and bounded memory.

mod activity;
mod assess;
mod baseline;
mod findings;
mod html;
mod origins;
pub mod places;
mod processes;
mod sarif;
mod signs;
mod tally;
mod terminal;
mod tools;

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use serde_json::Value;

use self::activity::{Captures, Files, MissingPrograms, Network, Requests, Timeline};
use self::assess::{Meaning, Readers};
use self::findings::Findings;
pub use self::findings::{FindingKind, Severity};
pub use self::html::Page;
use self::origins::Origins;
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
    /// That of the gravest finding.
    pub severity: Option<Severity>,
    /// How many subjects of findings a baseline had too, which are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    in_baseline: Option<u64>,
    findings: Findings,
    processes: Processes,
    files: Files,
    network: Network,
    requests: Requests,
    captures: Captures,
    missing_programs: MissingPrograms,
    /// Refusals and lookups outside the view that are not findings.
    routine: Tally<Count>,
    unimplemented: Tally<Count>,
    syscalls: BTreeMap<String, u64>,
    timeline: Timeline,
    #[serde(skip)]
    origins: Origins,
    #[serde(skip)]
    readers: Readers,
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
    /// With a `baseline`, it has only what is new.
    pub fn read(log: LogReader, baseline: Option<Self>) -> io::Result<Self> {
        Self::read_with(log, baseline, |_, _| {})
    }

    /// Also hands each event to `keep`, saying whether a finding links to it.
    fn read_with(
        mut log: LogReader,
        baseline: Option<Self>,
        mut keep: impl FnMut(Event, bool),
    ) -> io::Result<Self> {
        let Header { command, level, started_unix_ms, .. } = log.header().clone();
        let mut report = Self { version: VERSION, command, level, started_unix_ms, ..Self::default() };
        for event in &mut log {
            let event = event?;
            let linked = report.add(&event);
            keep(event, linked);
        }
        let (result, level) = (log.result().cloned(), log.header().level);
        report = Self { result, level, runs: log.runs(), dropped: log.dropped(), ..report };
        report.conclude();
        baseline.into_iter().for_each(|earlier| report.subtract(earlier));
        Ok(Self { severity: report.findings.severity(), ..report })
    }

    fn add(&mut self, event: &Event) -> bool {
        self.events += 1;
        self.denied += u64::from(event.verdict == Verdict::Deny);
        self.faults += u64::from(event.verdict == Verdict::Fault);
        self.count_syscall(event);
        self.processes.add(event, self.origins.of_exec(event).map(|(_, writing)| writing.origin));
        self.origins.add(event, &mut self.processes);
        self.files.add(event);
        self.network.add(event);
        self.requests.add(event);
        self.captures.add(event);
        self.missing_programs.add(event);

        let meaning = self.assess(event);
        self.timeline.add(event.time_ns, matches!(meaning, Meaning::Finding(_)));
        let is_routine = match meaning {
            Meaning::Nothing => event.outside_view || event.verdict == Verdict::Deny,
            _ => matches!(meaning, Meaning::Routine),
        };
        if is_routine && let Some(count) = self.routine.row(&signs::subject(event)) {
            count.add(event);
        }
        if let Some(count) = event.unimplemented.as_ref().and_then(|feature| self.unimplemented.row(feature))
        {
            count.add(event);
        }
        if let Meaning::Finding(sighting) = meaning { self.findings.add(*sighting) } else { false }
    }

    /// Why the log cannot show that there is nothing to find, if that is so.
    pub fn gap(&self) -> Option<&'static str> {
        let has_failed = |result: &Value| result["exit_code"] != 0 && result["outcome"] != "timeout";
        match self {
            Self { result: None, .. } => Some("the log was cut short"),
            Self { result: Some(result), .. } if result["outcome"] == "error" => Some("the run failed"),
            Self { result: Some(result), .. } if has_failed(result) => {
                Some("the command failed, and may not have run all of its code")
            }
            Self { dropped: 1.., .. } => Some("the log lacks events"),
            _ if self.level < Level::Access => Some("the log has less detail than --audit-level access"),
            _ if self.origins.files.omitted > 0 => Some("the run wrote more files than can be followed"),
            _ => None,
        }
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
