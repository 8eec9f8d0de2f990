//! The files that a call is about, for faults that are limited to a path.
//!
//! The guest could change a path or a descriptor after this has looked. That would only spare it a fault.

use std::os::fd::RawFd;

use crate::host::memory::Memory;
use crate::kernel::abi::{AtFlags, Errno, PathPtr};
use crate::kernel::syscalls::{Call, Kernel};
use crate::kernel::table::{Kind, Row};
use crate::kernel::task::Task;

/// The guest path behind each descriptor, and each path both before and after its last symlink.
pub fn named_files(kernel: &Kernel, task: &Task, row: &Row, args: &[u64; 6]) -> Vec<Vec<u8>> {
    let (memory, mut dirfd) = (Memory(task.tid), libc::AT_FDCWD);
    // Each lookup leaves its path in the call's notes, even if the file does not exist yet.
    let call = Call::new(kernel, task, &memory, &|_, _, _| Err(Errno::EBADF), true);
    for (arg, register) in row.args.iter().zip(*args) {
        match arg.kind {
            Kind::Fd => _ = call.open_file(register as RawFd),
            Kind::Dirfd => dirfd = register as RawFd,
            Kind::Path => match PathPtr(register).read(&memory).unwrap_or_default() {
                name if name.is_empty() => _ = call.open_file(dirfd),
                name => {
                    for flags in [AtFlags::SYMLINK_NOFOLLOW, AtFlags::empty()] {
                        _ = call.find_as(&call.caller, dirfd, &name, flags);
                    }
                }
            },
            _ => {}
        }
    }
    call.take_notes().paths
}
