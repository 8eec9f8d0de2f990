//! The thread that carries TCP connections between guest sockets. It starts with the first of them.
//!
//! Two guests that shared one Unix pair would be quicker, but it would not behave as TCP: it holds a few
//! hundred small writes, cannot be reset, and fails the first write after a close. So each has a pair of its
//! own, and this thread moves the bytes between the far ends. It takes no lock and never waits for a guest.

mod end;
mod flow;
mod link;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

pub use self::end::{End, prepare_near, probe};
use self::flow::{Buffers, PATIENCE, Step};
use self::link::{Link, Outcome, Side};
use super::watcher::STACK_SIZE;
use crate::host::processors::unheld;
use crate::host::sockets;
use crate::kernel::abi::Errno;

/// The epoll key of the socket that says that there are new links. Any other is a [`Key`].
const ARRIVALS: u64 = u64::MAX;

/// The way to the thread, which ends when this is dropped.
pub struct Loopback {
    links: mpsc::Sender<Link>,
    arrivals: UnixStream,
}

/// Names one side of one link: twice the link's number, plus the side's index.
#[derive(Clone, Copy)]
struct Key(u64);

struct Relay {
    epoll: Epoll,
    links: HashMap<u64, Link>,
    next_number: u64,
    /// The writers that have become blocked, and when their patience ends.
    blocked: VecDeque<(Instant, Key)>,
    buffers: Buffers,
}

impl Loopback {
    pub fn start() -> io::Result<Self> {
        let ((sender, receiver), (arrivals, arrived)) = (mpsc::channel(), UnixStream::pair()?);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&arrived, EpollEvent::new(EpollFlags::EPOLLIN, ARRIVALS))?;
        let (links, next_number, blocked) = Default::default();
        let relay = Relay { epoll, links, next_number, blocked, buffers: Buffers::new()? };
        let thread = std::thread::Builder::new().name("loopback".into()).stack_size(STACK_SIZE);
        thread.spawn(unheld(move || relay.run(&receiver, &arrived)))?;
        Ok(Self { links: sender, arrivals })
    }

    pub fn connect(&self, server: Arc<End>, client: Arc<End>) -> Result<(), Errno> {
        self.links.send(Link([Side::new(server)?, Side::new(client)?])).map_err(|_| Errno::ENETDOWN)?;
        // If this is full, the thread has yet to look.
        _ = sockets::send(&self.arrivals, &[0]);
        Ok(())
    }
}

impl Key {
    fn link(self) -> u64 {
        self.0 / 2
    }

    fn index(self) -> usize {
        (self.0 % 2) as usize
    }

    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// Room is of interest only while the peer waits for it. Otherwise each read would be an event.
    fn interest(self, link: &Link) -> EpollEvent {
        let mut flags = EpollFlags::EPOLLET | EpollFlags::EPOLLIN | EpollFlags::EPOLLRDHUP;
        flags.set(EpollFlags::EPOLLOUT, link.0[self.peer().index()].is_blocked());
        EpollEvent::new(flags, self.0)
    }
}

impl Relay {
    fn run(mut self, new_links: &mpsc::Receiver<Link>, arrived: &UnixStream) {
        let mut events = [EpollEvent::empty(); 64];
        loop {
            let timeout = if self.blocked.is_empty() { PollTimeout::NONE } else { PollTimeout::from(1u8) };
            let count = self.epoll.wait(&mut events, timeout).unwrap_or(0);
            // The order of the events tells a write before a close from one after it.
            for event in &events[..count] {
                if event.data() != ARRIVALS {
                    self.on_event(Key(event.data()), event.events());
                } else if sockets::receive(arrived, &mut self.buffers.scratch) == Ok(0) {
                    return;
                } else {
                    new_links.try_iter().for_each(|link| self.add(link));
                }
            }
            while let Some((_, key)) = self.blocked.pop_front_if(|(due, _)| *due <= Instant::now()) {
                self.advance(key);
            }
        }
    }

    fn add(&mut self, link: Link) {
        let watch = |key: Key| self.epoll.add(&link.0[key.index()].end.far, key.interest(&link));
        let first = Key(2 * self.next_number);
        self.next_number += 1;
        if watch(first).and_then(|()| watch(first.peer())).is_ok() {
            self.links.insert(first.link(), link);
        }
    }

    fn on_event(&mut self, key: Key, events: EpollFlags) {
        let Some(link) = self.links.get_mut(&key.link()) else { return };
        link.0[key.index()].note(events);
        if link.0[key.peer().index()].is_blocked() {
            self.advance(key.peer());
        }
        self.advance(key);
    }

    /// Takes one step for a writer, and arranges for the next. The other links have their turn first.
    fn advance(&mut self, key: Key) {
        let Some(link) = self.links.get_mut(&key.link()) else { return };
        let was_blocked = link.0[key.index()].is_blocked();
        let Outcome::Stepped(step) = link.advance(key.index(), &mut self.buffers) else {
            self.links.remove(&key.link());
            return;
        };
        // With its sentinel, a far end is reported again whenever its interest is set.
        let renew = |key: Key| _ = self.epoll.modify(&link.0[key.index()].end.far, &mut key.interest(link));
        if link.0[key.index()].is_blocked() != was_blocked {
            renew(key.peer());
        }
        match step {
            Step::More => renew(key),
            Step::Blocked { is_new: true } => self.blocked.push_back((Instant::now() + PATIENCE, key)),
            Step::Blocked { is_new: false } | Step::Drained => {}
        }
    }
}
