//! Carries one of the guest's output streams to where the caller wants it.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::fcntl::{FcntlArg, fcntl};

use super::CHUNK;
use super::port::{Port, is_transient};
use crate::front::evidence::OutputTap;
use crate::front::watch::{Ready, Watch};

/// More than a pipe or a pty holds. Whatever comes later is from a process of another job.
const MAX_LEFT_BEHIND: usize = 2 << 20;

pub enum Sink {
    Port(Port),
    Memory(Vec<u8>),
    Nowhere,
}

/// What is left of a limit on output. Its clones draw on the same bytes.
#[derive(Clone)]
pub struct Allowance {
    left: Arc<AtomicU64>,
    /// This clone has been refused some.
    pub(super) exceeded: bool,
}

impl Allowance {
    pub fn of(bytes: u64) -> Self {
        Self { left: Arc::new(bytes.into()), exceeded: false }
    }

    fn take(&mut self, wanted: usize) -> usize {
        let before = self
            .left
            .fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(wanted as u64)))
            .unwrap_or(0);
        self.exceeded |= before < wanted as u64;
        before.min(wanted as u64) as usize
    }
}

/// Holds at most one chunk, so a slow reader slows the guest down.
pub struct Output {
    source: Option<Port>,
    sink: Sink,
    pending: Vec<u8>,
    /// Set once the job has ended: how much more may be read.
    left_behind: Option<usize>,
    /// A pipe may be enlarged to take what an ended job left, so that its caller can wait first and read later.
    may_enlarge: bool,
    pub tap: Option<OutputTap>,
}

impl Output {
    pub fn new(source: Port, sink: Sink) -> Self {
        Self {
            source: Some(source),
            sink,
            pending: Vec::new(),
            left_behind: None,
            may_enlarge: false,
            tap: None,
        }
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        match (&self.source, &self.sink) {
            (_, Sink::Port(sink)) if !self.pending.is_empty() => watch.writable(sink.as_fd()),
            (Some(source), sink) => {
                watch.readable(source.as_fd());
                if let Sink::Port(sink) = sink {
                    watch.broken(sink.as_fd());
                }
            }
            (None, _) => {}
        }
    }

    /// An error means that output was lost for another reason than its reader's leaving.
    pub fn advance(&mut self, ready: &Ready, allowance: &mut Allowance) -> io::Result<()> {
        if matches!(&self.sink, Sink::Port(sink) if ready.is_broken(sink)) {
            self.abandon();
        }
        self.flush()?;
        if self.left_behind.is_some() {
            while self.pending.is_empty() && self.source.is_some() {
                self.pull(allowance)?;
            }
        } else if self.source.as_ref().is_some_and(|source| ready.has(source)) {
            self.pull(allowance)?;
        }
        Ok(())
    }

    /// From now on an empty source is a finished one, whoever may still hold its other end.
    pub fn writers_are_gone(&mut self, may_enlarge: bool) {
        (self.left_behind, self.may_enlarge) = (Some(MAX_LEFT_BEHIND), may_enlarge);
    }

    pub fn is_done(&self) -> bool {
        self.source.is_none() && self.pending.is_empty()
    }

    pub fn into_captured(self) -> Vec<u8> {
        if let Sink::Memory(bytes) = self.sink { bytes } else { Vec::new() }
    }

    /// Closes the source, which gives the guest SIGPIPE at its next write.
    fn abandon(&mut self) {
        self.source = None;
        self.pending.clear();
    }

    /// Precondition: nothing is pending.
    fn pull(&mut self, allowance: &mut Allowance) -> io::Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let mut chunk = [0; CHUNK];
        let count = match source.read(&mut chunk[..self.left_behind.unwrap_or(CHUNK).min(CHUNK)]) {
            Err(error) if is_transient(&error) && self.left_behind.is_none() => return Ok(()),
            // A pty ends in EIO.
            Ok(0) | Err(_) => {
                self.source = None;
                return Ok(());
            }
            Ok(count) => count,
        };
        self.left_behind = self.left_behind.map(|left| left - count);
        let allowed = allowance.take(count);
        self.tap.iter_mut().for_each(|tap| tap.note(&chunk[..allowed]));
        match &mut self.sink {
            Sink::Port(_) => self.pending.extend_from_slice(&chunk[..allowed]),
            Sink::Memory(bytes) => bytes.extend_from_slice(&chunk[..allowed]),
            Sink::Nowhere => {}
        }
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Sink::Port(sink) = &self.sink
            && !self.pending.is_empty()
        {
            match sink.write(&self.pending) {
                Ok(count) => drop(self.pending.drain(..count)),
                Err(error) if is_transient(&error) && self.may_enlarge && enlarge(sink) => {}
                Err(error) if is_transient(&error) => break,
                Err(error) => {
                    self.abandon();
                    if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Doubles the size of a pipe. False for anything else, and for one that is large already.
fn enlarge(pipe: &Port) -> bool {
    let size = fcntl(pipe, FcntlArg::F_GETPIPE_SZ).ok().filter(|size| (*size as usize) < MAX_LEFT_BEHIND);
    size.is_some_and(|size| fcntl(pipe, FcntlArg::F_SETPIPE_SZ(2 * size)).is_ok())
}
