//! Asks whether the host has a path that the guest chose, without setting anything off.

use std::fs::{File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::statfs::{AFS_SUPER_MAGIC, AUTOFS_SUPER_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};

use crate::front::view::open_path;
use crate::host::files;
use crate::kernel::abi::OpenFlags;

/// A relative path starts from the working directory.
///
/// No symlink is followed, since a guest may have made it. In autofs and AFS a name can make the host contact
/// a server of that name, so they are not searched; nor is what cannot be mounted.
pub fn find(path: &Path) -> Option<Metadata> {
    let step = |directory: File, name: &std::ffi::OsStr| {
        let kind = fstatfs(&directory).ok()?.filesystem_type();
        if [AUTOFS_SUPER_MAGIC, AFS_SUPER_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&kind) {
            return None;
        }
        files::open_beneath(directory.as_fd(), name.as_bytes(), OpenFlags::PATH, 0).ok().map(File::from)
    };
    let (start, names) = path.strip_prefix("/").map_or((".", path), |names| ("/", names));
    names.iter().try_fold(open_path(start.as_ref()).ok()?, step)?.metadata().ok()
}
