//! Asks the host kernel whether the guest still holds a file.
//!
//! `close` and `dup` are not trapped, and a look through `/proc` misses a descriptor that is being moved or that
//! waits in a socket's queue. So nothing is freed or reused on such a look, only on one of these proofs. Each
//! rests on something that the kernel keeps until the last reference to an open file description is gone.
//!
//! | file | what the kernel keeps |
//! |---|---|
//! | a regular file of the supervisor's | its count of readers and writers, which a lease tests |
//! | a file that is open for neither | a lease on the description |
//! | a directory, or the pipe of a POSIX queue | a lock of the description's on one byte |
//! | a socket | its place in an epoll set |

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, LazyLock};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit};

use crate::host::locks;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Errno;
use crate::kernel::counter::Counter;

/// Whether a regular file is open or mapped, other than through `probe`, which is read-only.
/// `None` if its filesystem has no leases.
pub fn is_open(probe: BorrowedFd) -> Option<bool> {
    is_lease_refused(probe, libc::F_WRLCK)
}

/// Like `is_open`, but only writers count.
pub fn is_open_for_writing(probe: BorrowedFd) -> Option<bool> {
    is_lease_refused(probe, libc::F_RDLCK)
}

fn is_lease_refused(probe: BorrowedFd, kind: i32) -> Option<bool> {
    match locks::set_lease(probe, kind).and_then(|()| locks::set_lease(probe, libc::F_UNLCK)) {
        Ok(()) => Some(false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}

/// Makes a description that can neither read nor write count for `is_open`. Without leases, that never answers.
pub fn mark_inert(file: BorrowedFd) {
    _ = locks::set_lease(file, libc::F_RDLCK).and_then(|()| locks::clear_owner(file));
}

/// Gives a description of a directory a number, by which `is_directory_open` finds it.
pub fn mark_directory(directory: BorrowedFd, number: u64) -> Result<(), Errno> {
    locks::lock_byte(directory, number)
}

/// Whether the description with that number, or with any, is left beside `probe`.
pub fn is_directory_open(probe: BorrowedFd, number: Option<u64>) -> bool {
    locks::is_locked(probe, number.unwrap_or(0), number.is_some().into()) != Ok(false)
}

/// Makes a description of a pipe count for `is_pipe_open`. Each needs a number of its own.
pub fn mark_pipe(pipe: BorrowedFd, number: u64) -> Result<(), Errno> {
    locks::lock_byte(pipe, number)
}

pub fn is_pipe_open(probe: BorrowedFd) -> bool {
    locks::is_locked(probe, 0, 0) != Ok(false)
}

/// An epoll set that nobody waits on. It refers to a socket without holding it open, and lists those that are left.
#[derive(Default)]
pub struct OpenSockets(Option<Epoll>);

impl OpenSockets {
    pub fn add(&mut self, socket: BorrowedFd) -> Result<(), Errno> {
        let set = self.0.take().map_or_else(|| Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC), Ok)?;
        self.0.insert(set).add(socket, EpollEvent::new(EpollFlags::EPOLLONESHOT, 0))
    }

    pub fn inodes(&self, proc: &ProcDir) -> Result<Vec<u64>, Errno> {
        let Some(set) = &self.0 else { return Ok(Vec::new()) };
        let listing = proc.read(&format!("self/fdinfo/{}", set.0.as_raw_fd()))?;
        let listing = String::from_utf8_lossy(&listing);
        let members = listing.lines().filter(|line| line.starts_with("tfd:"));
        let inodes = members.filter_map(|line| line.split_once(" ino:")?.1.split(' ').next());
        Ok(inodes.filter_map(|inode| u64::from_str_radix(inode, 16).ok()).collect())
    }
}

/// The descriptors that the supervisor keeps on the guest's behalf. They get three eighths of its limit.
/// Sockets get half, and the monitor must always be able to read `/proc`.
pub static PROBES: LazyLock<Arc<Counter>> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    Counter::new((limit / 8 * 3).min(8192), Errno::ENFILE, "open file limit")
});
