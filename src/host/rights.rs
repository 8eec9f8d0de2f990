//! Descriptors sent over Unix sockets.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, recvmsg, sendmsg};

use crate::kernel::abi::ancillary::{self, Item};
use crate::kernel::abi::{MSG_DIRECT, Pid, Ucred};

/// The kernel's `SCM_MAX_FD`.
pub const MAX_BATCH: usize = 253;

/// The launcher has the guest's filter, and must hand over the listener before any trapped call can be answered.
const DIRECT: MsgFlags = MsgFlags::from_bits_retain(MSG_DIRECT);

pub struct Packet {
    pub length: usize,
    pub descriptors: Vec<OwnedFd>,
    /// Known if the socket has `SO_PASSCRED`.
    pub writer: Option<Pid>,
}

/// Sends all of `bytes`, with `fds` attached to the first.
pub fn send_all(socket: BorrowedFd, mut bytes: &[u8], mut fds: &[RawFd]) -> io::Result<()> {
    while !bytes.is_empty() {
        match send(socket, bytes, fds, MsgFlags::empty()) {
            Ok(sent) => (bytes, fds) = (&bytes[sent..], &[]),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Never waits.
pub fn send_packet(socket: BorrowedFd, bytes: &[u8], fds: &[OwnedFd]) -> Result<(), Errno> {
    let fds: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    send(socket, bytes, &fds, MsgFlags::MSG_DONTWAIT).map(drop)
}

fn send(socket: BorrowedFd, bytes: &[u8], fds: &[RawFd], flags: MsgFlags) -> Result<usize, Errno> {
    let rights = [ControlMessage::ScmRights(fds)];
    let control = if fds.is_empty() { &[] } else { &rights[..] };
    let flags = flags | MsgFlags::MSG_NOSIGNAL | DIRECT;
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], control, flags, None)
}

/// Reads once into `bytes`, and appends the descriptors that came with them, close-on-exec.
pub fn receive(socket: BorrowedFd, bytes: &mut [u8], fds: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let packet = loop {
        match read(socket, bytes, MsgFlags::empty()) {
            Err(Errno::EINTR) => {}
            other => break other?,
        }
    };
    fds.extend(packet.descriptors);
    Ok(packet.length)
}

/// Never waits. The descriptors are copies of those that stay in the queue.
pub fn peek_packet(socket: BorrowedFd, bytes: &mut [u8]) -> Result<Packet, Errno> {
    read(socket, bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK)
}

fn read(socket: BorrowedFd, bytes: &mut [u8], flags: MsgFlags) -> Result<Packet, Errno> {
    let mut space = nix::cmsg_space!(Ucred, [RawFd; MAX_BATCH]);
    let (mut buffers, flags) = ([IoSliceMut::new(bytes)], flags | MsgFlags::MSG_CMSG_CLOEXEC | DIRECT);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let is_whole = !message.flags.contains(MsgFlags::MSG_CTRUNC);
    let mut packet = Packet { length: message.bytes, descriptors: Vec::new(), writer: None };
    // `nix` shows nothing of a list that was cut short, whose descriptors must still be closed.
    for Item { level, kind, value, .. } in ancillary::items(&space).flatten() {
        let mut numbers = value.as_chunks().0.iter().map(|number| i32::from_ne_bytes(*number));
        match (level, kind) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => {
                // SAFETY: the kernel has just installed these descriptors, and nothing else knows them.
                packet.descriptors.extend(numbers.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => {
                packet.writer = numbers.next().filter(|pid| *pid != 0)
            }
            _ => {}
        }
    }
    // The space is large enough, so only a full descriptor table cuts the list short.
    if is_whole { Ok(packet) } else { Err(Errno::EMFILE) }
}
