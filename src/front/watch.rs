//! One round of `poll`: what to wait for, and what came of it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

#[derive(Default)]
pub struct Watch<'a> {
    fds: Vec<PollFd<'a>>,
    deadline: Option<Instant>,
}

/// The descriptors on which something happened.
pub struct Ready(BTreeMap<RawFd, PollFlags>);

impl<'a> Watch<'a> {
    pub fn readable(&mut self, fd: BorrowedFd<'a>) {
        self.fds.push(PollFd::new(fd, PollFlags::POLLIN));
    }

    pub fn writable(&mut self, fd: BorrowedFd<'a>) {
        self.fds.push(PollFd::new(fd, PollFlags::POLLOUT));
    }

    /// Waits only for the other end to go away.
    pub fn broken(&mut self, fd: BorrowedFd<'a>) {
        self.fds.push(PollFd::new(fd, PollFlags::empty()));
    }

    /// The earliest deadline given counts.
    pub fn until(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    pub fn wait(mut self) -> io::Result<Ready> {
        let patience = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match ppoll(&mut self.fds, patience.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let events = self.fds.iter().filter_map(|fd| Some((fd.as_fd().as_raw_fd(), fd.revents()?)));
        Ok(Ready(events.filter(|(_, flags)| !flags.is_empty()).collect()))
    }
}

impl Ready {
    pub fn has(&self, fd: impl AsFd) -> bool {
        self.0.contains_key(&fd.as_fd().as_raw_fd())
    }

    pub fn is_broken(&self, fd: impl AsFd) -> bool {
        let flags = self.0.get(&fd.as_fd().as_raw_fd());
        flags.is_some_and(|flags| flags.intersects(PollFlags::POLLERR | PollFlags::POLLHUP))
    }
}

/// Whether a small write to `fd` would return at once, or will within `patience`.
pub fn can_write(fd: BorrowedFd, patience: Duration) -> bool {
    ppoll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], Some(patience.into()), None) == Ok(1)
}

/// Whether a read from `fd` would return at once.
pub fn can_read(fd: BorrowedFd) -> bool {
    ppoll(&mut [PollFd::new(fd, PollFlags::POLLIN)], Some(Duration::ZERO.into()), None) == Ok(1)
}
