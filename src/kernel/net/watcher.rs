//! The thread that polls the far ends and the relay. It starts when there first is one to watch.

use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::socket::State;
use super::{Network, SocketId, Sockets};
use crate::host::processors::unheld;
use crate::kernel::abi::{Errno, SysResult};

/// No socket has this inode number.
const RELAY: u64 = u64::MAX;
pub const STACK_SIZE: usize = 256 << 10;

pub struct Watcher {
    network: Weak<Network>,
    watched: Option<Arc<Epoll>>,
}

impl Watcher {
    pub fn new(network: &Weak<Network>) -> Self {
        Self { network: Weak::clone(network), watched: None }
    }

    /// Watches a socket's far end, or the relay's channel, until that is closed.
    pub fn add(&mut self, fd: impl AsFd, socket: Option<SocketId>) -> SysResult<()> {
        let watched = match &mut self.watched {
            Some(watched) => watched,
            empty => {
                let watched = Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
                let (network, shared) = (Weak::clone(&self.network), Arc::clone(&watched));
                let thread = std::thread::Builder::new().name("network".into()).stack_size(STACK_SIZE);
                thread.spawn(unheld(move || run(&network, &shared))).map_err(|_| Errno::ENOBUFS)?;
                empty.insert(watched)
            }
        };
        Ok(watched.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, socket.map_or(RELAY, |id| id.0)))?)
    }

    /// Watches `far` again if it has been removed.
    pub fn change(&self, far: impl AsFd, socket: SocketId, interest: EpollFlags) {
        let mut event = EpollEvent::new(interest, socket.0);
        if let Some(watched) = &self.watched {
            _ = watched.modify(&far, &mut event).or_else(|_| watched.add(&far, event));
        }
    }

    pub fn remove(&self, far: impl AsFd) {
        self.watched.iter().for_each(|watched| _ = watched.delete(&far));
    }
}

fn run(network: &Weak<Network>, watched: &Epoll) {
    let mut events = [EpollEvent::empty(); 32];
    while let Some(network) = network.upgrade() {
        let count = watched.wait(&mut events, PollTimeout::NONE).unwrap_or(0);
        for event in &events[..count] {
            let mut sockets = network.lock();
            match event.data() {
                RELAY => sockets.read_relay(),
                id => sockets.poll_socket(SocketId(id)),
            }
            // A guest that keeps this thread busy must not starve the others' calls.
            sockets.unlock_fair();
        }
    }
}

impl Sockets {
    pub(super) fn watch(&mut self, id: SocketId) -> SysResult<()> {
        self.watcher.add(self.table.get(id)?.far.as_ref().ok_or(Errno::EINVAL)?, Some(id))
    }

    /// Does a bounded amount of what a socket needs. It is harmless if that is nothing.
    pub(super) fn poll_socket(&mut self, id: SocketId) {
        let Ok(socket) = self.table.get(id) else { return };
        match (&socket.state, &socket.far) {
            (State::Listening { .. }, _) if !socket.is_open() => self.retire(id),
            // Nothing that a guest writes to a listener has a meaning.
            (State::Listening { .. }, Some(far)) => self.watcher.change(far, id, EpollFlags::empty()),
            (State::Asking(_), _) => self.serve_questions(id),
            (State::Datagrams(_), _) => self.poll_mailbox(id),
            _ => {}
        }
    }
}
