//! The part of a policy that the supervisor enforces, parsed and checked by the front.
//!
//! It has no host path and no variable's value. Timeouts, output and the limits on traffic are the front's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fault, NetworkPolicy, Syscalls};
use crate::kernel::table::Row;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub user: User,
    /// The user's supplementary groups.
    pub groups: Vec<u32>,
    pub limits: Limits,
    pub network: NetworkPolicy,
    /// Patterns for [`Globs`](super::Globs), as are those of `allow_exec`.
    pub hide: Vec<String>,
    /// If empty, any program may be executed.
    pub allow_exec: Vec<String>,
    /// The names of the variables whose values are masked in events.
    pub secrets: Vec<String>,
    pub syscalls: Syscalls,
    pub faults: Vec<Fault>,
    pub seed: u64,
    pub kill_on_deny: bool,
    pub trap_all: bool,
    pub fast_calls: bool,
}

impl Config {
    /// Whether the supervisor must see the calls of `row` even where the table makes them direct.
    pub fn watches(&self, row: &Row) -> bool {
        self.trap_all || self.syscalls.may_deny(row) || self.faults.iter().any(|fault| fault.names(row))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub cpu_time: Option<Duration>,
    pub cpus: Option<u32>,
    pub memory: u64,
    pub disk: u64,
    pub pids: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl Default for User {
    fn default() -> Self {
        Self { uid: 1000, gid: 1000 }
    }
}

/// Where writes to a mount go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    ReadOnly,
    CopyOnWrite,
    ReadWrite,
}
