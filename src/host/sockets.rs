//! Socket calls that never wait and never raise `SIGPIPE`, whatever the socket's own mode.

use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{self, MsgFlags, Shutdown};

const SIOCATMARK: libc::Ioctl = 0x8905;
/// The other end will send no more.
pub const END_OF_STREAM: PollFlags = PollFlags::from_bits_retain(libc::POLLRDHUP);

pub fn send(socket: impl AsFd, bytes: &[u8]) -> Result<usize, Errno> {
    socket::send(socket.as_fd().as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
}

pub fn send_urgent(socket: impl AsFd, byte: u8) -> Result<(), Errno> {
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_OOB;
    socket::send(socket.as_fd().as_raw_fd(), &[byte], flags).map(drop)
}

/// It can only fail for a socket that has no connection left.
pub fn shut_down(socket: impl AsFd, how: Shutdown) {
    _ = socket::shutdown(socket.as_fd().as_raw_fd(), how);
}

/// Descriptors that come with the bytes are closed.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> Result<usize, Errno> {
    socket::recv(socket.as_fd().as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT)
}

pub fn peek(socket: impl AsFd, buffer: &mut [u8]) -> Result<usize, Errno> {
    socket::recv(socket.as_fd().as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK)
}

/// Whether `event` holds at this moment.
pub fn is_ready(socket: impl AsFd, event: PollFlags) -> bool {
    let mut polled = libc::pollfd { fd: socket.as_fd().as_raw_fd(), events: event.bits(), revents: 0 };
    // SAFETY: the kernel writes only to the one `pollfd`. The wrapper in `nix` cannot report `POLLRDHUP`.
    while Errno::result(unsafe { libc::poll(&raw mut polled, 1, 0) }) == Err(Errno::EINTR) {}
    polled.revents & event.bits() != 0
}

/// The kernel memory that is taken by what this end of a Unix pair has sent and the other has yet to read.
pub fn unread_output(socket: impl AsFd) -> usize {
    query(socket, libc::TIOCOUTQ)
}

pub fn unread_input(socket: impl AsFd) -> usize {
    query(socket, libc::FIONREAD)
}

/// Whether the next byte to be read was sent with `MSG_OOB`.
pub fn is_at_urgent_byte(socket: impl AsFd) -> bool {
    query(socket, SIOCATMARK) != 0
}

/// 0 if the request fails.
fn query(socket: impl AsFd, request: libc::Ioctl) -> usize {
    let mut answer: libc::c_int = 0;
    // SAFETY: each of the three requests above writes one int.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), request, &raw mut answer) };
    answer as usize
}

pub fn has_unread_output(socket: impl AsFd) -> bool {
    // The kernel holds one unit back while it frees a buffer.
    unread_output(socket) > 1
}
