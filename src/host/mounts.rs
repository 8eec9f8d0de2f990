//! New filesystems for a mount namespace. Precondition of all: the process has one of its own, and it is private.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;
use nix::unistd::{chdir, chroot, mkdir, pivot_root};

/// The one directory that is sure to exist. Each new filesystem is stacked on it.
const SCAFFOLD: &str = "/proc";
pub const PLAIN: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// A fork inherits this along with the root.
static ROOT_IS_EMPTY: AtomicBool = AtomicBool::new(false);

pub(super) fn root_is_empty() -> bool {
    ROOT_IS_EMPTY.load(Relaxed)
}

/// Leaves a read-only root that holds only a `/proc` of the caller's pid namespace.
///
/// `mount_beneath` is given that mount point first. No path leads to what it mounts there, and yet that stays attached.
/// Each close of a file on a detached mount would take a lock of the whole host's.
pub fn enter_empty_root<T>(mount_beneath: impl FnOnce(&str) -> nix::Result<T>) -> nix::Result<T> {
    let mount_both = |at| {
        let beneath = mount_beneath(at)?;
        mount_new("proc", at, PLAIN | MsFlags::MS_NOEXEC, "subset=pid").map(|()| beneath)
    };
    if ROOT_IS_EMPTY.swap(true, Relaxed) {
        return mount_both(SCAFFOLD);
    }
    mount_new("tmpfs", SCAFFOLD, PLAIN | MsFlags::MS_NOEXEC, "size=1,nr_inodes=8,mode=755")?;
    chdir(SCAFFOLD)?;
    mkdir("proc", Mode::empty())?;
    mount_new("tmpfs", ".", PLAIN | MsFlags::MS_NOEXEC | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, "")?;
    let beneath = mount_both("proc")?;
    match pivot_root(".", ".") {
        Ok(()) => umount2(".", MntFlags::MNT_DETACH),
        // An initramfs cannot be pivoted away from.
        Err(Errno::EINVAL) => chroot("."),
        Err(error) => Err(error),
    }?;
    Ok(beneath)
}

pub fn mount_new(kind: &str, at: &str, flags: MsFlags, options: &str) -> nix::Result<()> {
    mount(Some(kind), at, Some(kind), flags, Some(options))
}
