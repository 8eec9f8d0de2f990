//! The thread that turns the kernel's events into the guest's, and that notices closed instances.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::inotify::{InitFlags, Inotify, InotifyEvent};
use parking_lot::Mutex;

use super::queue::{Event, Queue};
use super::watches::Watches;
use crate::host::files;
use crate::host::processors::unheld;
use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::vfs::lookup::is_hidden_by;
use crate::kernel::vfs::node::{FileId, Node};
use crate::kernel::vfs::store::Store;
use crate::policy::Hidden;

/// The length of the kernel's queue. Stopping there keeps a busy writer from holding up a call for ever.
const EVENTS_AT_ONCE: usize = 16384;

pub struct Hub {
    watches: Mutex<Watches>,
    is_watching: AtomicBool,
    epoll: Epoll,
    store: Arc<Store>,
    hidden: Hidden,
}

impl Hub {
    pub fn start(store: &Arc<Store>, hidden: Hidden) -> SysResult<Arc<Self>> {
        let kernel = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&kernel, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let watches = Mutex::new(Watches::new(kernel, Arc::clone(store)));
        let hub =
            Arc::new(Self { watches, is_watching: false.into(), epoll, store: Arc::clone(store), hidden });
        let served = Arc::clone(&hub);
        std::thread::Builder::new().name("inotify".into()).spawn(unheld(move || served.serve()))?;
        Ok(hub)
    }

    pub fn is_watching(&self) -> bool {
        self.is_watching.load(Relaxed)
    }

    pub fn has_instance(&self, id: FileId) -> bool {
        self.watches.lock().has_instance(id)
    }

    pub fn add_instance(&self, is_nonblocking: bool) -> SysResult<OwnedFd> {
        let (queue, guest_end) = Queue::new(is_nonblocking)?;
        let id = FileId::of(&files::stat(&guest_end)?);
        self.update(|watches| {
            self.epoll.add(&queue, EpollEvent::new(EpollFlags::EPOLLOUT | EpollFlags::EPOLLET, 1))?;
            watches.add_instance(id, queue)
        })?;
        Ok(guest_end)
    }

    /// Passes on the kernel's events, and then lets `act` at the watches.
    pub fn update<T>(&self, act: impl FnOnce(&mut Watches) -> T) -> T {
        let mut watches = self.watches.lock();
        let mut seen = 0;
        while seen < EVENTS_AT_ONCE
            && let Ok(events) = watches.kernel.read_events()
        {
            seen += events.len();
            events.iter().for_each(|event| self.pass_on(&mut watches, event));
        }
        let result = act(&mut watches);
        self.is_watching.store(!watches.is_empty(), Relaxed);
        result
    }

    fn serve(&self) {
        let mut ready = [EpollEvent::empty(); 8];
        loop {
            match self.epoll.wait(&mut ready, EpollTimeout::NONE) {
                Ok(count) if ready[..count].iter().all(|event| event.data() == 0) => self.update(|_| ()),
                Ok(_) | Err(Errno::EINTR) => self.update(Watches::tend_instances),
                Err(errno) => return tracing::error!(%errno, "inotify has stopped"),
            }
        }
    }

    fn pass_on(&self, watches: &mut Watches, event: &InotifyEvent) {
        let name = event.name.as_deref().map_or(&[][..], OsStrExt::as_bytes);
        let mask = event.mask.bits();
        if mask & libc::IN_Q_OVERFLOW != 0 {
            watches.overflow();
        } else if watches.is_on_store(event.wd) {
            if let Some(node) = self.store.node_named(name) {
                watches.tell_node_and_parent(&node, mask);
            }
        } else {
            for node in watches.nodes_on_host(event.wd) {
                if self.shows_through(&node, name) {
                    watches.tell(&node, Event { mask, cookie: event.cookie, name });
                }
            }
        }
    }

    /// Whether the guest can see the host's side of `node`, or of its entry `name`. Its next look will be fresh.
    fn shows_through(&self, node: &Arc<Node>, name: &[u8]) -> bool {
        if name.is_empty() {
            crate::kernel::vfs::file::expire(node);
            return !node.meta.lock().changed;
        }
        let Ok(folder) = node.folder() else { return false };
        !is_hidden_by(&self.hidden, node, name) && folder.entries.lock().expire(name)
    }
}
