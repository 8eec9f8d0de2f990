//! The event schema. docs/audit.md describes its JSON form.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Target, Text};

/// One thing that happened in a sandbox. Fields that do not apply are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Counts from 1. A gap means that events were dropped or lay below the level of detail.
    pub seq: u64,
    /// Nanoseconds since the sandbox started.
    #[serde(default)]
    pub time_ns: u64,
    /// The process, as the guest numbers it; 0 for the sandbox as a whole.
    #[serde(default)]
    pub pid: i32,
    /// The command that the process descends from, counted from 0 in a sandbox that runs several.
    #[serde(default, skip_serializing_if = "is_first")]
    pub job: u32,
    /// The thread, unless it is the process's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<i32>,
    /// What sort of event this is.
    #[serde(default, skip_serializing_if = "EventKind::is_call")]
    pub kind: EventKind,
    /// The system call's name.
    pub syscall: Option<Cow<'static, str>>,
    /// What the sandbox decided. An allowed call may still fail.
    #[serde(default)]
    pub verdict: Verdict,
    /// The error that the guest got, such as `ENOENT`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<Cow<'static, str>>,
    /// The guest path, absolute and with symlinks resolved as far as it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Text>,
    /// The new name, in a rename or a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_path: Option<Text>,
    /// The path as the guest spelt it, if that had `..` in it or the call was refused before any lookup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Text>,
    /// What the call does to `path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<FileAccess>,
    /// The path is not part of the view, as opposed to being simply missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outside_view: bool,
    /// What the call failed for want of, such as `fcntl F_NOTIFY`: Linux has it, and the sandbox does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unimplemented: Option<Text>,
    /// A socket address: `127.0.0.1:80`, `[::1]:80` or `unix:/path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Text>,
    /// A host name: `example.org` in a lookup, `example.org:443` in a connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Text>,
    /// A request's method, or `WEBSOCKET` for one that opens a WebSocket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Text>,
    /// A request's URL, with its path in normal form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Text>,
    /// The status of the response that the guest got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The names of the credentials that were added to a request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Text>,
    /// Why an allowed request or connection failed, where an errno does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Text>,
    /// The decoy secret: its file, or its variable after a `$`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Text>,
    /// How a decoy secret was wrapped, from the outside in: `plain`, or such as `base64, gzip`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Text>,
    /// The first bytes of a payload or a capture.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Text>,
    /// How many bytes it has in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Its name in the directory of `--capture`, if it was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The rule that denied, faulted or explicitly allowed the call, or the name of a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Text>,
    /// Bytes that the guest sent over a connection, or as the body of a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_sent: Option<u64>,
    /// Bytes that the guest received over a connection, or as the body of a response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_received: Option<u64>,
    /// The process that started this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<i32>,
    /// The arguments of a program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<Text>,
    /// The `#!` and ELF interpreters that a program needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interpreters: Vec<Text>,
    /// The file that a well-known interpreter was told to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<Text>,
    /// The processor time that a process had used, if SIGKILL ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<u64>,
    /// The process, or negated process group, to which a signal was sent; or the thread that is traced, or whose memory is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<i32>,
    /// The signal that was sent, or that ended the process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// The status with which the process exited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// How many events were dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The call's argument registers, from [`Level::Calls`] on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<u64>,
    /// The call and its result as strace would print them, at [`Level::Trace`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoded: Option<String>,
}

/// The clock of events, which the front and the supervisor share.
pub fn now_ns() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

fn is_first(job: &u32) -> bool {
    *job == 0
}

/// What sort of thing an [`Event`] records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A finished system call. A program's start is an `execve` with `argv`.
    #[default]
    Call,
    /// A new process.
    Spawn,
    /// The end of a process.
    Exit,
    /// A signal reached a process. Recorded at [`Level::Trace`] only.
    Signal,
    /// The guest asked for the address of `host`.
    Lookup,
    /// A connection with the outside has ended, after `bytes_sent` and `bytes_received`.
    Connection,
    /// The limit named by `rule` was reached.
    Limit,
    /// `count` events could not be recorded.
    Dropped,
    /// A request through the HTTP gateway has ended.
    Request,
    /// The guest sent bytes to the decoy: a request, a datagram or a part of a stream.
    Payload,
    /// A file that had been written in this run was about to be run.
    Capture,
    /// The decoy `secret` was planted.
    Planted,
    /// The decoy `secret` turned up in a request, a name, the output or a file.
    Leak,
    /// The process has become the tracer of thread `target`.
    Attach,
    /// A kind that a later release added.
    #[serde(other)]
    Other,
}

impl EventKind {
    fn is_call(&self) -> bool {
        *self == Self::Call
    }
}

/// What the sandbox decided about a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The call was carried out.
    #[default]
    Allow,
    /// The sandbox refused it.
    Deny,
    /// A failure was injected.
    Fault,
}

/// What a call does to the file that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileAccess {
    /// Looks at its metadata, or enters it.
    Inspect,
    /// Opens it for reading.
    Read,
    /// Runs it.
    Execute,
    /// Opens it for writing, which may create it, or truncates it.
    Write,
    /// Opens it for both reading and writing.
    ReadWrite,
    /// Makes a directory, a symlink or a special file.
    Create,
    /// Gives it the further name `new_path`.
    Link,
    /// Moves it to `new_path`.
    Rename,
    /// Removes it.
    Delete,
    /// Changes its mode, owner, times or extended attributes.
    Attributes,
}

impl FileAccess {
    /// The spelling in audit logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Inspect => "inspect",
            Self::Read => "read",
            Self::Execute => "execute",
            Self::Write => "write",
            Self::ReadWrite => "read_write",
            Self::Create => "create",
            Self::Link => "link",
            Self::Rename => "rename",
            Self::Delete => "delete",
            Self::Attributes => "attributes",
        }
    }

    /// Whether the access needs a writable mount.
    pub fn writes(self) -> bool {
        !matches!(self, Self::Inspect | Self::Read | Self::Execute)
    }
}

/// How much is recorded. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// Denials, injected faults, limits, lookups outside the view, and what is not implemented.
    Denials,
    /// Every call on a path or an address that failed.
    Failures,
    /// Processes, files opened or changed, signals sent, and the network.
    #[default]
    Access,
    /// Every call that the supervisor sees, which with `--trap all` is every call.
    Calls,
    /// Each call's decoded arguments and result, the first bytes of its data included.
    Trace,
}

impl Event {
    /// An otherwise empty event that happens now.
    pub(crate) fn now(kind: EventKind, pid: i32) -> Self {
        Self { kind, pid, time_ns: now_ns(), ..Self::default() }
    }

    pub(crate) fn with_target(self, target: &Target) -> Self {
        let text = Some(target.to_string().into());
        if matches!(target, Target::Name(..)) {
            Self { host: text, ..self }
        } else {
            Self { address: text, ..self }
        }
    }

    /// The lowest level of detail that includes this event.
    pub fn level(&self) -> Level {
        let touches_file = self.path.is_some() && self.access != Some(FileAccess::Inspect);
        match self.kind {
            _ if self.verdict != Verdict::Allow || self.outside_view || self.unimplemented.is_some() => {
                Level::Denials
            }
            EventKind::Limit | EventKind::Dropped | EventKind::Leak => Level::Denials,
            EventKind::Signal => Level::Trace,
            _ if self.failure.is_some() => Level::Failures,
            EventKind::Call
                if self.errno.is_some() && (self.path.is_some() || self.destination().is_some()) =>
            {
                Level::Failures
            }
            EventKind::Call if !touches_file && self.destination().is_none() && self.target.is_none() => {
                Level::Calls
            }
            _ => Level::Access,
        }
    }

    /// The host name of a network event, or else its address.
    pub fn destination(&self) -> Option<&Text> {
        self.host.as_ref().or(self.address.as_ref())
    }

    /// How a request is named: by its method and URL or, if it had none, by its destination.
    pub(crate) fn request(&self) -> Option<Text> {
        (self.kind == EventKind::Request).then(|| self.place().unwrap_or_else(|| "the gateway".into()))
    }

    /// Where something went: in a request, to a destination or into a file.
    pub(crate) fn place(&self) -> Option<Text> {
        match (&self.method, &self.url) {
            (Some(method), Some(url)) => Some([method.to_bytes(), url.to_bytes()].join(&b' ')[..].into()),
            _ => self.destination().or(self.path.as_ref()).cloned(),
        }
    }

    /// The limit that was reached, or that the call was denied for.
    pub(crate) fn limit(&self) -> Option<&str> {
        let rule = self.rule.as_ref()?.as_str();
        if self.kind == EventKind::Limit {
            Some(rule)
        } else {
            rule.trim_start_matches("--").strip_suffix(" limit").filter(|_| self.verdict == Verdict::Deny)
        }
    }

    /// Whether the call was allowed and did not fail.
    pub fn succeeded(&self) -> bool {
        self.verdict == Verdict::Allow && self.errno.is_none()
    }

    /// Every field whose content the guest can choose, `decoded` aside.
    pub(super) fn texts_mut(&mut self) -> impl Iterator<Item = &mut Text> {
        [
            &mut self.path,
            &mut self.new_path,
            &mut self.asked,
            &mut self.address,
            &mut self.host,
            &mut self.method,
            &mut self.url,
            &mut self.failure,
            &mut self.data,
            &mut self.script,
            &mut self.rule,
            &mut self.unimplemented,
        ]
        .into_iter()
        .flatten()
        .chain(&mut self.argv)
        .chain(&mut self.interpreters)
    }
}
