//! The far end of a guest's socket, read so that a reset from outside can be passed on.

use std::ops::Range;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};

use crate::kernel::net::sentinel::Sentinel;

/// Once the guest has sent more, the sentinel's buffer could be large enough to keep its socket full.
const MAX_SENT: usize = 32 << 10;

/// Lasts while the far end keeps a sentinel.
pub struct Resettable {
    sentinel: Sentinel,
    sent: usize,
}

impl Resettable {
    /// Precondition: the next byte in `far` is a sentinel.
    pub fn new(far: BorrowedFd) -> Result<Self, Errno> {
        Sentinel::at(far).map(|sentinel| Self { sentinel, sent: 0 })
    }

    /// Like `recv`, but it leaves one byte of `buffer` unused. An empty range is the end of the stream.
    pub fn receive(
        &mut self,
        far: BorrowedFd,
        has_ended: bool,
        buffer: &mut [u8],
    ) -> Result<Range<usize>, Errno> {
        let wanted = self.sentinel.pending(far).min(buffer.len() - 1);
        if wanted == 0 {
            return if has_ended { Ok(0..0) } else { Err(Errno::EAGAIN) };
        }
        // Urgent bytes do not leave the sandbox.
        let (taken, _) = self.sentinel.take(far, wanted, buffer)?;
        self.sent += wanted;
        if taken.is_empty() { Err(Errno::EINTR) } else { Ok(taken) }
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
