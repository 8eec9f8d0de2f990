//! Sets up the fresh namespaces that the supervisor was started in.

use std::io;
use std::os::fd::OwnedFd;

use nix::fcntl::open;
use nix::sys::stat::Mode;

use super::DIRECTORY;
use crate::host::mounts::{PLAIN, enter_empty_root, mount_new};
use crate::protocol::Setup;

/// Leaves a root that holds only `/proc`, and returns the store: a tmpfs of the size of the disk limit, which
/// no path leads to.
pub fn set_up(setup: &Setup, outer_user: Option<(u32, u32)>) -> io::Result<OwnedFd> {
    if let Some(outer) = outer_user {
        map_user(setup.owner, outer)?;
    }
    // A size of 0 would mean no limit. The supervisor counts the files itself.
    let size = setup.config.limits.disk.clamp(1, i64::MAX as u64);
    let owner = setup.host.uid.map(|id| format!(",uid={id},gid={id}")).unwrap_or_default();
    Ok(enter_empty_root(|at| {
        mount_new("tmpfs", at, PLAIN, &format!("size={size},nr_inodes=0,mode=700{owner}"))?;
        open(at, DIRECTORY, Mode::empty())
    })?)
}

fn map_user(inner: (u32, u32), outer: (u32, u32)) -> io::Result<()> {
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{} {} 1", inner.0, outer.0))?;
    std::fs::write("/proc/self/gid_map", format!("{} {} 1", inner.1, outer.1))
}
