//! Asks the kernel whether anybody else still has a file open.
//!
//! A lease is granted only if nobody has. Unlike a look through `/proc`, that also finds a file that is merely
//! mapped, or on its way through a socket.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// Precondition for both: the file is ours and open read-only, and SIGIO is ignored. `None` if the filesystem
/// has no leases.
pub fn has_other_writers(file: BorrowedFd<'_>) -> Option<bool> {
    is_refused(file, libc::F_RDLCK)
}

pub fn has_other_users(file: BorrowedFd<'_>) -> Option<bool> {
    is_refused(file, libc::F_WRLCK)
}

fn is_refused(file: BorrowedFd<'_>, kind: i32) -> Option<bool> {
    // SAFETY: takes only numbers.
    let set = |kind: i32| Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) });
    match set(kind).and_then(|_| set(libc::F_UNLCK)) {
        Ok(_) => Some(false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}
