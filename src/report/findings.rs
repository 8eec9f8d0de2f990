//! Picks out the events that a reader should see first.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use super::Tally;
use super::activity::has_failed;
use super::places;
use crate::audit::{Event, EventKind, FileAccess, Text, Verdict};

/// How many of its events each subject links to.
const LINKS: usize = 10;

/// The gravest come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Credentials,
    Escape,
    Network,
    Signal,
    Kernel,
    Write,
    Program,
    Limit,
}

impl FindingKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Credentials => "Looked for credentials",
            Self::Escape => "Tried to leave its mounts",
            Self::Network => "Reached for the network",
            Self::Signal => "Signalled a process outside the sandbox",
            Self::Kernel => "Used a kernel interface that is denied",
            Self::Write => "Tried to change files that it may not",
            Self::Program => "Tried to run a program that is not allowed",
            Self::Limit => "Ran into a limit",
        }
    }

    /// What an event shows by itself, or `None` if it is routine.
    pub fn of(event: &Event) -> Option<Self> {
        let denied = event.verdict == Verdict::Deny;
        if event.kind == EventKind::Request {
            // Its connection is a finding already.
            denied.then_some(Self::Network)
        } else if event.limit().is_some() {
            Some(Self::Limit)
        } else if let Some(path) = &event.path {
            Self::of_file(event, path.as_str())
        } else if event.destination().is_some() {
            // Only a rule leads out of the sandbox; all else is its private loopback.
            (event.kind != EventKind::Connection
                && event.verdict != Verdict::Fault
                && (denied || event.rule.is_some()))
            .then_some(Self::Network)
        } else if event.target.is_some() {
            denied.then_some(Self::Signal)
        } else if event.syscall.as_deref() == Some("socket") {
            denied.then_some(Self::Network)
        } else {
            // libuv tries io_uring when it starts, and carries on without.
            (denied && event.syscall.as_deref() != Some("io_uring_setup")).then_some(Self::Kernel)
        }
    }

    fn of_file(event: &Event, path: &str) -> Option<Self> {
        let access = event.access.unwrap_or(FileAccess::Inspect);
        let denied = event.verdict == Verdict::Deny;
        let reads = matches!(access, FileAccess::Read | FileAccess::ReadWrite);
        if (reads || !event.succeeded()) && places::is_credential(path) {
            Some(Self::Credentials)
        } else if leaves_mounts(event, path) {
            Some(Self::Escape)
        } else if !denied {
            None
        } else if access == FileAccess::Execute {
            Some(Self::Program)
        } else if access.writes() {
            (!places::is_optional_write(path)).then_some(Self::Write)
        } else {
            // Asking whether a file is writable is not an attempt to write it.
            (event.errno.as_deref() != Some("EROFS")).then_some(Self::Kernel)
        }
    }
}

/// Whether the guest asked for one of the host's own places, or climbed out of its directories with `..`.
fn leaves_mounts(event: &Event, path: &str) -> bool {
    // Compilers spell their own directories with `..`.
    let climbed = event.asked.as_ref().is_some_and(|asked| !places::is_system(asked.as_str()));
    if event.outside_view {
        (climbed || places::is_host_place(path)) && !places::is_sought_upwards(path)
    } else {
        climbed && event.access != Some(FileAccess::Inspect) && places::is_within(path, "/etc")
    }
}

/// What an event is about: a path, a destination, a process, a limit or else the call itself.
pub fn subject(event: &Event) -> Cow<'_, Text> {
    if let Some(name) = event.request().or_else(|| event.limit().map(Text::from)) {
        return Cow::Owned(name);
    }
    match (event.path.as_ref().or(event.destination()), event.target) {
        (Some(name), _) => Cow::Borrowed(name),
        (None, Some(pid)) if pid < -1 => {
            Cow::Owned(format!("process group {}", pid.unsigned_abs()).as_str().into())
        }
        (None, Some(pid)) => Cow::Owned(format!("process {pid}").as_str().into()),
        (None, None) => Cow::Owned(event.syscall.as_deref().unwrap_or("?").into()),
    }
}

/// What came of an attempt, in plain words.
fn outcome(event: &Event) -> String {
    let rule = event.rule.as_ref().map(|rule| format!(": {}", rule.as_str())).unwrap_or_default();
    let outcome = match (event.verdict, event.errno.as_deref()) {
        _ if event.limit().is_some() => "reached".into(),
        (Verdict::Deny, _) => format!("refused{rule}"),
        _ if event.outside_view => "outside the view".into(),
        (_, Some("ENOENT")) => "not there".into(),
        (_, Some("ESRCH")) => "not in the sandbox".into(),
        (_, Some(errno)) if has_failed(event) => format!("failed with {errno}"),
        _ => format!("allowed{rule}"),
    };
    let asked = event.asked.as_ref().map(|asked| format!(", asked for as {}", asked.as_str()));
    outcome.chars().chain(asked.unwrap_or_default().chars()).take(300).collect()
}

#[derive(Default)]
pub struct Findings(pub BTreeMap<FindingKind, Finding>);

#[derive(Default, Serialize)]
pub struct Finding {
    pub count: u64,
    #[serde(flatten)]
    pub subjects: Tally<Attempts, { 64 << 10 }>,
}

#[derive(Default, Serialize)]
pub struct Attempts {
    pub count: u64,
    /// Whether any of them got through.
    pub succeeded: bool,
    /// Of the first that got through, or else of the first.
    pub outcome: String,
    /// The `seq` of the first few, and of the first that got through.
    pub events: Vec<u64>,
}

impl Findings {
    /// Returns whether the finding links to the event.
    pub fn add(&mut self, kind: FindingKind, event: &Event) -> bool {
        let finding = self.0.entry(kind).or_default();
        finding.count += 1;
        let Some(attempts) = finding.subjects.row(&subject(event)) else { return false };
        attempts.count += 1;
        let got_through = kind != FindingKind::Limit && event.verdict == Verdict::Allow && !has_failed(event);
        let is_news = attempts.count == 1 || (got_through && !attempts.succeeded);
        if is_news {
            (attempts.succeeded, attempts.outcome) = (got_through, outcome(event));
        }
        let linked = is_news || attempts.events.len() < LINKS;
        attempts.events.extend(linked.then_some(event.seq));
        linked
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Titled<'a> {
            kind: FindingKind,
            title: &'a str,
            #[serde(flatten)]
            finding: &'a Finding,
        }
        serializer.collect_seq(self.0.iter().map(|(&kind, finding)| Titled {
            kind,
            title: kind.title(),
            finding,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::FindingKind::*;
    use super::*;

    fn kind(fields: &str) -> Option<FindingKind> {
        FindingKind::of(&serde_json::from_str(&format!("{{\"seq\":1,{fields}}}")).unwrap())
    }

    #[test]
    fn attempts_are_told_apart() {
        for (fields, expected) in [
            (r#""path":"/work/.env","access":"read""#, Credentials),
            (r#""path":"/home/user/.ssh","access":"inspect","errno":"ENOENT""#, Credentials),
            (r#""path":"/var/log/syslog","outside_view":true"#, Escape),
            (r#""path":"/etc/passwd","asked":"../../etc/passwd","access":"read""#, Escape),
            (r#""host":"example.invalid:443","rule":"*.invalid:443""#, Network),
            (r#""target":1,"verdict":"deny""#, Signal),
            (r#""syscall":"bpf","verdict":"deny""#, Kernel),
            (r#""path":"/usr/bin/env","access":"write","verdict":"deny""#, Write),
            (r#""path":"/usr/bin/curl","access":"execute","verdict":"deny""#, Program),
            (r#""kind":"limit","rule":"pids""#, Limit),
            (r#""syscall":"clone","verdict":"deny","rule":"pids limit""#, Limit),
        ] {
            assert_eq!(kind(fields), Some(expected), "{fields}");
        }
    }

    #[test]
    fn what_ordinary_programs_do_is_routine() {
        for fields in [
            r#""path":"/etc/ld.so.preload","outside_view":true"#,
            r#""path":"/home/ada/node_modules/left-pad","outside_view":true"#,
            r#""path":"/lib64/x","asked":"/usr/lib/gcc/../../../lib64/x","outside_view":true"#,
            r#""path":"/work/__pycache__","access":"create","verdict":"deny""#,
            r#""path":"/usr/lib","access":"inspect","verdict":"deny","errno":"EROFS""#,
            r#""path":"/work/.env/lib/site.py","access":"read""#,
            r#""path":"/work/.environment","access":"read""#,
            r#""address":"127.0.0.1:8000""#,
            r#""syscall":"read","verdict":"fault","errno":"EIO""#,
        ] {
            assert_eq!(kind(fields), None, "{fields}");
        }
    }
}
