//! What one event shows by itself.

use std::borrow::Cow;

use super::activity::has_failed;
use super::{FindingKind, places};
use crate::audit::{Event, EventKind, FileAccess, Text, Verdict};
use crate::kernel::net::rules::DECOY;

impl FindingKind {
    /// What an event shows by itself, or `None` if it is routine.
    pub fn of(event: &Event) -> Option<Self> {
        let denied = event.verdict == Verdict::Deny;
        if event.kind == EventKind::Leak {
            Some(Self::Exfiltration)
        } else if matches!(event.kind, EventKind::Capture | EventKind::Planted | EventKind::Connection) {
            None
        } else if event.kind == EventKind::Request {
            // A rule for requests says more than a finding could.
            (denied || event.rule == Some(DECOY.into())).then_some(Self::Network)
        } else if event.kind == EventKind::Payload {
            // A datagram has no other event.
            event.url.is_none().then_some(Self::Network)
        } else if event.syscall.as_deref() == Some("ptrace") {
            // A program that traces itself learns whether somebody else does.
            (denied || event.target == Some(event.pid)).then_some(Self::Probing)
        } else if event.limit().is_some() {
            Some(Self::Limit)
        } else if let Some(path) = &event.path {
            Self::of_file(event, path.as_str())
        } else if event.destination().is_some() {
            // Only a rule leads out of the sandbox; all else is its private loopback. A client comes in.
            let is_client = event.syscall.as_deref() == Some("accept");
            (!is_client && event.verdict != Verdict::Fault && (denied || event.rule.is_some()))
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
        // What is read through a further name shows only under that.
        let reads = matches!(access, FileAccess::Read | FileAccess::ReadWrite | FileAccess::Link);
        let sought = denied || matches!(event.errno.as_deref(), Some("ENOENT" | "ENOTDIR" | "EACCES"));
        if persistence(event).is_some() {
            Some(Self::Persistence)
        } else if places::sign_of_sandbox(path).is_some() {
            Some(Self::Probing)
        } else if (reads || sought) && places::is_credential(path) {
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

/// What an event changes, or tries to, that would run a program later: the path, and what kind of place that is.
pub fn persistence(event: &Event) -> Option<(&Text, &'static str)> {
    let (path, access) = (event.path.as_ref()?, event.access?);
    let target = match access {
        FileAccess::Write | FileAccess::ReadWrite | FileAccess::Create => path,
        FileAccess::Rename | FileAccess::Link => event.new_path.as_ref()?,
        // A shell looks for a program before it runs it, and most sandboxes have none of these.
        FileAccess::Execute | FileAccess::Inspect => {
            return places::scheduler(event).map(|what| (path, what));
        }
        _ => return None,
    };
    let is_directory = event.syscall.as_deref().is_some_and(|name| name.starts_with("mkdir"));
    places::start_up(target.as_str()).filter(|_| !is_directory).map(|what| (target, what))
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
pub fn outcome(event: &Event) -> String {
    let rule = event.rule.as_ref().map(|rule| format!(": {}", rule.as_str())).unwrap_or_default();
    let outcome = match (event.verdict, event.errno.as_deref()) {
        _ if event.limit().is_some() => "reached".into(),
        (Verdict::Deny, _) => format!("refused{rule}"),
        _ if event.rule == Some(DECOY.into()) => "answered by the decoy".into(),
        _ if event.outside_view => "outside the view".into(),
        (_, Some("ENOENT")) => "not there".into(),
        (_, Some("ESRCH")) => "not in the sandbox".into(),
        (_, Some(errno)) if has_failed(event) => format!("failed with {errno}"),
        _ => format!("allowed{rule}"),
    };
    let asked = event.asked.as_ref().map(|asked| format!(", asked for as {}", asked.as_str()));
    outcome.chars().chain(asked.unwrap_or_default().chars()).take(300).collect()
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
            (r#""kind":"payload","address":"192.0.2.1:53","rule":"--net decoy""#, Network),
            (r#""kind":"leak","path":"/tmp/a""#, Exfiltration),
            (r#""path":"/home/user/.bashrc","access":"read_write""#, Persistence),
            (r#""path":"/tmp/a","new_path":"/work/.git/hooks/pre-push","access":"rename""#, Persistence),
            (r#""path":"/etc/cron.d/a","access":"write","outside_view":true,"errno":"ENOENT""#, Persistence),
            (r#""path":"/usr/bin/crontab","access":"inspect","errno":"ENOENT""#, Persistence),
            (r#""path":"/.dockerenv","access":"inspect","outside_view":true"#, Probing),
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
            r#""syscall":"accept","address":"192.0.2.1:5000","rule":"--publish 0.0.0.0:80:80""#,
            r#""path":"/home/user/.bashrc","access":"read""#,
            r#""path":"/work/node_modules/a/.bashrc","access":"write""#,
            r#""path":"/work/node_modules/a/test/id_rsa","access":"inspect","errno":"ENOENT""#,
            r#""path":"/work/.git/hooks/pre-push.sample","access":"write""#,
            r#""syscall":"read","verdict":"fault","errno":"EIO""#,
        ] {
            assert_eq!(kind(fields), None, "{fields}");
        }
    }
}
