//! The far end of a guest's socket, read so that a reset from outside can be passed on.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{setsockopt, sockopt};

use crate::host::sockets;
use crate::kernel::net::sentinel::Sentinel;

/// Once the guest has sent more, the sentinel's buffer could be large enough to keep its socket full.
const MAX_SENT: usize = 32 << 10;

/// Lasts while the far end keeps a sentinel.
pub struct Resettable {
    sentinel: Sentinel,
    /// Readable once the guest has written or closed.
    edges: Epoll,
    sent: usize,
}

fn interest() -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0)
}

impl Resettable {
    /// Precondition: the next byte in `far` is a sentinel. With no descriptor to spare, that is discarded.
    pub fn new(far: BorrowedFd) -> Option<Self> {
        let make = || {
            let edges = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            edges.add(far, interest())?;
            Sentinel::at(far).map(|sentinel| Self { sentinel, edges, sent: 0 })
        };
        make().inspect_err(|_| _ = sockets::receive(far, &mut [0])).ok()
    }

    /// Like `recv`, but it leaves one byte of `buffer` unused. An empty range is the end of the stream.
    pub fn receive(&mut self, far: BorrowedFd, buffer: &mut [u8]) -> Result<Range<usize>, Errno> {
        self.edges.wait(&mut [EpollEvent::empty()], PollTimeout::ZERO)?;
        let has_ended = sockets::is_ready(far, sockets::END_OF_STREAM);
        let wanted = self.sentinel.pending(far).min(buffer.len() - 1);
        if wanted == 0 {
            return if has_ended { Ok(0..0) } else { Err(Errno::EAGAIN) };
        }
        // There may be more, for which no edge will come.
        self.edges.modify(far, &mut interest())?;
        // Urgent bytes do not leave the sandbox.
        let (taken, _) = self.sentinel.take(far, wanted, buffer)?;
        self.sent += wanted;
        if taken.is_empty() { Err(Errno::EAGAIN) } else { Ok(taken) }
    }

    /// Returns whether it has discarded the sentinel, after which `far` is read as any socket.
    pub fn end_if_due(&mut self, far: BorrowedFd) -> bool {
        if self.sent > MAX_SENT {
            self.sentinel.discard(far);
            _ = setsockopt(&far, sockopt::OobInline, &false);
        }
        !self.sentinel.is_present
    }
}

impl AsFd for Resettable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.edges.0.as_fd()
    }
}
