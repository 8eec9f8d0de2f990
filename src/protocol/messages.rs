//! What the front and the supervisor say to each other.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};

use super::{
    Access, Base, CaptureRequest, Config, Event, FileAnswer, FileRequest, HostSetup, Level, NetRules, Passed,
    RelayEnds, Transfer,
};

pub type JobId = u32;

/// What both the guest's made-up files and its syscalls say.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
pub const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

/// The first message that a supervisor receives.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub config: Config,
    pub view: View,
    pub host: HostSetup,
    /// The invoking user, whose files appear as the guest's own and who owns what `--rw` creates.
    pub owner: (u32, u32),
    /// How much to tell the front; `None` when nobody listens.
    pub audit: Option<Level>,
    /// Set if anything may go out or come in.
    pub relay: Option<RelayEnds>,
    /// Set if the front wants the files that the guest writes and then runs.
    pub samples: Option<SampleEnds>,
    /// How many bytes of a string or a buffer a trace shows.
    pub shown_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SampleEnds {
    /// Takes each as an [`Event`] and a memfd, which is missing if there was no room for it.
    pub channel: Passed,
    /// The room for all of them.
    pub max_bytes: u64,
}

/// The parts of the host that the guest's tree is made from. The front opens them all, with `O_PATH`.
#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    /// What an image and snapshots provide.
    pub base: Base,
    /// Parents come before what is mounted inside them. `--rootfs` is a copy-on-write layer at `/`.
    pub layers: Vec<Layer>,
    /// Symlinks such as `/bin`, as (guest path, target).
    pub links: Vec<(OsString, OsString)>,
    /// Empty directories that the guest's user owns, such as `/work` and `/out`.
    pub scratch: Vec<OsString>,
    /// Read-only files, as (guest path, text).
    pub texts: Vec<(String, String)>,
    /// Read-only files that lie over whatever the layers have, as (guest paths, a memfd). Each path but the
    /// first is a symlink to that.
    pub overrides: Vec<(Vec<String>, Passed)>,
    pub devices: Devices,
    /// The host's `/proc`, for facts about the machine such as `cpuinfo`.
    pub host_proc: Passed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Layer {
    /// An absolute, normal guest path.
    pub at: OsString,
    /// A directory or a regular file.
    pub source: Passed,
    pub access: Access,
    /// Part of the default view: shows only what every user may read.
    pub public_only: bool,
}

impl View {
    /// Whether an image, a snapshot or `--rootfs` provides `/`.
    pub fn has_own_root(&self) -> bool {
        self.base.has_root() || self.layers.iter().any(|layer| layer.at == "/")
    }
}

impl Layer {
    /// A mount of one host directory or file, as it is.
    pub fn new(at: impl Into<OsString>, source: impl Into<OwnedFd>, access: Access) -> Self {
        let (at, source) = (at.into(), Passed(source.into()));
        Self { at, source, access, public_only: false }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Devices {
    pub null: Passed,
    pub zero: Passed,
    pub full: Passed,
    pub urandom: Passed,
    /// `/dev/ptmx` and `/dev/pts`, where the host has them.
    pub ptys: Option<(Passed, Passed)>,
}

/// One command, with all its descendants.
#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// The first is looked up on the `PATH` in `env`.
    pub argv: Vec<OsString>,
    /// The whole environment, as `NAME=VALUE`.
    pub env: Vec<OsString>,
    pub cwd: OsString,
    /// Pipes or the slave of a fresh pty, which the supervisor's uid must be able to reopen.
    pub stdio: [Passed; 3],
    /// Standard input is a pty, and becomes the controlling terminal.
    pub terminal: bool,
    /// The job ends with its last process, and not with its first.
    pub waits_for_all: bool,
    /// No job follows, which saves a fork. `Finish` is still needed.
    pub last: bool,
}

/// Which of a job's processes get a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recipients {
    /// The first process's group, or all of a job that waits for all.
    Group,
    /// The first process, or once that has ended each one whose parent has ended too.
    Main,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToSupervisor {
    Start(Job),
    Signal {
        job: JobId,
        signal: i32,
        to: Recipients,
    },
    /// Kills every process of the job.
    Kill {
        job: JobId,
    },
    /// `path` is absolute. Answered by `File`, in the order asked.
    File {
        path: OsString,
        request: FileRequest,
    },
    /// Sends what differs from the host in a copy-on-write layer, or all that is in a scratch directory.
    Export(Transfer),
    /// Takes entries into a copy-on-write layer, before the first job.
    Import(Transfer),
    Capture(CaptureRequest),
    /// Replaces the rules. `relay` is set if the sandbox has had none so far.
    Network {
        rules: NetRules,
        relay: Option<RelayEnds>,
    },
    /// Answered by `Measured`, after all events so far.
    Measure,
    /// Answered by `Pong`, which shows that the sandbox has been set up.
    Ping,
    /// Kills every guest process, answers `Finished` and exits.
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToFront {
    /// All of a job's events are sent before its end.
    Events(Vec<Event>),
    /// The supervisor cannot go on, and exits.
    Failed {
        message: String,
    },
    /// The job's command never ran.
    NotStarted {
        job: JobId,
        why: NotStarted,
    },
    /// The job has its first process. Not sent for the last job.
    Started {
        job: JobId,
        pid: i32,
    },
    /// No process of the job is left.
    Ended {
        job: JobId,
        end: JobEnd,
    },
    File(FileAnswer),
    Measured(Consumption),
    /// A channel for `SettingsRequest`s. Sent once, when the guest first needs it.
    Settings(Passed),
    Pong,
    Finished,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NotStarted {
    /// The working directory cannot be entered.
    Cwd { errno: i32 },
    /// The command cannot be executed. `interpreter` is set when the `#!` or ELF interpreter is at fault.
    Exec { errno: i32, interpreter: Option<OsString> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobEnd {
    /// The first process's status, as `wait` gives it.
    pub wait_status: i32,
    /// Set when the supervisor ended the job.
    pub stopped: Option<Stop>,
    pub usage: Usage,
    pub denied: u64,
    /// The names of the first few programs that were killed because the first process had ended.
    pub left_running: Vec<OsString>,
}

/// What a whole sandbox uses. The bytes are those of the latest sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Consumption {
    pub processes: u64,
    pub cpu_ms: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// What a job used. Limits are named as their options are.
#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
    /// The limits that refused something while it ran.
    pub limits_hit: Vec<String>,
    pub exact_limits: Vec<String>,
}

/// Why the supervisor ended a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stop {
    /// A foreign ABI, a tampered exec or `--on-deny kill`, in one line.
    Policy(String),
    Memory,
    Cpu,
    /// The files kept growing after writes had been stopped.
    Disk,
}
