//! What the relay has of one guest socket.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use nix::poll::PollFlags;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{setsockopt, sockopt};

use crate::host::{files, sockets};
use crate::kernel::abi::{Errno, OpenFlags};
use crate::kernel::net::sentinel::Sentinel;
use crate::kernel::net::table::Held;

/// Half the send buffer of each end of a TCP socket's pair, where the host allows that much. A write of 1 MiB fits at once.
const SEND_BUFFER: usize = 640 << 10;

pub struct End {
    pub(super) far: Held,
    probe: Held,
    /// `SO_LINGER` is on, with no time.
    pub aborts_on_close: AtomicBool,
    /// `shutdown` has ended what it writes, so its close is not the first that the peer hears.
    pub is_shut_down: AtomicBool,
}

/// Readies the guest's end of a new TCP socket, unless that is padded.
pub fn prepare_near(near: &OwnedFd) -> Result<(), Errno> {
    setsockopt(near, sockopt::SndBuf, &SEND_BUFFER)?;
    Sentinel::place(near)
}

/// An epoll set that is readable while `near` is writable. It does not keep that open.
pub fn probe(near: impl AsFd) -> Result<OwnedFd, Errno> {
    let probe = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    probe.add(near, EpollEvent::new(EpollFlags::EPOLLOUT, 0))?;
    Ok(probe.0)
}

impl End {
    pub fn new(far: Held, probe: Held, aborts_on_close: bool) -> Result<Arc<Self>, Errno> {
        // `splice` has no other way not to wait for a socket.
        files::set_status_flags(&far, OpenFlags::NONBLOCK)?;
        setsockopt(&far, sockopt::SndBuf, &SEND_BUFFER)?;
        Ok(Arc::new(Self { far, probe, aborts_on_close: aborts_on_close.into(), is_shut_down: false.into() }))
    }

    /// Whether the guest's socket is closed, or shut down both ways.
    pub fn is_closed(&self) -> bool {
        sockets::is_ready(&self.far, PollFlags::POLLHUP)
    }

    pub(super) fn is_writable(&self) -> bool {
        sockets::is_ready(&self.probe, PollFlags::POLLIN)
    }
}
