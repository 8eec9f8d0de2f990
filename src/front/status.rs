//! How a command ended, and what it used.

use std::fmt;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::hints::{Failures, Reader};
use crate::audit::Text;
use crate::policy::Policy;

/// Why a command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It exited with this code.
    Exited(u8),
    /// This signal ended it.
    Signaled(i32),
    /// It ran out of wall-clock time.
    Timeout,
    /// The sandbox ran out of CPU time.
    Cpu,
    /// The sandbox ran out of memory.
    Memory,
    /// Its files kept growing past the disk limit, although its writes were failing.
    Disk,
    /// It wrote more than the limit on output.
    Output,
    /// It did something that the policy ends a run for, as described.
    Policy(String),
}

/// How a command ended, and what it used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Why it ended.
    pub outcome: Outcome,
    /// The time from its start to its end.
    pub wall_time: Duration,
    /// User and system time, its descendants' included.
    pub cpu_time: Duration,
    /// The most resident memory seen, in bytes.
    pub peak_memory: u64,
    /// How many calls the sandbox refused while it ran.
    pub denied: u64,
    /// The limits that were reached, named as their options are, such as `pids`.
    pub limits_hit: Vec<String>,
    /// The limits that could not be passed at all. The supervisor measured the others, which may overshoot.
    pub exact_limits: Vec<String>,
    /// The outer walls that stood: `namespaces` and `landlock`.
    pub walls: Vec<String>,
    /// A line for whatever was left out of the policy's output directory or saved changes, if the command had a
    /// sandbox of its own.
    pub notices: Vec<String>,
    /// Why fumehood sent the signal of an [`Outcome::Signaled`], if it did so of its own accord.
    pub kill_reason: Option<String>,
    /// The names of the first 8 programs that were killed because the command's own process had ended.
    pub left_running: Vec<Text>,
    pub(crate) failures: Failures,
}

/// A finished command with what it wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub status: Status,
    /// Its standard output, if that was captured.
    pub stdout: Vec<u8>,
    /// Its standard error, if that was captured.
    pub stderr: Vec<u8>,
}

impl Status {
    /// Whether the command exited with 0.
    pub fn success(&self) -> bool {
        self.outcome == Outcome::Exited(0)
    }

    /// If the command failed under [`Policy::hints`](crate::Policy::hints), a line for each of the last few things
    /// that were refused, outside the view or not implemented, with the flag that would help.
    ///
    /// This looks for the missing files on the host, and the lines tell which it has. So keep them from
    /// whoever wrote the guest's code. They are safe to print on a terminal.
    ///
    /// ```
    /// use fumehood::{Command, Policy};
    ///
    /// let output = Command::with_policy("cat", Policy::new().hints(true)).arg("README.md").output()?;
    /// assert_eq!(output.status.hints(), ["/work/README.md is not in the sandbox; --ro README.md would show it"]);
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn hints(&self) -> Vec<String> {
        if self.success() { Vec::new() } else { self.failures.hints(Reader::Operator) }
    }

    /// Says what was killed when the command exited, if anything.
    pub(crate) fn killed_at_exit(&self) -> Option<String> {
        let names: Vec<_> = self.left_running.iter().map(ToString::to_string).collect();
        (matches!(self.outcome, Outcome::Exited(_)) && !names.is_empty())
            .then(|| format!("killed what the command left running ({})", names.join(", ")))
    }

    /// Says what fumehood killed and why, with the option that decides it.
    pub(crate) fn explanation(&self, policy: &Policy) -> Option<String> {
        let outcome = &self.outcome;
        match (outcome, outcome.limit()) {
            (Outcome::Timeout, _) => {
                Some(format!("{outcome} after {:?} (--timeout)", policy.limits.timeout.unwrap_or_default()))
            }
            (_, Some(option)) => Some(format!("the command {outcome} (--{option})")),
            (Outcome::Policy(_), _) => Some(outcome.to_string()),
            (Outcome::Signaled(_), _) => self.kill_reason.clone(),
            _ => self.killed_at_exit().map(|line| line + "; if that is a daemon, --wait all lets it run"),
        }
    }
}

impl Outcome {
    pub(crate) fn of_wait_status(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signaled(libc::WTERMSIG(status))
        } else {
            Self::Exited(libc::WEXITSTATUS(status) as u8)
        }
    }

    /// The status that the `fumehood` command exits with.
    ///
    /// ```
    /// # use fumehood::Outcome;
    /// assert_eq!(Outcome::Signaled(15).status(), 143);
    /// assert_eq!(Outcome::Timeout.status(), 124);
    /// ```
    pub fn status(&self) -> u8 {
        match self {
            Self::Exited(code) => *code,
            Self::Signaled(signal) => 128 | *signal as u8,
            Self::Timeout | Self::Cpu => 124,
            Self::Memory | Self::Disk | Self::Output | Self::Policy(_) => 137,
        }
    }

    /// Its name in a result file.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Signaled(_) => "signaled",
            Self::Timeout => "timeout",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Disk => "disk",
            Self::Output => "output",
            Self::Policy(_) => "policy",
        }
    }

    /// The option whose limit ended the command.
    pub(crate) fn limit(&self) -> Option<&'static str> {
        match self {
            Self::Timeout => Some("timeout"),
            Self::Cpu => Some("cpu-time"),
            Self::Memory => Some("memory"),
            Self::Disk => Some("disk"),
            Self::Output => Some("max-output"),
            Self::Exited(_) | Self::Signaled(_) | Self::Policy(_) => None,
        }
    }

    /// Whether the sandbox ended the command.
    pub(crate) fn is_imposed(&self) -> bool {
        !matches!(self, Self::Exited(_) | Self::Signaled(_))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with {code}"),
            Self::Signaled(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "killed by {signal}"),
                Err(_) => write!(f, "killed by signal {number}"),
            },
            Self::Timeout => f.write_str("timed out"),
            Self::Cpu => f.write_str("ran out of CPU time"),
            Self::Memory => f.write_str("ran out of memory"),
            Self::Disk => f.write_str("ran out of disk"),
            Self::Output => f.write_str("wrote too much output"),
            // As an error, the reason has its control characters escaped.
            Self::Policy(reason) => write!(f, "killed by the policy: {}", crate::Error::new(reason)),
        }
    }
}
