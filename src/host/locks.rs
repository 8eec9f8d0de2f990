//! Leases, and the record locks that belong to an open file description.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// Takes a lease of type `F_RDLCK` or `F_WRLCK`, or gives it up with `F_UNLCK`.
/// Precondition: SIGIO is ignored, since the kernel sends it when a lease is broken.
pub fn set_lease(file: BorrowedFd<'_>, kind: i32) -> Result<(), Errno> {
    // SAFETY: takes only numbers.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) }).map(drop)
}

/// Taking a lease makes the caller the file's owner, which `F_GETOWN` would show.
pub fn clear_owner(file: BorrowedFd<'_>) -> Result<(), Errno> {
    // SAFETY: takes only numbers.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETOWN, 0) }).map(drop)
}

/// Takes a lock on one byte, which lasts as long as the open file description: a read lock, if that can read.
pub fn lock_byte(file: BorrowedFd<'_>, offset: u64) -> Result<(), Errno> {
    let lock = |kind| fcntl(file, FcntlArg::F_OFD_SETLK(&range(kind, offset, 1))).map(drop);
    lock(libc::F_RDLCK).or_else(|errno| if errno == Errno::EBADF { lock(libc::F_WRLCK) } else { Err(errno) })
}

/// Whether another open file description has a lock in a range. A length of 0 means all the rest.
pub fn is_locked(file: BorrowedFd<'_>, start: u64, length: u64) -> Result<bool, Errno> {
    let mut lock = range(libc::F_WRLCK, start, length);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).map(|_| i32::from(lock.l_type) != libc::F_UNLCK)
}

fn range(kind: i32, start: u64, length: u64) -> libc::flock {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    libc::flock { l_type, l_whence, l_start: start as i64, l_len: length as i64, l_pid: 0 }
}
