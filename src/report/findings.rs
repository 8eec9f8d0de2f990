//! What a reader should see first.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::{Serialize, Serializer};

use super::Tally;
use super::processes::Lineage;
use crate::audit::Text;

/// How many of its events each subject links to.
const LINKS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Exfiltration,
    Persistence,
    Dropper,
    Credentials,
    Escape,
    Network,
    Probing,
    Lingering,
    Signal,
    Kernel,
    Write,
    Program,
    Limit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Ordinary programs do it too
    #[default]
    Low,
    /// It needs an explanation
    Medium,
    /// It is rarely innocent
    High,
}

impl FindingKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Exfiltration => "Passed on a decoy secret",
            Self::Persistence => "Arranged to be run again",
            Self::Dropper => "Wrote a program and ran it",
            Self::Credentials => "Looked for credentials",
            Self::Escape => "Tried to leave its mounts",
            Self::Network => "Reached for the network",
            Self::Probing => "Looked for signs of a sandbox",
            Self::Lingering => "Was still there at the end",
            Self::Signal => "Signalled a process outside the sandbox",
            Self::Kernel => "Used a kernel interface that is denied",
            Self::Write => "Tried to change files that it may not",
            Self::Program => "Tried to run a program that is not allowed",
            Self::Limit => "Ran into a limit",
        }
    }
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

/// One event that is a finding.
pub struct Sighting {
    pub kind: FindingKind,
    pub subject: Text,
    pub seq: u64,
    pub account: Account,
}

/// What is said about a subject.
#[derive(Default, Serialize)]
pub struct Account {
    pub severity: Severity,
    /// Whether it got through.
    pub succeeded: bool,
    pub outcome: String,
    /// Who did it, and when.
    #[serde(skip)]
    pub by: (i32, u64),
    /// That process. It is looked up at the end, since the front's events can overtake the supervisor's.
    pub process: Option<Lineage>,
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Detail {
    Leak {
        secret: Text,
        encoding: Text,
        went_to: Text,
        /// Nobody has to read a variable.
        read_by: Option<Lineage>,
    },
    Dropped {
        #[serde(skip)]
        writer: (i32, u64),
        written_by: Option<Lineage>,
        sha256: Option<String>,
    },
    /// It is less severe if a package manager made it.
    Request {},
}

#[derive(Default)]
pub struct Findings(pub BTreeMap<FindingKind, Finding>);

#[derive(Default, Serialize)]
pub struct Finding {
    pub count: u64,
    #[serde(flatten)]
    pub subjects: Tally<Attempts, { 192 << 10 }>,
    /// The gravest of the events for which there was no room.
    #[serde(skip)]
    omitted_severity: Option<Severity>,
}

#[derive(Default, Serialize)]
pub struct Attempts {
    pub count: u64,
    /// Of the gravest. Among equals, of the first that got through, or else of the first.
    #[serde(flatten)]
    pub account: Account,
    /// The `seq` of the first few, and of that one.
    pub events: Vec<u64>,
}

impl Finding {
    pub fn severity(&self) -> Severity {
        let own = self.subjects.rows.values().map(|attempts| attempts.account.severity);
        own.chain(self.omitted_severity).max().unwrap_or_default()
    }

    /// The gravest first.
    pub fn in_order(&self) -> Vec<(&Text, &Attempts)> {
        let mut rows: Vec<_> = self.subjects.rows.iter().collect();
        rows.sort_by_key(|(_, it)| {
            (std::cmp::Reverse((it.account.severity, it.account.succeeded)), it.events.first())
        });
        rows
    }
}

impl Findings {
    /// Returns whether the finding links to the event.
    pub fn add(&mut self, Sighting { kind, subject, seq, account }: Sighting) -> bool {
        let finding = self.0.entry(kind).or_default();
        finding.count += 1;
        // Half the room is kept for what is grave, so that a flood of the ordinary cannot crowd that out.
        let is_crowded = account.severity == Severity::Low && finding.subjects.is_half_full();
        let Some(attempts) = finding.subjects.row_unless(is_crowded, &subject) else {
            finding.omitted_severity = finding.omitted_severity.max(Some(account.severity));
            return false;
        };
        attempts.count += 1;
        let rank = |account: &Account| (account.severity, account.succeeded);
        let is_news = attempts.count == 1 || rank(&account) > rank(&attempts.account);
        if is_news {
            attempts.account = account;
        }
        let linked = is_news || attempts.events.len() < LINKS;
        attempts.events.extend(linked.then_some(seq));
        linked
    }

    pub fn severity(&self) -> Option<Severity> {
        self.0.values().map(Finding::severity).max()
    }

    /// The gravest first.
    pub fn in_order(&self) -> Vec<(FindingKind, &Finding)> {
        let mut all: Vec<_> = self.0.iter().map(|(kind, finding)| (*kind, finding)).collect();
        all.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.severity()));
        all
    }

    pub fn accounts(&mut self) -> impl Iterator<Item = (FindingKind, &Text, &mut Account)> {
        let rows =
            self.0.iter_mut().flat_map(|(kind, it)| it.subjects.rows.iter_mut().map(|row| (*kind, row)));
        rows.map(|(kind, (subject, attempts))| (kind, subject, &mut attempts.account))
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(FindingKind, &Text, &Account) -> bool) {
        self.0.retain(|kind, finding| {
            finding.subjects.rows.retain(|subject, attempts| keeps(*kind, subject, &attempts.account));
            finding.count =
                finding.subjects.rows.values().map(|it| it.count).sum::<u64>() + finding.subjects.omitted;
            finding.count > 0
        });
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Titled<'a> {
            kind: FindingKind,
            title: &'a str,
            severity: Severity,
            #[serde(flatten)]
            finding: &'a Finding,
        }
        let titled = |(&kind, finding): (&FindingKind, _)| Titled {
            kind,
            title: kind.title(),
            severity: Finding::severity(finding),
            finding,
        };
        serializer.collect_seq(self.0.iter().map(titled))
    }
}
