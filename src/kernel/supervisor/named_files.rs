//! The files that a call is about, for faults that are limited to a path.
//!
//! The guest could change a path or a descriptor after this has looked. That would only spare it a fault.

use std::os::fd::RawFd;

use crate::host::memory::Memory;
use crate::kernel::abi::{PathPtr, SysResult, path};
use crate::kernel::syscalls::Kernel;
use crate::kernel::table::{Kind, Row};
use crate::kernel::task::Task;
use crate::kernel::vfs::Handle;

/// The guest path behind each descriptor, and each path both before and after its last symlink.
pub fn named_files(kernel: &Kernel, task: &Task, row: &Row, args: &[u64; 6]) -> Vec<Vec<u8>> {
    let of_descriptor = |fd| Handle::of_descriptor(&kernel.vfs, task.tid, fd)?.describe(&kernel.vfs);
    let (mut files, mut dirfd) = (Vec::new(), libc::AT_FDCWD);
    for (arg, register) in row.args.iter().zip(*args) {
        match arg.kind {
            Kind::Fd => files.extend(of_descriptor(register as RawFd)),
            Kind::Dirfd => dirfd = register as RawFd,
            Kind::Path => match PathPtr(register).read(&Memory(task.tid)).unwrap_or_default() {
                name if name.is_empty() => files.extend(of_descriptor(dirfd)),
                name => files.extend(resolve(kernel, task, dirfd, &name).unwrap_or_default()),
            },
            _ => {}
        }
    }
    files
}

fn resolve(kernel: &Kernel, task: &Task, dirfd: RawFd, name: &[u8]) -> SysResult<Vec<Vec<u8>>> {
    let start = match dirfd {
        fd if fd == libc::AT_FDCWD || path::is_absolute(name) => task.cwd(),
        fd => Handle::of_directory(&kernel.vfs, task.tid, fd)?.dentry,
    };
    let caller = task.as_caller(&kernel.vfs, &kernel.tasks, true);
    for follow in [false, true] {
        // The trail has the path even if the file does not exist yet.
        _ = caller.walk_from(&start).resolve(name, follow);
    }
    Ok(caller.trail.as_ref().map(|trail| trail.take()).unwrap_or_default())
}
