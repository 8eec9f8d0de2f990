//! What a sandbox allows: parsed, validated and written back here. The supervisor gets only a `Config`.

mod account;
mod base;
mod builder;
mod calls;
mod condition;
mod config;
mod fault;
mod file;
mod flags;
mod globs;
mod http;
mod lifetime;
mod mount;
mod network;
mod options;
mod proxy;
mod setting;
#[cfg(test)]
mod tests;
mod text;
mod triage;
mod twins;
mod units;
mod url_path;
mod values;
mod write;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use account::Listener;
pub use base::local_image;
pub use calls::select;
pub use condition::parse_value;
pub use file::read_text;
pub use flags::Flags;
pub use globs::{Hidden, literal_pattern};
pub use http::{Credential, HttpRule, MAX_TARGET, Scheme, Url, WEBSOCKET};
pub use lifetime::{Wait, check_name};
pub use mount::Mount;
pub use network::{Net, Network, Publish};
pub use proxy::Proxy;
pub use text::errno;
pub use twins::{EFFECTS, Effect};
pub use units::{Size, Time};
pub use url_path::UrlPath;
pub use values::variable;
pub use write::Remarks;

pub use crate::protocol::{
    Access, CallRule, Condition, Destination, Fallback, Fault, HostPattern, Operator, Syscalls, User,
};
use crate::{Error, Result};

/// Everything that a sandbox allows.
///
/// The default shows the guest the host's programs and libraries, read-only, and nothing else.
///
/// ```
/// # use std::time::Duration;
/// let policy = fumehood::Policy::new()
///     .read_only("sales.csv", "/work/sales.csv")
///     .memory(256 << 20)
///     .timeout(Duration::from_secs(30))
///     .deny("@network")?;
/// # Ok::<(), fumehood::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Policy {
    pub(crate) mounts: Vec<Mount>,
    #[serde(serialize_with = "text::lossy_paths")]
    pub(crate) tools: Vec<PathBuf>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub(crate) rootfs: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "base::Base::is_default")]
    pub(crate) base: base::Base,
    pub(crate) hide: Vec<String>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub(crate) out: Option<PathBuf>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub(crate) changes: Option<PathBuf>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub(crate) resume: Option<PathBuf>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub(crate) cwd: Option<PathBuf>,
    /// A name without a value takes the host's.
    pub(crate) env: Vec<(String, Option<String>)>,
    pub(crate) secrets: Vec<String>,
    pub(crate) user: User,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<String>,
    /// What runs if the caller names nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) command: Vec<String>,
    #[serde(default, skip_serializing_if = "lifetime::Lifetime::is_default")]
    pub(crate) lifetime: lifetime::Lifetime,
    pub(crate) limits: Limits,
    pub(crate) network: Network,
    #[serde(default, skip_serializing_if = "triage::Triage::is_default")]
    pub(crate) triage: triage::Triage,
    pub(crate) allow_exec: Vec<String>,
    #[serde(with = "calls::SyscallsAsText")]
    pub(crate) syscalls: Syscalls,
    #[serde(with = "text::each")]
    pub(crate) faults: Vec<Fault>,
    pub(crate) seed: u64,
    pub(crate) on_deny: OnDeny,
    pub(crate) trap: Trap,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) no_fast_calls: bool,
    pub(crate) walls: Walls,
    /// The syscall rules are a whole seccomp profile, so an export adds nothing to them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) imported: bool,
    #[serde(skip)]
    pub(crate) account: account::Account,
}

impl Policy {
    /// Finds the settings that are malformed or contradict each other.
    pub(crate) fn validate(&self) -> Result<()> {
        options::all().try_for_each(|setting| (setting.check)(self))
    }

    /// The command to run: `given`, or if that is empty the policy's own. It is empty if an image is to say.
    pub(crate) fn command_or(&self, given: &[OsString]) -> Result<Vec<OsString>> {
        match (given, &self.command[..]) {
            ([], []) if !self.base.is_set() => Err(Error::new("there is no command to run")
                .mend("give <CMD> after --, or `command` in the policy")),
            ([], own) => Ok(own.iter().map(Into::into).collect()),
            _ => Ok(given.into()),
        }
    }

    /// The name that the guest sees as its machine's.
    pub(crate) fn guest_hostname(&self) -> &str {
        self.hostname.as_deref().unwrap_or("fumehood")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// What a denial does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnDeny {
    /// The call fails
    #[default]
    Errno,
    /// The run ends
    Kill,
}

/// Which calls go through the supervisor. The filter sees every call either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Trap {
    /// Those that name a path, an address or a process
    #[default]
    Named,
    /// Every call
    All,
}

/// Whether namespaces and Landlock stand around the sandbox as a second line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Walls {
    /// Those that the host offers
    #[default]
    Auto,
    /// Neither
    None,
    /// Both, or the sandbox does not start
    Required,
}
