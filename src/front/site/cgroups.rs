//! The guest's cgroups, version 1 or 2: always children of the ones that the front runs in.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use procfs::process::MountInfos;
use procfs::{FromRead, ProcessCGroups};

use super::claim::Claim;
use crate::policy::Limits;
use crate::wire::{CgroupFiles, MemoryFiles, Passed};

/// The largest number that `pids.max` takes.
const PID_MAX_LIMIT: u32 = 4 << 20;

/// The process that jobs are forked from is in the cgroup too, and is not the guest's.
const LAUNCHERS: u32 = 1;

static PARENTS: LazyLock<Vec<Parent>> = LazyLock::new(|| {
    match (ProcessCGroups::from_file("/proc/self/cgroup"), MountInfos::from_file("/proc/self/mountinfo")) {
        (Ok(own), Ok(mounts)) => parents(&own, &mounts),
        _ => Vec::new(),
    }
});

/// A cgroup of the front's, in a hierarchy that may have a controller that we use.
#[derive(Debug, PartialEq)]
struct Parent {
    path: PathBuf,
    /// The controllers of a version 1 hierarchy. Empty for version 2, where each cgroup has its own list.
    controllers: Vec<String>,
}

/// Removed on drop.
#[derive(Default)]
pub struct Cgroups {
    made: Vec<Claim>,
    /// Whether the kernel counts the guest's tasks.
    pub pids: bool,
}

impl Cgroups {
    /// Makes what the host allows. The supervisor's own accounting stands in for the rest.
    pub fn create(&mut self, limits: &Limits) -> CgroupFiles {
        let mut files = CgroupFiles::default();
        for parent in PARENTS.iter() {
            if let Err(error) = self.create_in(parent, limits, &mut files) {
                tracing::debug!("no cgroup in {}: {error}", parent.path.display());
            }
        }
        files
    }

    fn create_in(&mut self, parent: &Parent, limits: &Limits, files: &mut CgroupFiles) -> io::Result<()> {
        let unified = parent.controllers.is_empty();
        let offered = match unified {
            true => fs::read_to_string(parent.path.join("cgroup.subtree_control"))?,
            false => parent.controllers.join(" "),
        };
        let [memory, pids] = ["memory", "pids"].map(|name| offered.split_whitespace().any(|it| it == name));
        if !memory && !pids {
            return Ok(());
        }
        let group = Group(self.made.push_mut(Claim::create(&parent.path)?));
        // Moving one thread through `tasks` avoids a lock that takes milliseconds.
        let door = group.open(if unified { "cgroup.procs" } else { "tasks" }, OFlag::O_WRONLY)?;
        if pids {
            group.set("pids.max", limits.pids.saturating_add(LAUNCHERS).min(PID_MAX_LIMIT).into())?;
        }
        if memory {
            let limit = if unified { Group::limit_memory_v2 } else { Group::limit_memory_v1 };
            files.memory = Some(limit(&group, limits.memory)?);
        }
        files.doors.push(door);
        self.pids |= pids;
        Ok(())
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
    fn limit_memory_v1(&self, bytes: u64) -> io::Result<MemoryFiles> {
        let mut limits = vec![self.set("memory.limit_in_bytes", bytes)?];
        // Swap would hide memory from the limit. It is counted only if the host has turned that on.
        match self.set("memory.memsw.limit_in_bytes", bytes) {
            Ok(with_swap) => limits.insert(0, with_swap),
            Err(_) => _ = self.set("memory.swappiness", 0),
        }
        self.memory_files("memory.usage_in_bytes", "memory.oom_control", limits)
    }

    fn limit_memory_v2(&self, bytes: u64) -> io::Result<MemoryFiles> {
        // Absent if the kernel has no swap.
        _ = self.set("memory.swap.max", 0);
        self.memory_files("memory.current", "memory.events", vec![self.set("memory.max", bytes)?])
    }

    fn memory_files(&self, usage: &str, events: &str, limits: Vec<Passed>) -> io::Result<MemoryFiles> {
        let read = |name| self.open(name, OFlag::O_RDONLY);
        Ok(MemoryFiles { usage: read(usage)?, stat: read("memory.stat")?, events: read(events)?, limits })
    }

    fn set(&self, name: &str, value: u64) -> io::Result<Passed> {
        let file = self.open(name, OFlag::O_WRONLY)?;
        nix::unistd::write(&file.0, value.to_string().as_bytes())?;
        Ok(file)
    }

    fn open(&self, name: &str, access: OFlag) -> io::Result<Passed> {
        let file: OwnedFd = openat(&self.0.folder, name, access | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Passed(file))
    }
}

fn parents(own: &ProcessCGroups, mounts: &MountInfos) -> Vec<Parent> {
    let useful = |names: &[String]| names.is_empty() || names.iter().any(|it| it == "memory" || it == "pids");
    let locate = |group: &procfs::ProcessCGroup| {
        // A later mount may cover an earlier one.
        let path = mounts.0.iter().rev().find_map(|mount| {
            let fits = match group.controllers.first() {
                Some(controller) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
                None => mount.fs_type == "cgroup2",
            };
            let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
            (fits && !below.starts_with("..")).then(|| mount.mount_point.join(below))
        })?;
        Some(Parent { path, controllers: group.controllers.clone() })
    };
    own.0.iter().filter(|group| useful(&group.controllers)).filter_map(locate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(own: &str, mounts: &str) -> Vec<PathBuf> {
        let own = ProcessCGroups::from_read(own.as_bytes()).unwrap();
        let mounts = MountInfos::from_read(mounts.as_bytes()).unwrap();
        parents(&own, &mounts).into_iter().map(|parent| parent.path).collect()
    }

    #[test]
    fn version_1_is_found_beneath_the_root_that_a_container_mounts() {
        let mounts = "30 20 0:26 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
                      31 20 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n";
        let own = "4:memory:/docker/abc/job\n1:cpu:/\n8:pids:/\n0::/\n";
        assert_eq!(located(own, mounts), [Path::new("/sys/fs/cgroup/memory/job")]);
    }

    #[test]
    fn version_2_is_found_unless_it_lies_outside_the_mount() {
        let mounts = "30 20 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";
        assert_eq!(
            located("0::/user.slice/a.scope\n", mounts),
            [Path::new("/sys/fs/cgroup/user.slice/a.scope")]
        );
        assert!(located("0::/../other\n", mounts).is_empty());
    }
}
