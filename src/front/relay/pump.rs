//! Carries one connection's bytes both ways, through one bounded buffer each way.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::Shutdown;
use parking_lot::Mutex;

use super::meter::Meter;
use super::resettable::Resettable;
use crate::host::sockets;
use crate::kernel::net::sentinel;

const DRAIN_SIZE: usize = 16 << 10;

#[derive(Default)]
pub struct Carried {
    pub sent: u64,
    pub received: u64,
    /// What went wrong outside, or `ECANCELED` if the sandbox ended with bytes unsent.
    pub failure: Option<Errno>,
    pub ran_out_of_bytes: bool,
}

/// One direction.
struct Flow<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    /// Only for the flow from the guest.
    resettable: Option<Resettable>,
    /// One byte longer than a chunk.
    buffer: Vec<u8>,
    held: Range<usize>,
    /// When the rate lets what is held go on.
    due: Instant,
    total: u64,
    is_over: bool,
    /// The end of the stream has been read and not passed on.
    owes_end: bool,
    is_cut_short: bool,
    read_failure: Option<Errno>,
    write_failure: Option<Errno>,
}

impl<'a> Flow<'a> {
    fn new(from: BorrowedFd<'a>, to: BorrowedFd<'a>, chunk: usize) -> Self {
        Self {
            from,
            to,
            resettable: None,
            buffer: vec![0; chunk + 1],
            held: 0..0,
            due: Instant::now(),
            total: 0,
            is_over: false,
            owes_end: false,
            is_cut_short: false,
            read_failure: None,
            write_failure: None,
        }
    }

    /// Reads and writes at most once each, so that the other direction has its turn.
    fn advance(&mut self, meter: &Mutex<Meter>) {
        if !self.is_over && self.held.is_empty() {
            self.read(meter);
        }
        if !self.is_over && !self.held.is_empty() && self.due <= Instant::now() {
            self.write();
        }
        self.is_over |= self.is_cut_short && self.held.is_empty();
    }

    fn read(&mut self, meter: &Mutex<Meter>) {
        let received = match &mut self.resettable {
            Some(resettable) => resettable.receive(self.from, &mut self.buffer),
            None => sockets::receive(self.from, &mut self.buffer[1..]).map(|length| 1..1 + length),
        };
        self.resettable.take_if(|resettable| resettable.end_if_due(self.from));
        match received {
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Ok(Range { start, end }) if start < end => {
                let (granted, due) = meter.lock().grant(end - start, Instant::now());
                (self.held, self.due, self.is_cut_short) =
                    (start..start + granted, due, granted < end - start);
            }
            ended => (self.is_over, self.read_failure, self.owes_end) = (true, ended.err(), true),
        }
    }

    fn write(&mut self) {
        match sockets::send(self.to, &self.buffer[self.held.clone()]) {
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Ok(length) => {
                self.held.start += length;
                self.total += length as u64;
            }
            Err(errno) => {
                (self.is_over, self.write_failure) = (true, Some(errno));
                sockets::shut_down(self.from, Shutdown::Read);
            }
        }
    }

    fn pass_on_end(&mut self) {
        if std::mem::take(&mut self.owes_end) {
            sockets::shut_down(self.to, Shutdown::Write);
        }
    }

    fn awaits(&self, now: Instant) -> Option<PollFd<'_>> {
        let input = self.resettable.as_ref().map_or(self.from, AsFd::as_fd);
        match (self.is_over, self.held.is_empty()) {
            (false, true) => Some(PollFd::new(input, PollFlags::POLLIN)),
            (false, false) if self.due <= now => Some(PollFd::new(self.to, PollFlags::POLLOUT)),
            _ => None,
        }
    }

    fn delayed_until(&self, now: Instant) -> Option<Instant> {
        (!self.is_over && !self.held.is_empty() && self.due > now).then_some(self.due)
    }
}

/// Returns when both directions have ended, or the other end of `stop` is closed.
/// Precondition: the next byte in `guest` is a sentinel.
pub fn run(guest: BorrowedFd, outside: BorrowedFd, meter: &Mutex<Meter>, stop: BorrowedFd) -> Carried {
    let chunk = meter.lock().chunk();
    let (mut outward, mut inward) = (Flow::new(guest, outside, chunk), Flow::new(outside, guest, chunk));
    outward.resettable = Resettable::new(guest);
    let (mut is_stopped, mut is_reset) = (false, false);
    while !is_stopped {
        outward.advance(meter);
        inward.advance(meter);
        // The outside socket reports a reset once, to a read or to a write.
        is_reset = inward.is_over
            && (inward.read_failure.is_some() || outward.write_failure == Some(Errno::ECONNRESET));
        if is_reset {
            break;
        }
        outward.pass_on_end();
        inward.pass_on_end();
        let is_cut = [&outward, &inward].iter().any(|flow| flow.is_cut_short && flow.is_over);
        // Nobody is left to take an answer once the guest has closed its socket.
        if is_cut || outward.is_over && (inward.is_over || sockets::is_ready(guest, PollFlags::POLLHUP)) {
            break;
        }
        let now = Instant::now();
        let mut polled = vec![PollFd::new(stop, PollFlags::empty())];
        polled.extend(outward.is_over.then(|| PollFd::new(guest, PollFlags::empty())));
        polled.extend([&outward, &inward].iter().filter_map(|flow| flow.awaits(now)));
        let delay = [&outward, &inward].iter().filter_map(|flow| flow.delayed_until(now)).min();
        let waited = ppoll(&mut polled, delay.map(|until| (until - now).into()), None);
        is_stopped = polled[0].any() == Some(true) || waited.is_err_and(|errno| errno != Errno::EINTR);
    }
    if !is_reset {
        sentinel::drain(guest, &mut vec![0; DRAIN_SIZE]);
    }
    Carried {
        sent: outward.total,
        received: inward.total,
        failure: inward.read_failure.or(outward.write_failure).or(is_stopped.then_some(Errno::ECANCELED)),
        ran_out_of_bytes: outward.is_cut_short || inward.is_cut_short,
    }
}
