//! The events of one instance, on their way to the guest.
//!
//! The guest reads them itself from a seqpacket socket, one to a message, so no read splits an event.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, send, shutdown, socketpair};
use zerocopy::IntoBytes;

use crate::kernel::abi::Errno;

const HEADER_SIZE: usize = size_of::<libc::inotify_event>();
/// About 16,000 events with short names, as many as Linux keeps.
const BACKLOG_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub mask: u32,
    pub cookie: u32,
    pub name: &'a [u8],
    /// It came through a descriptor whose name is gone.
    pub is_unlinked: bool,
}

impl Event<'_> {
    pub fn bare(mask: u32) -> Self {
        Self { mask, cookie: 0, name: b"", is_unlinked: false }
    }

    fn encode(self, watch: i32) -> Box<[u8]> {
        let padded =
            if self.name.is_empty() { 0 } else { (self.name.len() + 1).next_multiple_of(HEADER_SIZE) };
        let header = [watch.cast_unsigned(), self.mask, self.cookie, padded as u32];
        let mut bytes = [header.as_bytes(), self.name].concat();
        bytes.resize(HEADER_SIZE + padded, 0);
        bytes.into()
    }
}

pub struct Queue {
    socket: OwnedFd,
    /// What the socket has no room for yet.
    backlog: VecDeque<Box<[u8]>>,
    backlog_bytes: usize,
}

impl Queue {
    /// Also returns the guest's end, which can send nothing.
    pub fn new(is_nonblocking: bool) -> Result<(Self, OwnedFd), Errno> {
        let flags = if is_nonblocking { SockFlag::SOCK_NONBLOCK } else { SockFlag::empty() };
        let (socket, guest_end) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags | SockFlag::SOCK_CLOEXEC)?;
        shutdown(socket.as_raw_fd(), Shutdown::Read)?;
        Ok((Self { socket, backlog: VecDeque::new(), backlog_bytes: 0 }, guest_end))
    }

    pub fn push(&mut self, watch: i32, event: Event) {
        let is_full = self.backlog_bytes >= BACKLOG_BYTES;
        let bytes = if is_full { Event::bare(libc::IN_Q_OVERFLOW).encode(-1) } else { event.encode(watch) };
        if self.backlog.back() != Some(&bytes) {
            self.backlog_bytes += bytes.len();
            self.backlog.push_back(bytes);
        }
        self.flush();
    }

    pub fn flush(&mut self) {
        while let Some(bytes) = self.backlog.front()
            && send(self.socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL).is_ok()
        {
            self.backlog_bytes -= bytes.len();
            self.backlog.pop_front();
        }
    }

    pub fn is_closed_by_guest(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
