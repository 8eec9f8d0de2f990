//! Where a sandbox's events go: the audit log and listeners.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::{Policy, Trap};
use crate::audit::{Event, Level};

/// Stays in the front: the supervisor learns only the level of detail.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub log: Option<PathBuf>,
    pub level: Option<Level>,
    pub max_bytes: Option<u64>,
    pub appends: bool,
    pub listeners: Vec<Listener>,
    pub hints: bool,
    /// How many bytes of a string a trace shows, if not the usual number.
    pub shown_bytes: Option<usize>,
}

#[derive(Clone)]
pub struct Listener {
    pub level: Level,
    pub hear: Arc<dyn Fn(&Event) + Send + Sync>,
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("level", &self.level).finish_non_exhaustive()
    }
}

impl PartialEq for Listener {
    fn eq(&self, other: &Self) -> bool {
        self.level == other.level && Arc::ptr_eq(&self.hear, &other.hear)
    }
}

// Not derived, since the supervisor shares `Level` and its code names no clap.
impl ValueEnum for Level {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Denials, Self::Failures, Self::Access, Self::Calls, Self::Trace]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Denials => "denials",
            Self::Failures => "failures",
            Self::Access => "access",
            Self::Calls => "calls",
            Self::Trace => "trace",
        }))
    }
}

impl Policy {
    /// `--trap all` raises the default level to every call.
    pub(crate) fn audit_level(&self) -> Level {
        self.account.level.unwrap_or(if self.trap == Trap::All { Level::Calls } else { Level::Access })
    }

    /// Writes an audit log, as JSON Lines. It may not lie where the guest can write.
    pub fn audit(mut self, file: impl Into<PathBuf>, level: Level) -> Self {
        (self.account.log, self.account.level) = (Some(file.into()), Some(level));
        self
    }

    /// Caps the events in the audit log, by default at 256 MiB. Those that do not fit are counted.
    pub fn audit_max(mut self, bytes: u64) -> Self {
        self.account.max_bytes = Some(bytes);
        self
    }

    /// Adds to the audit log, which is otherwise emptied first.
    pub fn audit_append(mut self, appends: bool) -> Self {
        self.account.appends = appends;
        self
    }

    /// Keeps what [`Status::hints`](crate::Status::hints) needs. That costs as much as a listener for failures.
    pub fn hints(mut self, wanted: bool) -> Self {
        self.account.hints = wanted;
        self
    }

    /// Calls `listener` with each event up to `level`, in order and with secrets masked.
    ///
    /// Events come within about 10 ms, and all of a command's come before its result. The listener runs on
    /// the thread that keeps the sandbox's timeouts, so it must neither block nor use the sandbox.
    ///
    /// ```
    /// use fumehood::{Command, Level, Policy, Verdict};
    ///
    /// let (sender, events) = std::sync::mpsc::channel();
    /// let policy = Policy::new().on_event(Level::Denials, move |event| drop(sender.send(event.clone())));
    /// Command::with_policy("mkdir", policy).arg("/usr/mine").output()?;
    ///
    /// let denial = events.try_iter().find(|event| event.verdict == Verdict::Deny).unwrap();
    /// assert_eq!(denial.path.unwrap().as_str(), "/usr/mine");
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn on_event(mut self, level: Level, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.account.listeners.push(Listener { level, hear: Arc::new(listener) });
        self
    }
}
