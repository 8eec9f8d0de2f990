//! One direction of a connection: from one guest socket's far end to the other's.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::poll::PollFlags;
use nix::unistd::{pipe2, read};

use crate::host::sockets;
use crate::kernel::abi::Errno;
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::net::sentinel::Sentinel;

/// The most that one step moves. It fits into a socket that polls as writable.
pub const CHUNK: usize = 256 << 10;
/// Up to this many bytes are copied. More go through the pipe, which moves pages and not their contents.
const LONGEST_COPY: usize = 64 << 10;
/// What a flow keeps for a reader that takes nothing, and what all the flows of a sandbox do.
const MAX_BACKLOG: usize = 1 << 20;
const MAX_BACKLOGS: u64 = 64 << 20;
/// How long a reader may take nothing before bulk data goes into the backlog, which costs two more copies.
pub const PATIENCE: Duration = Duration::from_millis(2);

/// What the flows share. The pipe is empty between steps.
pub struct Buffers {
    pub scratch: Vec<u8>,
    pipe_out: OwnedFd,
    pipe_in: OwnedFd,
    backlogs: Arc<Counter>,
}

pub struct Flow {
    pub sentinel: Sentinel,
    /// What has been taken from the writer and not given to the reader.
    backlog: VecDeque<u8>,
    charges: Vec<Charge>,
    /// It comes after the backlog, and nothing more is taken until it has gone.
    urgent: Option<u8>,
    blocked_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// The reader has been given all that was written.
    Drained,
    /// Another step can be taken at once.
    More,
    /// The reader's socket is full. `is_new` if it was not at the last step.
    Blocked { is_new: bool },
}

impl Buffers {
    pub fn new() -> io::Result<Self> {
        let (pipe_out, pipe_in) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        // Where the user's pipes are at their limit, steps are only shorter.
        _ = fcntl(&pipe_in, FcntlArg::F_SETPIPE_SZ(CHUNK as i32));
        let backlogs = Counter::new(MAX_BACKLOGS, Errno::ENOBUFS, "loopback buffer limit");
        Ok(Self { scratch: vec![0; CHUNK + 1], pipe_out, pipe_in, backlogs })
    }
}

impl Flow {
    pub fn new(sentinel: Sentinel) -> Self {
        let (backlog, charges, urgent, blocked_since) = Default::default();
        Self { sentinel, backlog, charges, urgent, blocked_since }
    }

    /// Moves at most one chunk. It fails if the reader takes no more.
    pub fn step(&mut self, from: BorrowedFd, to: BorrowedFd, buffers: &mut Buffers) -> Result<Step, Errno> {
        let pending = self.sentinel.pending(from);
        if pending == 0 && self.is_empty() {
            return Ok(Step::Drained);
        }
        if !sockets::is_ready(to, PollFlags::POLLOUT) {
            return self.keep(from, pending, buffers);
        }
        self.blocked_since = None;
        let taken = self.forward(from, to, pending, buffers)?;
        Ok(if taken == pending && self.is_empty() { Step::Drained } else { Step::More })
    }

    /// Before a reset, fills the rest of the reader's socket. TCP too loses what does not fit there.
    pub fn finish(&mut self, from: BorrowedFd, to: BorrowedFd, buffers: &mut Buffers) {
        // The backlog can wrap around, and more can follow it.
        for _ in 0..3 {
            _ = self.forward(from, to, self.sentinel.pending(from), buffers);
        }
    }

    /// Forgets what has been taken and not given.
    pub fn clear(&mut self) {
        (self.backlog, self.charges, self.urgent) = Default::default();
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked_since.is_some()
    }

    fn is_empty(&self) -> bool {
        self.backlog.is_empty() && self.urgent.is_none()
    }

    /// Returns how many of the `pending` bytes it took.
    fn forward(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        pending: usize,
        buffers: &mut Buffers,
    ) -> Result<usize, Errno> {
        if !self.is_empty() || pending == 0 {
            return self.flush(to).map(|()| 0);
        }
        if pending > LONGEST_COPY && self.sentinel.is_present {
            return self.splice(from, to, pending, buffers);
        }
        let (taken, urgent) = self.sentinel.take(from, pending.min(LONGEST_COPY), &mut buffers.scratch)?;
        let bytes = &buffers.scratch[taken];
        self.backlog.extend(&bytes[send(to, bytes)?..]);
        self.urgent = urgent;
        Ok(bytes.len() + usize::from(urgent.is_some()))
    }

    /// Makes room for the writer while the reader's socket is full.
    fn keep(&mut self, from: BorrowedFd, pending: usize, buffers: &mut Buffers) -> Result<Step, Errno> {
        let Some(since) = self.blocked_since else {
            self.blocked_since = Some(Instant::now());
            return Ok(Step::Blocked { is_new: true });
        };
        let is_due = self.backlog.len() + pending <= LONGEST_COPY || since.elapsed() >= PATIENCE;
        let wanted = pending.min(CHUNK).min(MAX_BACKLOG.saturating_sub(self.backlog.len()));
        if !is_due || wanted == 0 || self.urgent.is_some() || !self.reserve(wanted, &buffers.backlogs) {
            return Ok(Step::Blocked { is_new: false });
        }
        let (taken, urgent) = self.sentinel.take(from, wanted, &mut buffers.scratch)?;
        self.backlog.extend(&buffers.scratch[taken.clone()]);
        self.urgent = urgent;
        Ok(if taken.len() < pending { Step::More } else { Step::Blocked { is_new: false } })
    }

    /// Grows the backlog, if the sandbox's limit allows it.
    fn reserve(&mut self, more: usize, backlogs: &Arc<Counter>) -> bool {
        let (length, capacity) = (self.backlog.len(), self.backlog.capacity());
        if length + more > capacity {
            let grown = (length + more).next_power_of_two();
            let Some(charge) = backlogs.try_charge((grown - capacity) as u64, 0) else { return false };
            self.charges.push(charge);
            self.backlog.reserve_exact(grown - length);
        }
        true
    }

    fn flush(&mut self, to: BorrowedFd) -> Result<(), Errno> {
        let (front, _) = self.backlog.as_slices();
        let sent = send(to, &front[..front.len().min(CHUNK)])?;
        self.backlog.drain(..sent);
        if self.backlog.is_empty() {
            (self.backlog, self.charges) = Default::default();
            match self.urgent.map(|byte| sockets::send_urgent(to, byte)) {
                Some(Err(Errno::EAGAIN)) | None => {}
                Some(sent) => self.urgent = sent.map(|()| None)?,
            }
        }
        Ok(())
    }

    /// The last byte that it takes becomes the sentinel, so that one is copied.
    fn splice(
        &mut self,
        from: BorrowedFd,
        to: BorrowedFd,
        pending: usize,
        buffers: &mut Buffers,
    ) -> Result<usize, Errno> {
        let Buffers { scratch, pipe_out, pipe_in, .. } = buffers;
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
        let count = splice(from, None, &*pipe_in, None, pending.min(CHUNK), flags)?;
        // The first byte is the old sentinel.
        let sent = read(&*pipe_out, &mut [0]).and_then(|_| splice(&*pipe_out, None, to, None, CHUNK, flags));
        let left =
            if sent == Ok(count.saturating_sub(1)) { 0 } else { read(&*pipe_out, scratch).unwrap_or(0) };
        if let Err(errno) = sent
            && errno != Errno::EAGAIN
        {
            return Err(errno);
        }
        self.backlog.extend(&scratch[..left]);
        match Sentinel::peek(from)? {
            (byte, true) => self.urgent = Some(byte),
            (byte, false) => self.backlog.push_back(byte),
        }
        self.flush(to).map(|()| count)
    }
}

fn send(to: BorrowedFd, bytes: &[u8]) -> Result<usize, Errno> {
    match sockets::send(to, bytes) {
        Err(Errno::EAGAIN) => Ok(0),
        sent => sent,
    }
}
