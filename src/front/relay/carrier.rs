//! A thread that carries many connections. Each gets one turn in each round, so none can starve another.
//!
//! It has its own table of descriptors, so it must not log, record events or touch the [`Hub`](super::hub::Hub).

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFlags, PollTimeout};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::meter::CHUNK;
use super::pump::{Carried, Next, Pump, Side};
use super::traffic::Traffic;
use crate::host::{rights, sockets};

pub type Id = u64;

/// How many events, and how many new connections, are taken in one round.
const ROUND: usize = 256;
const HANDOVER: u64 = u64::MAX;
/// Edges, since a socket that keeps a sentinel is always readable.
const INPUT: EpollFlags = EpollFlags::EPOLLIN.union(EpollFlags::EPOLLRDHUP).union(EpollFlags::EPOLLET);

struct Carrier<'a, R> {
    epoll: Epoll,
    traffic: &'a Traffic,
    report: R,
    pumps: HashMap<Id, Box<Pump>>,
    runnable: BTreeSet<Id>,
    /// Those that wait for the rate.
    delayed: BTreeSet<(Instant, Id)>,
    buffer: Vec<u8>,
}

/// Carries the connections that arrive on `handover`, until that ends. Each is reported once it is closed.
/// An id that comes a second time closes its connection.
pub fn run(handover: &OwnedFd, traffic: &Traffic, report: impl Fn(Id, Carried)) {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).and_then(|epoll| {
        epoll.add(handover, EpollEvent::new(EpollFlags::EPOLLIN, HANDOVER)).map(|()| epoll)
    });
    let epoll = match epoll {
        Ok(epoll) => epoll,
        Err(errno) => {
            return std::iter::from_fn(|| receive(handover))
                .for_each(|(id, _)| report(id, Carried::nothing(errno)));
        }
    };
    let (pumps, runnable, delayed) = Default::default();
    let mut carrier =
        Carrier { epoll, traffic, report, pumps, runnable, delayed, buffer: vec![0; CHUNK + 1] };
    while carrier.wait(handover) {
        std::mem::take(&mut carrier.runnable).into_iter().for_each(|id| carrier.advance(id));
    }
    for (id, pump) in carrier.pumps {
        (carrier.report)(id, pump.finish(Some(Errno::ECANCELED), &mut carrier.buffer));
    }
}

/// `None` at the end. The sockets are missing if the table had no room for them.
fn receive(handover: &OwnedFd) -> Option<(Id, Vec<OwnedFd>)> {
    let (mut id, mut sockets) = ([0; size_of::<Id>()], Vec::new());
    let has_ended = matches!(rights::receive(handover.as_fd(), &mut id, &mut sockets), Ok(0));
    (!has_ended).then_some((Id::from_ne_bytes(id), sockets))
}

fn event(id: Id, side: Side, interest: EpollFlags) -> EpollEvent {
    EpollEvent::new(interest, id * 2 + side as u64)
}

impl<R: Fn(Id, Carried)> Carrier<'_, R> {
    /// Finds the connections that can go on. Returns false once `handover` has ended.
    fn wait(&mut self, handover: &OwnedFd) -> bool {
        let delay = self.delayed.first().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let timeout = match delay {
            _ if !self.runnable.is_empty() => PollTimeout::ZERO,
            // Rounded up, so as not to spin.
            Some(delay) => (delay + Duration::from_micros(999)).try_into().unwrap_or(PollTimeout::MAX),
            None => PollTimeout::NONE,
        };
        let mut events = [EpollEvent::empty(); ROUND];
        let count = self.epoll.wait(&mut events, timeout).unwrap_or(0);
        for event in &events[..count] {
            let (id, side) = (event.data() / 2, Side::BOTH[event.data() as usize % 2]);
            if event.data() == HANDOVER {
                for _ in (0..ROUND).take_while(|_| sockets::is_ready(handover, PollFlags::POLLIN)) {
                    let Some((id, sockets)) = receive(handover) else { return false };
                    match self.pumps.remove(&id) {
                        Some(pump) => {
                            (self.report)(id, pump.finish(Some(Errno::ECONNABORTED), &mut self.buffer))
                        }
                        None => self
                            .add(id, sockets)
                            .unwrap_or_else(|errno| (self.report)(id, Carried::nothing(errno))),
                    }
                }
            } else if let Some(pump) = self.pumps.get_mut(&id) {
                pump.note(side, event.events());
                self.runnable.insert(id);
            }
        }
        let now = Instant::now();
        self.runnable.extend(self.delayed.extract_if(..=(now, Id::MAX), |_| true).map(|(_, id)| id));
        true
    }

    fn add(&mut self, id: Id, sockets: Vec<OwnedFd>) -> Result<(), Errno> {
        let pump = Pump::new(sockets.try_into().map_err(|_| Errno::EMFILE)?)?;
        Side::BOTH
            .into_iter()
            .try_for_each(|side| self.epoll.add(pump.socket(side), event(id, side, INPUT)))?;
        self.pumps.insert(id, Box::new(pump));
        Ok(())
    }

    fn advance(&mut self, id: Id) {
        let Some(pump) = self.pumps.get_mut(&id) else { return };
        let next = pump.advance(self.traffic, &mut self.buffer);
        // Until a write has had to wait, room to write would only wake the thread for nothing.
        for side in Side::BOTH {
            if pump.begins_to_need_room(side) {
                // This fails only for a socket that is not in the set.
                _ = self.epoll.modify(pump.socket(side), &mut event(id, side, INPUT | EpollFlags::EPOLLOUT));
            }
        }
        match next {
            Next::Now => _ = self.runnable.insert(id),
            Next::At(due) => _ = self.delayed.insert((due, id)),
            Next::OnEvent => {}
            Next::Never => {
                let carried = self.pumps.remove(&id).map(|pump| pump.finish(None, &mut self.buffer));
                carried.into_iter().for_each(|carried| (self.report)(id, carried));
            }
        }
    }
}
