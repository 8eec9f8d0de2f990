//! One connection, and how it ends: with the end of the stream each way, or with a reset.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::epoll::EpollFlags;
use nix::sys::socket::Shutdown;

use super::End;
use super::flow::{Buffers, Flow, Step};
use crate::host::sockets;
use crate::kernel::abi::Errno;
use crate::kernel::net::sentinel::{self, Sentinel};

/// Dropping it resets the connection.
pub struct Link(pub [Side; 2]);

/// One of the two guest sockets, and what it writes.
pub struct Side {
    pub end: Arc<End>,
    /// `None` once the stream has ended, or nobody is left to read it.
    flow: Option<Flow>,
    /// All that epoll has reported of its far end.
    seen: EpollFlags,
    /// The peer wrote to it before it closed, and that had not been passed on yet.
    missed_data: bool,
}

pub enum Outcome {
    Stepped(Step),
    /// The link is to be dropped.
    Over,
}

impl Side {
    pub fn new(end: Arc<End>) -> Result<Self, Errno> {
        let flow = Some(Flow::new(Sentinel::at(&end.far)?));
        Ok(Self { end, flow, seen: EpollFlags::empty(), missed_data: false })
    }

    pub fn note(&mut self, events: EpollFlags) {
        self.seen |= events;
    }

    pub fn is_blocked(&self) -> bool {
        self.flow.as_ref().is_some_and(Flow::is_blocked)
    }

    /// Whether it was closed in a way for which TCP sends a reset and not the end of the stream.
    fn has_aborted(&self) -> bool {
        // The error is the kernel's sign that it left something unread.
        let has_lost_data = self.seen.contains(EpollFlags::EPOLLERR) || self.missed_data;
        self.seen.contains(EpollFlags::EPOLLHUP)
            && !self.end.is_shut_down.load(Relaxed)
            && (has_lost_data || self.end.aborts_on_close.load(Relaxed))
    }
}

impl Link {
    /// Takes one step with what the side at `index` writes.
    pub fn advance(&mut self, index: usize, buffers: &mut Buffers) -> Outcome {
        let [first, second] = &mut self.0;
        let (writer, reader) = if index == 0 { (first, second) } else { (second, first) };
        let has_aborted = writer.has_aborted();
        let Some(flow) = &mut writer.flow else { return Outcome::Stepped(Step::Drained) };
        let (from, to) = (writer.end.far.as_fd(), reader.end.far.as_fd());
        match flow.step(from, to, buffers) {
            Ok(Step::Drained | Step::Blocked { .. }) if has_aborted => {
                flow.finish(from, to, buffers);
                return Outcome::Over;
            }
            Ok(Step::Drained) if writer.seen.contains(EpollFlags::EPOLLRDHUP) => {
                sockets::shut_down(to, Shutdown::Write);
            }
            Ok(step) => {
                // In this order, so that a write in between is not taken for the sentinel's weight.
                if step != Step::More && !writer.end.is_writable() && flow.sentinel.pending(from) == 0 {
                    flow.sentinel.discard(from);
                }
                return Outcome::Stepped(step);
            }
            // TCP goes on taking data for a socket that has only been shut down for reading.
            Err(Errno::EPIPE) if !reader.end.is_closed() => {
                flow.clear();
                return Outcome::Stepped(Step::More);
            }
            // The reader has closed. As with TCP, this write has succeeded and the next one fails.
            Err(Errno::EPIPE | Errno::ECONNRESET) => {
                reader.missed_data = !reader.seen.contains(EpollFlags::EPOLLHUP);
                sockets::shut_down(from, Shutdown::Read);
            }
            Err(_) => return Outcome::Over,
        }
        writer.flow = None;
        if reader.flow.is_some() {
            return Outcome::Stepped(Step::Drained);
        }
        self.0.iter().for_each(|side| sentinel::drain(&side.end.far, &mut buffers.scratch));
        Outcome::Over
    }
}
