//! Carries one connection's bytes both ways. It has a buffer only while a receiver or the rate holds bytes up.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::EpollFlags;
use nix::sys::socket::Shutdown;

use super::resettable::Resettable;
use super::traffic::{Backlog, Traffic};
use crate::host::sockets;
use crate::kernel::net::sentinel;

#[derive(Default)]
pub struct Carried {
    pub sent: u64,
    pub received: u64,
    /// What went wrong outside, or `ECANCELED` if the sandbox ended with bytes unsent.
    pub failure: Option<Errno>,
    pub ran_out_of_bytes: bool,
}

#[derive(Clone, Copy)]
pub enum Side {
    Guest,
    Outside,
}

/// When a connection needs its next turn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    Now,
    At(Instant),
    OnEvent,
    Never,
}

pub struct Pump {
    guest: OwnedFd,
    outside: OwnedFd,
    outward: Flow,
    inward: Flow,
}

/// One direction.
#[derive(Default)]
struct Flow {
    /// Only for the flow from the guest.
    resettable: Option<Resettable>,
    /// Set by an event, and cleared by `EAGAIN`.
    is_readable: bool,
    /// The other way round.
    is_blocked: bool,
    watches_room: bool,
    /// An event has said that the sender is done, or gone.
    has_ended: bool,
    has_hung_up: bool,
    /// With the time from which the rate lets it go on.
    held: Option<(Backlog, Instant)>,
    total: u64,
    is_over: bool,
    /// The end of the stream has been read and not passed on.
    owes_end: bool,
    is_cut_short: bool,
    read_failure: Option<Errno>,
    write_failure: Option<Errno>,
}

impl Carried {
    pub fn nothing(failure: Errno) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Guest, Self::Outside];
}

impl Flow {
    /// Reads and writes at most once each, so that the others have their turn.
    fn advance(&mut self, from: BorrowedFd, to: BorrowedFd, traffic: &Traffic, buffer: &mut [u8]) {
        if self.next() != Next::Now {
            return;
        }
        if let Some((mut backlog, due)) = self.held.take() {
            let written = self.write(from, to, backlog.bytes());
            self.held = backlog.advance(written).then_some((backlog, due));
        } else {
            let read = self.read(from, &mut buffer[..=traffic.chunk()]);
            if !read.is_empty() {
                let now = Instant::now();
                let (granted, due) = traffic.meter.lock().grant(read.len(), now);
                self.is_cut_short = granted < read.len();
                let bytes = &buffer[read][..granted];
                let rest = &bytes[if due <= now && granted > 0 { self.write(from, to, bytes) } else { 0 }..];
                self.held = (!rest.is_empty()).then(|| (traffic.hold(rest), due));
            }
        }
        self.is_over |= self.is_cut_short && self.held.is_none();
    }

    /// `buffer` is one byte longer than what may be read.
    fn read(&mut self, from: BorrowedFd, buffer: &mut [u8]) -> Range<usize> {
        let received = match &mut self.resettable {
            Some(resettable) => resettable.receive(from, self.has_ended, buffer),
            None => sockets::receive(from, &mut buffer[1..]).map(|length| 1..1 + length),
        };
        self.resettable.take_if(|resettable| resettable.end_if_due(from));
        match received {
            Ok(read) if !read.is_empty() => return read,
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) => self.is_readable = false,
            ended => (self.is_over, self.read_failure, self.owes_end) = (true, ended.err(), true),
        }
        0..0
    }

    /// Returns how many bytes it is done with.
    fn write(&mut self, from: BorrowedFd, to: BorrowedFd, bytes: &[u8]) -> usize {
        match sockets::send(to, bytes) {
            Ok(length) => {
                self.total += length as u64;
                length
            }
            Err(errno @ (Errno::EAGAIN | Errno::EINTR)) => {
                self.is_blocked = errno == Errno::EAGAIN;
                0
            }
            Err(errno) => {
                (self.is_over, self.write_failure) = (true, Some(errno));
                sockets::shut_down(from, Shutdown::Read);
                bytes.len()
            }
        }
    }

    fn pass_on_end(&mut self, to: BorrowedFd) {
        if std::mem::take(&mut self.owes_end) {
            sockets::shut_down(to, Shutdown::Write);
        }
    }

    fn next(&self) -> Next {
        match &self.held {
            _ if self.is_over => Next::Never,
            Some((_, due)) if *due > Instant::now() => Next::At(*due),
            Some(_) if !self.is_blocked => Next::Now,
            None if self.is_readable => Next::Now,
            _ => Next::OnEvent,
        }
    }
}

impl Pump {
    /// Precondition: the next byte in `guest` is a sentinel.
    pub fn new([guest, outside]: [OwnedFd; 2]) -> Result<Self, Errno> {
        let outward = Flow { resettable: Some(Resettable::new(guest.as_fd())?), ..Flow::default() };
        Ok(Self { guest, outside, outward, inward: Flow::default() })
    }

    pub fn socket(&self, side: Side) -> BorrowedFd<'_> {
        match side {
            Side::Guest => self.guest.as_fd(),
            Side::Outside => self.outside.as_fd(),
        }
    }

    /// The flows from and to `side`.
    fn flows(&mut self, side: Side) -> (&mut Flow, &mut Flow) {
        match side {
            Side::Guest => (&mut self.outward, &mut self.inward),
            Side::Outside => (&mut self.inward, &mut self.outward),
        }
    }

    pub fn note(&mut self, side: Side, events: EpollFlags) {
        let (from, to) = self.flows(side);
        from.is_readable |= events != EpollFlags::EPOLLOUT;
        from.has_ended |= events.intersects(EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLHUP);
        from.has_hung_up |= events.contains(EpollFlags::EPOLLHUP);
        to.is_blocked &=
            !events.intersects(EpollFlags::EPOLLOUT | EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR);
    }

    /// True once, after the first write to `side` that had to wait.
    pub fn begins_to_need_room(&mut self, side: Side) -> bool {
        let (_, to) = self.flows(side);
        to.is_blocked && !std::mem::replace(&mut to.watches_room, true)
    }

    pub fn advance(&mut self, traffic: &Traffic, buffer: &mut [u8]) -> Next {
        let (guest, outside) = (self.guest.as_fd(), self.outside.as_fd());
        self.outward.advance(guest, outside, traffic, buffer);
        self.inward.advance(outside, guest, traffic, buffer);
        if self.is_reset() {
            return Next::Never;
        }
        self.outward.pass_on_end(outside);
        self.inward.pass_on_end(guest);
        let is_cut = [&self.outward, &self.inward].iter().any(|flow| flow.is_cut_short && flow.is_over);
        // Nobody is left to take an answer once the guest has closed its socket.
        if is_cut || self.outward.is_over && self.outward.has_hung_up {
            return Next::Never;
        }
        self.outward.next().min(self.inward.next())
    }

    /// The outside socket reports a reset once, to a read or to a write.
    fn is_reset(&self) -> bool {
        self.inward.is_over
            && (self.inward.read_failure.is_some() || self.outward.write_failure == Some(Errno::ECONNRESET))
    }

    /// Closes both sockets. `interruption` is why, if the connection has not ended by itself.
    pub fn finish(self, interruption: Option<Errno>, buffer: &mut [u8]) -> Carried {
        if !self.is_reset() {
            sentinel::drain(&self.guest, buffer);
        }
        let (outward, inward) = (&self.outward, &self.inward);
        Carried {
            sent: outward.total,
            received: inward.total,
            failure: inward.read_failure.or(outward.write_failure).or(interruption),
            ran_out_of_bytes: outward.is_cut_short || inward.is_cut_short,
        }
    }
}
