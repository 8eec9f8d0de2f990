//! What a sandbox allows: parsed, validated and decided here, with no I/O.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Everything that a sandbox allows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Policy {
    pub mounts: Vec<Mount>,
    pub tools: Vec<PathBuf>,
    pub rootfs: Option<PathBuf>,
    pub hide: Vec<String>,
    pub out: Option<PathBuf>,
    pub changes: Option<PathBuf>,
    pub resume: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    /// A name without a value takes the host's.
    pub env: Vec<(String, Option<String>)>,
    pub secrets: Vec<String>,
    pub user: User,
    pub limits: Limits,
    pub allow_exec: Vec<String>,
    pub on_deny: OnDeny,
    pub trap: Trap,
    pub walls: Walls,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub host: PathBuf,
    pub guest: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    CopyOnWrite,
    ReadWrite,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub max_output: Option<u64>,
    pub cpus: Option<u32>,
    pub memory: u64,
    pub disk: u64,
    pub pids: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: None,
            cpu_time: None,
            max_output: None,
            cpus: None,
            memory: 2 << 30,
            disk: 1 << 30,
            pids: 512,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDeny {
    #[default]
    Errno,
    Kill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trap {
    #[default]
    Named,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Walls {
    #[default]
    Auto,
    None,
    Required,
}
