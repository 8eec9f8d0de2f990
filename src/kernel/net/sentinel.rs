//! Reads the far end of a TCP socket in such a way that its connection can be reset.
//!
//! A Unix socket reports `ECONNRESET` only if its peer was closed with something unread. So the far end keeps
//! one byte, the sentinel: first one that was put there, and then the last that has been passed on. It
//! therefore always polls as readable, and only an edge shows that the guest has written.
//!
//! The kernel charges the guest's socket for the whole buffer in which the sentinel lies. After a large
//! `sendfile`, that can keep it from ever becoming writable, so the sentinel has to be discarded then.

use std::ops::Range;
use std::os::fd::AsFd;

use nix::sys::socket::{Shutdown, setsockopt, sockopt};

use crate::host::sockets;
use crate::kernel::abi::Errno;

pub struct Sentinel {
    pub is_present: bool,
}

/// Where the bytes lie in the buffer, and an urgent byte that follows them.
pub type Taken = (Range<usize>, Option<u8>);

impl Sentinel {
    /// Call while the guest's end is still at hand.
    pub fn place(near: impl AsFd) -> Result<(), Errno> {
        sockets::send(near, &[0]).map(drop)
    }

    /// Precondition: the next byte in `far` is the one that was placed.
    pub fn at(far: impl AsFd) -> Result<Self, Errno> {
        // An urgent byte would otherwise be counted and not read.
        setsockopt(&far, sockopt::OobInline, &true).map(|()| Self { is_present: true })
    }

    /// How many bytes are there to be taken.
    pub fn pending(&self, far: impl AsFd) -> usize {
        sockets::unread_input(far).saturating_sub(self.is_present.into())
    }

    /// Takes at least one byte. Precondition: `wanted` bytes are pending, and `buffer` is longer than that.
    pub fn take(&mut self, far: impl AsFd, wanted: usize, buffer: &mut [u8]) -> Result<Taken, Errno> {
        let start = usize::from(std::mem::replace(&mut self.is_present, true));
        // A read stops before an urgent byte, unless it begins there.
        let is_first_urgent = start == 0 && sockets::is_at_urgent_byte(&far);
        let all_but_last = if is_first_urgent { 0 } else { start + wanted - 1 };
        let end = if all_but_last > 0 { sockets::receive(&far, &mut buffer[..all_but_last])? } else { 0 };
        let (last, is_urgent) = Self::peek(far)?;
        buffer[end] = last;
        Ok(if is_urgent { (start..end, Some(last)) } else { (start..end + 1, None) })
    }

    /// The sentinel's value, and whether the guest sent it with `MSG_OOB`.
    pub fn peek(far: impl AsFd) -> Result<(u8, bool), Errno> {
        let mut byte = [0];
        sockets::peek(&far, &mut byte)?;
        Ok((byte[0], sockets::is_at_urgent_byte(far)))
    }

    /// Until the guest writes again, a reset will read as the end of the stream.
    pub fn discard(&mut self, far: impl AsFd) {
        if std::mem::take(&mut self.is_present) {
            _ = sockets::receive(far, &mut [0]);
        }
    }
}

/// Empties a far end for good, so that closing it is no reset.
pub fn drain(far: impl AsFd, buffer: &mut [u8]) {
    sockets::shut_down(&far, Shutdown::Read);
    while matches!(sockets::receive(&far, buffer), Ok(1..)) {}
}
