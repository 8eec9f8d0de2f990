//! Who sent the datagrams that wait in a socket, for `recvfrom`.
//!
//! Most reads are not trapped. But the far end shows how much kernel memory its unread datagrams take,
//! and from that follows how many have been read.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::host::sockets;
use crate::kernel::abi::Errno;
use crate::kernel::net::{Address, Family, Kind, Shape};

/// In all of a sandbox's sockets together.
const MAX_WAITING: usize = 1 << 16;

#[derive(Default)]
pub struct Senders {
    waiting: VecDeque<Waiting>,
    last_read: Option<Address>,
}

struct Waiting {
    from: Address,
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

impl Senders {
    pub fn post(
        &mut self,
        far: impl AsFd,
        bytes: &[u8],
        from: &Address,
        size_probe: &SizeProbe,
    ) -> Result<(), Errno> {
        self.catch_up(&far);
        if Arc::strong_count(&size_probe.waiting) > MAX_WAITING {
            return Err(Errno::ENOBUFS);
        }
        let memory = size_probe.measure(bytes)?;
        sockets::send(&far, bytes)?;
        let _counted = Arc::clone(&size_probe.waiting);
        self.waiting.push_back(Waiting { from: from.clone(), memory, _counted });
        Ok(())
    }

    pub fn next(&mut self, far: impl AsFd) -> Option<&Address> {
        self.catch_up(far);
        self.waiting.front().map(|waiting| &waiting.from)
    }

    pub fn last_read(&mut self, far: impl AsFd) -> Option<&Address> {
        self.catch_up(far);
        self.last_read.as_ref()
    }

    fn catch_up(&mut self, far: impl AsFd) {
        let known: usize = self.waiting.iter().map(|waiting| waiting.memory).sum();
        let mut read = known.saturating_sub(sockets::unread_output(far));
        while let Some(oldest) = self.waiting.pop_front_if(|oldest| read > oldest.memory / 2) {
            read = read.saturating_sub(oldest.memory);
            self.last_read = Some(oldest.from);
        }
    }
}
