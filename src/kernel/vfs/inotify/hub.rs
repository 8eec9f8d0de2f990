//! The thread that turns the kernel's events into the guest's, and that notices closed instances.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::inotify::{InitFlags, Inotify, InotifyEvent};

use super::queue::{Event, Queue};
use super::readers::READS;
use super::watches::Watches;
use crate::host::files;
use crate::host::processors::unheld;
use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::open_files::OpenFiles;
use crate::kernel::vfs::{Dentry, FileId, Store, Vfs};
use crate::protocol::Globs;

/// The length of the kernel's queue. Stopping there keeps a busy writer from holding up a call for ever.
const EVENTS_AT_ONCE: usize = 16384;
/// How often the files that have lost their names are tested for being closed.
const TENDING_PERIOD: Duration = Duration::from_millis(100);

pub struct Hub {
    watches: Mutex<Watches, { rank::INOTIFY }>,
    is_watching: AtomicBool,
    epoll: Epoll,
    store: Arc<Store>,
    open_files: Arc<OpenFiles>,
    hidden: Globs,
}

impl Hub {
    pub fn start(vfs: &Vfs) -> SysResult<Arc<Self>> {
        let (store, open_files) = (Arc::clone(&vfs.store), Arc::clone(&vfs.open_files));
        let kernel = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&kernel, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        let watches = Mutex::new(Watches::new(kernel, Arc::clone(&store)));
        let (is_watching, hidden) = (false.into(), vfs.hidden.clone());
        let hub = Arc::new(Self { watches, is_watching, epoll, store, open_files, hidden });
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
        let mut tended_at = Instant::now();
        loop {
            if tended_at.elapsed() >= TENDING_PERIOD {
                // The second update first passes on their closes.
                let closed = self.update(Watches::take_closed);
                self.update(|watches| closed.iter().for_each(|dentry| watches.deleted(dentry)));
                tended_at = Instant::now();
            }
            match self.epoll.wait(&mut ready, TENDING_PERIOD.as_millis() as u16) {
                Ok(0) => {}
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
            let known = self.store.stat(name).ok().and_then(|stat| self.open_files.get(FileId::of(&stat)));
            // The supervisor itself opens an unlinked file, to learn whether the guest still holds it.
            let is_guests = |dentry: &Dentry| !dentry.is_unlinked() || mask != libc::IN_CLOSE_NOWRITE;
            if let Some((dentry, false)) = known.filter(|(dentry, _)| is_guests(dentry)) {
                watches.tell_dentry_and_parent(&dentry, mask);
            }
        } else {
            let is_guests = watches.readers.note(event.wd, name, mask);
            for dentry in watches.dentries_on_host(event.wd) {
                let is_shown = if mask & READS == 0 { self.shows_through(&dentry, name) } else { is_guests };
                if is_shown {
                    watches.tell(&dentry, Event { cookie: event.cookie, name, ..Event::bare(mask) });
                }
            }
        }
    }

    /// Whether the guest can see the host's side of `dentry`, or of its entry `name`. Its next look will be fresh.
    fn shows_through(&self, dentry: &Arc<Dentry>, name: &[u8]) -> bool {
        if name.is_empty() {
            dentry.expire();
            return !dentry.inode.is_dirty();
        }
        !dentry.hides(&self.hidden, name)
            && dentry.children().is_ok_and(|children| children.lock().expire(name))
    }
}
