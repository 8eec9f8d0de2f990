//! Finds the front's own cgroups in the filesystem.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use procfs::process::MountInfos;
use procfs::{FromRead, ProcessCGroups};

/// Read once, before the front has moved itself anywhere.
pub static PARENTS: LazyLock<Vec<Parent>> = LazyLock::new(|| {
    match (ProcessCGroups::from_file("/proc/self/cgroup"), MountInfos::from_file("/proc/self/mountinfo")) {
        (Ok(own), Ok(mounts)) => parents(&own, &mounts),
        _ => Vec::new(),
    }
});

/// A cgroup of the front's, in a hierarchy that may have a controller that we use.
#[derive(Debug, PartialEq)]
pub struct Parent {
    pub path: PathBuf,
    /// The controllers of a version 1 hierarchy. Empty for version 2, where each cgroup has its own list.
    pub controllers: Vec<String>,
}

impl Parent {
    pub fn is_unified(&self) -> bool {
        self.controllers.is_empty()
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
