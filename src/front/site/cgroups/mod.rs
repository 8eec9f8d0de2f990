//! The guest's cgroups, version 1 or 2: always children of the ones that the front runs in.

mod delegation;
mod parents;

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

pub use self::delegation::Vacated;
use self::parents::{PARENTS, Parent};
use super::claim::Claim;
use crate::policy::Limits;
use crate::protocol::{CgroupFiles, MemoryFiles, Passed};

/// The largest number that `pids.max` takes.
const PID_MAX_LIMIT: u32 = 4 << 20;

/// The process that jobs are forked from is in the cgroup too, and is not the guest's.
const LAUNCHERS: u32 = 1;

/// What the kernel may still charge to a cgroup that is used again. It is caches, and records about to be freed.
const MOST_LEFT_BEHIND: u64 = 2 << 20;

/// Removed on drop.
#[derive(Default)]
pub struct Cgroups {
    made: Vec<Claim>,
    /// The limit that they were made with.
    memory: u64,
    _vacated: Option<Vacated>,
}

impl Cgroups {
    /// Must come before the supervisor starts.
    pub fn prepare() -> Self {
        Self { made: Vec::new(), memory: 0, _vacated: Vacated::if_alone() }
    }

    /// Makes what the host allows. The supervisor's own accounting stands in for the rest.
    pub fn create(&mut self, limits: &Limits) -> CgroupFiles {
        self.memory = limits.memory;
        let mut files = CgroupFiles::default();
        for parent in PARENTS.iter() {
            if let Err(error) = self.create_in(parent, limits, &mut files) {
                tracing::debug!("no cgroup in {}: {error}", parent.path.display());
            }
        }
        files
    }

    fn create_in(&mut self, parent: &Parent, limits: &Limits, files: &mut CgroupFiles) -> io::Result<()> {
        let unified = parent.is_unified();
        let offered = match unified {
            true => fs::read_to_string(parent.path.join("cgroup.subtree_control"))?,
            false => parent.controllers.join(" "),
        };
        let [memory, pids] = ["memory", "pids"].map(|name| lists(&offered, name));
        // With only `pids` handed down, a version 2 cgroup takes threads and no processes.
        if !memory && (unified || !pids) {
            return Ok(());
        }
        let known = self.made.iter().position(|claim| claim.path.parent() == Some(&parent.path));
        if known.is_none() {
            self.made.push(Claim::create(&parent.path)?);
        }
        let group = Group(&self.made[known.unwrap_or(self.made.len() - 1)]);
        // Moving one thread through `tasks` avoids a lock that takes milliseconds.
        let procs = group.open(if unified { "cgroup.procs" } else { "tasks" }, OFlag::O_WRONLY)?;
        if pids {
            group.set("pids.max", limits.pids.saturating_add(LAUNCHERS).min(PID_MAX_LIMIT).into())?;
        }
        if memory {
            let limit = if unified { Group::limit_memory_v2 } else { Group::limit_memory_v1 };
            files.memory = Some(limit(&group, limits.memory)?);
        }
        files.procs.push(procs);
        Ok(())
    }

    /// Whether these are clean enough for another sandbox to use.
    pub fn are_fit_for(&self, limits: &Limits) -> bool {
        let most_left = MOST_LEFT_BEHIND.min(limits.memory / 64);
        self.memory == limits.memory
            && self.made.iter().all(|claim| Group(claim).is_clean(most_left) == Ok(true))
    }

    pub fn remove_if_empty(&mut self) {
        self.made.retain(|claim| !try_remove(&claim.path));
    }
}

impl Drop for Cgroups {
    /// Killed processes take a moment to leave. If they take over four seconds, the next start sweeps up.
    fn drop(&mut self) {
        for pause in (0..16).map(|step| Duration::from_micros(64 << step)) {
            self.remove_if_empty();
            if self.made.is_empty() {
                return;
            }
            std::thread::sleep(pause);
        }
    }
}

pub fn sweep() {
    for claim in PARENTS.iter().flat_map(|parent| Claim::abandoned(&parent.path)) {
        try_remove(&claim.path);
    }
}

/// False if it is worth trying again.
fn try_remove(path: &Path) -> bool {
    !fs::remove_dir(path).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
}

struct Group<'a>(&'a Claim);

impl Group<'_> {
    fn is_clean(&self, most_left: u64) -> nix::Result<bool> {
        let read_either = |names: [&str; 2]| match self.read(names[0]).or_else(|_| self.read(names[1])) {
            // It has no memory controller.
            Err(Errno::ENOENT) => Ok(None),
            read => read.map(Some),
        };
        let used = read_either(["memory.usage_in_bytes", "memory.current"])?;
        let events = read_either(["memory.oom_control", "memory.events"])?;
        Ok(self.read("cgroup.procs")?.is_empty()
            && used.is_none_or(|text| text.trim().parse().is_ok_and(|bytes: u64| bytes <= most_left))
            && events.is_none_or(|text| text.lines().any(|line| line == "oom_kill 0")))
    }

    fn read(&self, name: &str) -> nix::Result<String> {
        let file = openat(&self.0.directory, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let mut text = [0; 256];
        let length = nix::unistd::read(file, &mut text)?;
        Ok(String::from_utf8_lossy(&text[..length]).into_owned())
    }

    fn limit_memory_v1(&self, bytes: u64) -> io::Result<MemoryFiles> {
        let mut limits = vec![self.set("memory.limit_in_bytes", bytes)?];
        // Swap would hide memory from the limit. It is counted only if the host has turned that on.
        match self.set("memory.memsw.limit_in_bytes", bytes) {
            Ok(with_swap) => limits.insert(0, with_swap),
            Err(_) => _ = self.set("memory.swappiness", 0),
        }
        // A new cgroup inherits `oom_kill_disable`, under which a guest would hang at its limit.
        self.set("memory.oom_control", 0)?;
        self.memory_files("memory.oom_control", limits)
    }

    fn limit_memory_v2(&self, bytes: u64) -> io::Result<MemoryFiles> {
        // Absent if the kernel has no swap.
        _ = self.set("memory.swap.max", 0);
        self.memory_files("memory.events", vec![self.set("memory.max", bytes)?])
    }

    fn memory_files(&self, events: &str, limits: Vec<Passed>) -> io::Result<MemoryFiles> {
        let read = |name| self.open(name, OFlag::O_RDONLY);
        Ok(MemoryFiles { stat: read("memory.stat")?, events: read(events)?, limits })
    }

    fn set(&self, name: &str, value: u64) -> io::Result<Passed> {
        let file = self.open(name, OFlag::O_WRONLY)?;
        nix::unistd::write(&file.0, value.to_string().as_bytes())?;
        Ok(file)
    }

    fn open(&self, name: &str, access: OFlag) -> io::Result<Passed> {
        let file: OwnedFd = openat(&self.0.directory, name, access | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Passed(file))
    }
}

fn lists(controllers: &str, name: &str) -> bool {
    controllers.split_whitespace().any(|it| it == name)
}
