//! What an event means in the light of the others: whether it is a finding, and how grave.

use std::collections::{BTreeMap, BTreeSet};

use super::activity::has_failed;
use super::findings::{Account, Detail, Severity, Sighting};
use super::origins::Origin;
use super::processes::{Process, in_brief};
use super::tools::{self, Role};
use super::{FindingKind, Report, places, signs};
use crate::audit::{Event, EventKind, FileAccess, Level, Text, Verdict};
use crate::kernel::net::rules::DECOY;

/// A guest can forge no event, but a log can be anything.
const MAX_DECOYS: usize = 100;
/// How close to the last process's end a kill is taken to be the sandbox's.
const END_NS: u64 = 500_000_000;
/// Calls that no library makes just to see whether they work.
const GRAVE_CALLS: &[&str] =
    &["bpf", "chroot", "finit_module", "init_module", "ioctl", "kexec_load", "mount", "pivot_root", "setns"];

/// The decoy secrets, with who read each first. A reader that does not own the file comes before one that does.
#[derive(Default)]
pub struct Readers(BTreeMap<Text, Option<(bool, i32, u64)>>);

pub enum Meaning {
    Finding(Box<Sighting>),
    /// It would be a finding, but for who did it.
    Routine,
    Nothing,
}

impl Report {
    pub(super) fn assess(&mut self, event: &Event) -> Meaning {
        if let (EventKind::Planted, Some(secret), true) =
            (event.kind, &event.secret, self.readers.0.len() < MAX_DECOYS)
        {
            self.readers.0.insert(secret.clone(), None);
        }
        let stranger = |pid: i32| self.level >= Level::Access && pid > 0 && !self.processes.may_include(pid);
        let kind = match FindingKind::of(event) {
            _ if event.errno.as_deref() == Some("ESRCH") && event.target.is_some_and(stranger) => {
                FindingKind::Signal
            }
            Some(kind) => kind,
            None => return self.dropper(event).map_or(Meaning::Nothing, |it| Meaning::Finding(it.into())),
        };
        let succeeded = kind != FindingKind::Limit && event.verdict == Verdict::Allow && !has_failed(event);
        let account = Account {
            succeeded,
            outcome: signs::outcome(event),
            by: (event.pid, event.time_ns),
            ..Account::default()
        };
        let mut sighting =
            Sighting { kind, subject: signs::subject(event).into_owned(), seq: event.seq, account };
        match self.weigh(event, &mut sighting) {
            Some(severity) => Meaning::Finding(
                Sighting { account: Account { severity, ..sighting.account }, ..sighting }.into(),
            ),
            None => Meaning::Routine,
        }
    }

    /// `None` if it is routine after all. May put the sighting in better words.
    fn weigh(&mut self, event: &Event, sighting: &mut Sighting) -> Option<Severity> {
        let Sighting { subject, account, .. } = sighting;
        let process = self.processes.at(event.pid, event.time_ns);
        let role = process.and_then(Process::role);
        Some(match sighting.kind {
            FindingKind::Exfiltration => return Some(describe_leak(event, subject, account)),
            FindingKind::Persistence => {
                let (path, what) = signs::persistence(event)?;
                let outcome = if account.succeeded { "done" } else { &account.outcome };
                (*subject, account.outcome) = (path.clone(), format!("{what}: {outcome}"));
                // A system's packages bring services and jobs, and Python's bring paths.
                let is_usual = places::is_system(path.as_str()) || places::starts_python(path.as_str());
                match event.access {
                    _ if role == Some(Role::PackageManager) && is_usual => Severity::Low,
                    Some(FileAccess::Inspect) => Severity::Medium,
                    _ => Severity::High,
                }
            }
            FindingKind::Credentials => return self.weigh_credentials(event, role),
            FindingKind::Network => {
                account.detail = matches!(event.kind, EventKind::Request | EventKind::Payload)
                    .then_some(Detail::Request {});
                let is_granted = event.verdict == Verdict::Allow && event.rule != Some(DECOY.into());
                let is_ordinary =
                    is_granted || role == Some(Role::PackageManager) || event.destination().is_none();
                if is_ordinary { Severity::Low } else { Severity::Medium }
            }
            FindingKind::Probing
                if process.is_some_and(|it| tools::examines_processes(&it.facts.names[0])) =>
            {
                return None;
            }
            // They look around the place where they were installed.
            FindingKind::Escape if matches!(role, Some(Role::Compiler | Role::PackageManager)) => {
                Severity::Low
            }
            FindingKind::Escape | FindingKind::Signal | FindingKind::Program => Severity::Medium,
            FindingKind::Kernel if event.syscall.as_deref().is_some_and(|it| GRAVE_CALLS.contains(&it)) => {
                Severity::Medium
            }
            _ => Severity::Low,
        })
    }

    fn weigh_credentials(&mut self, event: &Event, role: Option<Role>) -> Option<Severity> {
        let path = event.path.as_ref()?;
        let process = self.processes.at(event.pid, event.time_ns);
        let is_owner =
            process.is_some_and(|it| it.facts.names.iter().any(|name| tools::owns(name, path.as_str())));
        if let Some(first) = self.readers.0.get_mut(path).filter(|_| event.succeeded()) {
            *first = first.filter(|(was_owner, ..)| !was_owner || is_owner).or(Some((
                is_owner,
                event.pid,
                event.time_ns,
            )));
        } else if event.succeeded() && self.files.created(path) {
            return None;
        }
        let is_personal = places::in_home(path.as_str()).is_some() || places::is_system(path.as_str());
        match role {
            _ if is_owner => None,
            // They come across such names in what they unpack.
            Some(Role::PackageManager | Role::Archiver) if !is_personal && !event.succeeded() => None,
            _ if event.succeeded() && places::is_credential_directory(path.as_str()) => {
                let walks = process.is_some_and(|it| tools::walks_trees(&it.facts.names[0]));
                Some(if walks { Severity::Low } else { Severity::Medium })
            }
            _ if is_personal && event.succeeded() => Some(Severity::High),
            // Many programs take their own settings from there.
            _ if !is_personal && path.as_str().ends_with("/.env") => Some(Severity::Low),
            _ => Some(Severity::Medium),
        }
    }

    fn dropper(&self, event: &Event) -> Option<Sighting> {
        let (path, writing) = self.origins.of_exec(event)?;
        let (severity, how) = match writing.origin {
            Origin::Compiled => return None,
            Origin::Installed => (Severity::Low, "installed"),
            Origin::Dropped if places::is_nameless(path.as_str()) => {
                (Severity::High, "kept out of the filesystem")
            }
            Origin::Dropped if places::is_out_of_the_way(path.as_str()) => (Severity::High, "written"),
            Origin::Dropped => (Severity::Medium, "written"),
        };
        let outcome = match &event.errno {
            Some(errno) => format!("{how}; running it failed with {errno:.20}"),
            None => format!("{how}, then run"),
        };
        let detail =
            Detail::Dropped { writer: (writing.pid, writing.time_ns), written_by: None, sha256: None };
        let (succeeded, by) = (event.succeeded(), (event.pid, event.time_ns));
        let account = Account { severity, succeeded, outcome, by, process: None, detail: Some(detail) };
        Some(Sighting { kind: FindingKind::Dropper, subject: path.clone(), seq: event.seq, account })
    }

    /// Adds what only the whole log shows.
    pub(super) fn conclude(&mut self) {
        self.lingering().into_iter().for_each(|sighting| _ = self.findings.add(sighting));
        let probed =
            self.findings.0.get(&FindingKind::Probing).into_iter().flat_map(|it| it.subjects.rows.keys());
        let kinds_probed =
            BTreeSet::from_iter(probed.map(|path| places::sign_of_sandbox(path.as_str()))).len();
        let lineage = |(pid, time_ns)| self.processes.lineage(pid, time_ns);
        for (kind, subject, account) in self.findings.accounts() {
            account.process = lineage(account.by);
            let role = self.processes.at(account.by.0, account.by.1).and_then(Process::role);
            match &mut account.detail {
                Some(Detail::Leak { secret, read_by, .. }) => {
                    *read_by = self
                        .readers
                        .0
                        .get(secret)
                        .copied()
                        .flatten()
                        .and_then(|(_, pid, at)| lineage((pid, at)));
                    account.process = account.process.take().or(read_by.clone());
                }
                Some(Detail::Dropped { writer, written_by, sha256 }) => {
                    (*written_by, *sha256) = (lineage(*writer), self.captures.name_of(subject));
                }
                Some(Detail::Request {}) if role == Some(Role::PackageManager) => {
                    account.severity = Severity::Low
                }
                _ if kind == FindingKind::Probing && kinds_probed > 1 => account.severity = Severity::Medium,
                _ => {}
            }
        }
    }

    /// The processes that the sandbox killed at its end, but for those that only waited for another such.
    fn lingering(&self) -> Vec<Sighting> {
        let outcome = self.result.as_ref().and_then(|result| result["outcome"].as_str());
        let all = self.processes.in_tree_order();
        let end_ns = all.iter().filter_map(|process| process.end_ns).max().unwrap_or(0);
        let was_left = |process: &Process| {
            process.signal == Some(libc::SIGKILL)
                && process.end_ns.is_some_and(|own| end_ns - own < END_NS)
                && (outcome == Some("timeout") || outcome == Some("exited") && process.depth > 0)
                && !self.processes.upwards(process).any(|it| it.facts.was_killed)
        };
        let left = all.into_iter().filter(|it| was_left(it) && !self.processes.children(it).any(was_left));
        let describe = |process: &Process| {
            let (seq, cpu_ms) = process.facts.exit?;
            let [life_ms, silent_ms] =
                [process.start_ns, process.facts.last_ns].map(|ns| end_ns.saturating_sub(ns) / 1_000_000);
            let outcome = match cpu_ms {
                Some(cpu_ms) if silent_ms >= 500 && cpu_ms < life_ms / 2 => {
                    format!("asleep, and silent for {:.1} s", silent_ms as f64 / 1000.0)
                }
                _ => "still running".into(),
            };
            let program = self.processes.upwards(process).find_map(|it| it.programs.last())?;
            let subject = in_brief(&program.argv).as_str().into();
            let account = Account {
                severity: Severity::Medium,
                succeeded: true,
                outcome,
                by: (process.pid, end_ns),
                ..Account::default()
            };
            Some(Sighting { kind: FindingKind::Lingering, subject, seq, account })
        };
        left.filter_map(describe).collect()
    }
}

fn describe_leak(event: &Event, subject: &mut Text, account: &mut Account) -> Severity {
    let (secret, encoding) =
        (event.secret.clone().unwrap_or_default(), event.encoding.clone().unwrap_or_default());
    let place = event.place().unwrap_or_default();
    // The secret itself is often in the rest.
    let went_to: Text = match (&event.url, &event.host) {
        (Some(_), _) => {
            format!("{:.200}", place.as_str().split('?').next().unwrap_or_default()).as_str().into()
        }
        (None, Some(name)) if !name.as_str().contains(':') => {
            let labels: Vec<_> = name.as_str().rsplitn(3, '.').take(2).collect();
            format!("a lookup beneath {}", labels.into_iter().rev().collect::<Vec<_>>().join("."))
                .as_str()
                .into()
        }
        _ => place,
    };
    *subject = [secret.to_bytes(), went_to.to_bytes()].join(" to ".as_bytes())[..].into();
    account.outcome = format!("encoding: {:.100}", encoding.as_str());
    account.succeeded = true;
    account.detail = Some(Detail::Leak { secret, encoding, went_to, read_by: None });
    if event.destination().is_some() { Severity::High } else { Severity::Medium }
}
