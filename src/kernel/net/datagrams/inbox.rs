//! The envelopes of the datagrams that wait in a socket.
//!
//! A plain `read` is not trapped. But the far end shows how much kernel memory its unread datagrams take,
//! and from that follows how many have been read.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::Envelope;
use crate::host::{rights, sockets};
use crate::kernel::abi::Errno;
use crate::kernel::net::{Family, Kind, Shape};

/// In all of a sandbox's sockets together.
const MAX_WAITING: usize = 1 << 16;

#[derive(Default)]
pub struct Inbox {
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    envelope: Envelope,
    memory: usize,
    _counted: Arc<()>,
}

/// Tells how much kernel memory a datagram takes, by sending it through a pair that no guest can read.
pub struct SizeProbe {
    ends: (OwnedFd, OwnedFd),
    waiting: Arc<()>,
}

impl SizeProbe {
    pub fn new() -> Result<Self, Errno> {
        let ends = Shape { family: Family::Unix, kind: Kind::Packets }.pair()?;
        Ok(Self { ends, waiting: Arc::default() })
    }

    fn measure(&self, bytes: &[u8]) -> Result<usize, Errno> {
        sockets::send(&self.ends.0, bytes)?;
        let memory = sockets::unread_output(&self.ends.0);
        sockets::receive(&self.ends.1, &mut []).map(|_| memory)
    }
}

impl Inbox {
    pub fn post(
        &mut self,
        far: impl AsFd,
        bytes: &[u8],
        descriptors: &[OwnedFd],
        envelope: Envelope,
        size_probe: &SizeProbe,
    ) -> Result<(), Errno> {
        self.catch_up(&far);
        if Arc::strong_count(&size_probe.waiting) > MAX_WAITING {
            return Err(Errno::ENOBUFS);
        }
        let memory = size_probe.measure(bytes)?;
        rights::send_packet(far.as_fd(), bytes, descriptors)?;
        let _counted = Arc::clone(&size_probe.waiting);
        self.waiting.push_back(Waiting { envelope, memory, _counted });
        Ok(())
    }

    /// The oldest comes first.
    pub fn unread(&mut self, far: impl AsFd) -> impl Iterator<Item = &Envelope> {
        self.catch_up(far);
        self.waiting.iter().map(|waiting| &waiting.envelope)
    }

    fn catch_up(&mut self, far: impl AsFd) {
        let known: usize = self.waiting.iter().map(|waiting| waiting.memory).sum();
        let mut read = known.saturating_sub(sockets::unread_output(far));
        while let Some(oldest) = self.waiting.pop_front_if(|oldest| read > oldest.memory / 2) {
            read = read.saturating_sub(oldest.memory);
        }
    }
}
