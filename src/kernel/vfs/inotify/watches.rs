//! Which instance watches which inode, and the kernel's watches that this takes.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use libc::*;
use nix::sys::inotify::{AddWatchFlags, Inotify, WatchDescriptor};

use super::queue::{Event, Queue};
use super::readers::{READS, Readers};
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, SysResult};
use crate::kernel::vfs::{Dentry, FileId, FileType, InodeKey as Key, Last, Store};

const MAX_INSTANCES: usize = 128;
const MAX_WATCHES: usize = 65536;
/// What the guest does to a stored file without the supervisor.
const DIRECT: u32 = IN_MODIFY | IN_CLOSE | IN_ACCESS;
/// All of these that happen on the host are passed on.
const CHANGES: u32 = IN_ALL_EVENTS & !(READS | IN_OPEN);
/// How many files without a name are tested at a time.
const UNNAMED_TESTS: usize = 64;

fn key(dentry: &Dentry) -> Key {
    dentry.inode.key()
}

struct Instance {
    queue: Queue,
    last_number: i32,
    dentries: HashMap<i32, Key>,
}

#[derive(Clone, Copy)]
struct Watch {
    instance: FileId,
    number: i32,
    mask: u32,
}

struct Watched {
    dentry: Arc<Dentry>,
    watches: Vec<Watch>,
    on_host: Option<WatchDescriptor>,
}

pub struct Watches {
    pub kernel: Inotify,
    pub readers: Readers,
    store: Arc<Store>,
    on_store: Option<WatchDescriptor>,
    instances: HashMap<FileId, Instance>,
    watched: HashMap<Key, Watched>,
    /// One host file can be several inodes, through links or mounts.
    on_host: HashMap<WatchDescriptor, Vec<Key>>,
    /// Watched files that have lost their last name, and that the guest still held.
    unnamed: VecDeque<Weak<Dentry>>,
    last_cookie: u32,
}

impl Watches {
    pub fn new(kernel: Inotify, store: Arc<Store>) -> Self {
        let (readers, instances, watched, on_host, unnamed) = Default::default();
        // Far from the kernel's cookies, which count up from 1.
        Self {
            kernel,
            readers,
            store,
            on_store: None,
            instances,
            watched,
            on_host,
            unnamed,
            last_cookie: 1 << 31,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    pub fn has_instance(&self, id: FileId) -> bool {
        self.instances.contains_key(&id)
    }

    pub fn add_instance(&mut self, id: FileId, queue: Queue) -> SysResult<()> {
        self.tend_instances();
        if self.instances.len() >= MAX_INSTANCES {
            return Err(Fail::denied(Errno::EMFILE, "inotify instance limit"));
        }
        self.instances.insert(id, Instance { queue, last_number: 0, dentries: HashMap::new() });
        Ok(())
    }

    /// Forgets the instances that the guest has closed, and sends the others what they now have room for.
    pub fn tend_instances(&mut self) {
        let closed: Vec<_> =
            self.instances.extract_if(|_, instance| instance.queue.is_closed_by_guest()).collect();
        for (id, instance) in closed {
            instance.dentries.into_values().for_each(|key| self.detach(key, id));
        }
        self.instances.values_mut().for_each(|instance| instance.queue.flush());
    }

    /// `on_host` is the host's side of the dentry, if changes there are to be reported.
    pub fn add(
        &mut self,
        id: FileId,
        dentry: &Arc<Dentry>,
        mask: u32,
        on_host: Option<BorrowedFd>,
    ) -> SysResult<i32> {
        if self.instances.values().map(|instance| instance.dentries.len()).sum::<usize>() >= MAX_WATCHES {
            return Err(Fail::denied(Errno::ENOSPC, "inotify watch limit"));
        }
        let instance = self.instances.get_mut(&id).ok_or(Errno::EINVAL)?;
        let number = instance.last_number.checked_add(1).ok_or(Errno::ENOSPC)?;
        if mask & DIRECT != 0 {
            self.store.is_watched.fetch_or(mask & IN_CLOSE_NOWRITE != 0, Relaxed);
            self.on_store = Some(watch_file(&self.kernel, self.store.as_fd(), mask & DIRECT | IN_MASK_ADD)?);
        }
        let reads = if mask & READS == 0 { 0 } else { READS };
        let host_mask = CHANGES | reads | mask & IN_EXCL_UNLINK | IN_MASK_ADD;
        let on_host = on_host.map(|file| watch_file(&self.kernel, file, host_mask)).transpose()?;
        let Some(watched) = self.watched.get_mut(&key(dentry)) else {
            if let Some(descriptor) = on_host {
                self.on_host.entry(descriptor).or_default().push(key(dentry));
            }
            self.watched
                .insert(key(dentry), Watched { dentry: Arc::clone(dentry), watches: Vec::new(), on_host });
            return self.add(id, dentry, mask, None);
        };
        // The host may have put another file at the path since the first watch.
        if let Some(stray) = on_host.filter(|descriptor| !self.on_host.contains_key(descriptor)) {
            _ = self.kernel.rm_watch(stray);
        }
        match watched.watches.iter_mut().find(|watch| watch.instance == id) {
            Some(_) if mask & IN_MASK_CREATE != 0 => Err(Errno::EEXIST.into()),
            Some(watch) => {
                watch.mask = if mask & IN_MASK_ADD != 0 { watch.mask | mask } else { mask };
                Ok(watch.number)
            }
            None => {
                watched.watches.push(Watch { instance: id, number, mask });
                instance.dentries.insert(number, key(dentry));
                instance.last_number = number;
                Ok(number)
            }
        }
    }

    pub fn remove(&mut self, id: FileId, number: i32) -> SysResult<()> {
        let instance = self.instances.get_mut(&id).ok_or(Errno::EINVAL)?;
        let key = instance.dentries.remove(&number).ok_or(Errno::EINVAL)?;
        instance.queue.push(number, Event::bare(IN_IGNORED));
        self.detach(key, id);
        Ok(())
    }

    /// Takes an instance's watch off a dentry, and gives up the kernel's watches that are no longer needed.
    fn detach(&mut self, key: Key, id: FileId) {
        let Some(watched) = self.watched.get_mut(&key) else { return };
        watched.watches.retain(|watch| watch.instance != id);
        if !watched.watches.is_empty() {
            return;
        }
        let on_host = self.watched.remove(&key).and_then(|watched| watched.on_host).filter(|descriptor| {
            let sharers = self.on_host.entry(*descriptor).or_default();
            sharers.retain(|sharer| *sharer != key);
            sharers.is_empty()
        });
        self.store.is_watched.fetch_and(!self.watched.is_empty(), Relaxed);
        for descriptor in on_host.into_iter().chain(self.on_store.take_if(|_| self.watched.is_empty())) {
            self.on_host.remove(&descriptor);
            // The kernel has already dropped the watch of a deleted file.
            let _ = self.kernel.rm_watch(descriptor);
        }
    }

    pub fn is_on_store(&self, descriptor: WatchDescriptor) -> bool {
        self.on_store == Some(descriptor)
    }

    pub fn dentries_on_host(&self, descriptor: WatchDescriptor) -> Vec<Arc<Dentry>> {
        let keys = self.on_host.get(&descriptor).into_iter().flatten();
        keys.filter_map(|key| self.watched.get(key)).map(|watched| Arc::clone(&watched.dentry)).collect()
    }

    pub fn new_cookie(&mut self) -> u32 {
        self.last_cookie = self.last_cookie.wrapping_add(1).max(1);
        self.last_cookie
    }

    /// Gives `event` to each watch on `dentry` that asks for it. `IN_IGNORED` ends them all instead.
    pub fn tell(&mut self, dentry: &Dentry, event: Event) {
        let watches = self.watched.get(&key(dentry)).map(|watched| watched.watches.clone());
        for Watch { instance: id, number, mask } in watches.into_iter().flatten() {
            let is_excluded = event.is_unlinked && mask & IN_EXCL_UNLINK != 0;
            let is_wanted = mask & event.mask & IN_ALL_EVENTS != 0 && !is_excluded;
            if let Some(instance) = self.instances.get_mut(&id).filter(|_| is_wanted) {
                instance.queue.push(number, event);
            }
            if event.mask & IN_IGNORED != 0 || is_wanted && mask & IN_ONESHOT != 0 {
                let _ = self.remove(id, number);
            }
        }
    }

    pub fn tell_dentry(&mut self, dentry: &Dentry, mask: u32) {
        let is_about_itself = mask & (IN_MOVE_SELF | IN_DELETE_SELF) != 0;
        self.tell(dentry, Event::bare(if is_about_itself { mask } else { mask | directory_flag(dentry) }));
    }

    pub fn tell_directory(&mut self, last: &Last, dentry: &Dentry, mask: u32, cookie: u32) {
        self.tell(
            &last.directory,
            Event { mask: mask | directory_flag(dentry), cookie, name: last.name, is_unlinked: false },
        );
    }

    pub fn tell_dentry_and_parent(&mut self, dentry: &Dentry, mask: u32) {
        let is_unlinked = dentry.is_unlinked() && mask != IN_ATTRIB;
        let event = Event { is_unlinked, ..Event::bare(mask | directory_flag(dentry)) };
        if let Some(directory) = parent(dentry) {
            self.tell(&directory, Event { name: &dentry.name(), ..event });
        }
        self.tell(dentry, event);
    }

    pub fn opened(&mut self, dentry: &Dentry) {
        self.tell_dentry_and_parent(dentry, IN_OPEN);
        if dentry.kind() != FileType::Regular || dentry.inode.ops.stored().is_some() {
            return;
        }
        let in_directory = parent(dentry).map(|directory| (key(&directory), dentry.name()));
        for (key, name) in in_directory.into_iter().chain([(key(dentry), Box::default())]) {
            if let Some(Watched { watches, on_host: Some(descriptor), .. }) = self.watched.get(&key)
                && watches.iter().any(|watch| watch.mask & READS != 0)
            {
                self.readers.add(*descriptor, name);
            }
        }
    }

    pub fn lost_link(&mut self, dentry: &Dentry) {
        if !dentry.is_directory() {
            self.tell_dentry(dentry, IN_ATTRIB);
        }
        let Some(watched) = self.watched.get(&key(dentry)).filter(|_| dentry.inode.has_no_name()) else {
            return;
        };
        if !is_known_open(dentry) {
            return self.deleted(dentry);
        }
        self.unnamed.push_back(Arc::downgrade(&watched.dentry));
        if self.unnamed.len() > 2 * MAX_WATCHES {
            self.unnamed.retain(|it| it.upgrade().is_some_and(|it| self.watched.contains_key(&key(&it))));
        }
    }

    /// Tests some of the files that have no name. No event can stand in for this: the kernel reports a close
    /// before it stops counting the file as open.
    pub fn take_closed(&mut self) -> Vec<Arc<Dentry>> {
        let tested =
            self.unnamed.drain(..self.unnamed.len().min(UNNAMED_TESTS)).filter_map(|it| it.upgrade());
        let (open, closed): (Vec<_>, _) = tested.partition(|dentry| is_known_open(dentry));
        self.unnamed.extend(open.iter().map(Arc::downgrade));
        closed
    }

    pub fn deleted(&mut self, dentry: &Dentry) {
        self.tell_dentry(dentry, IN_DELETE_SELF);
        self.tell(dentry, Event::bare(IN_IGNORED));
    }

    /// The kernel has lost events, and nobody knows whose.
    pub fn overflow(&mut self) {
        self.instances.values_mut().for_each(|instance| instance.queue.push(-1, Event::bare(IN_Q_OVERFLOW)));
    }
}

/// That can be known only of a file in the store.
fn is_known_open(dentry: &Dentry) -> bool {
    dentry.inode.ops.stored().is_some_and(|stored| stored.is_open() == Some(true))
}

/// The root of a mount has none that hears of it.
fn parent(dentry: &Dentry) -> Option<Arc<Dentry>> {
    dentry.parent().filter(|parent| parent.shares_superblock_with(dentry))
}

fn directory_flag(dentry: &Dentry) -> u32 {
    if dentry.is_directory() { IN_ISDIR } else { 0 }
}

/// The kernel takes only a path. This one leads to what the supervisor already holds.
fn watch_file(kernel: &Inotify, file: BorrowedFd, mask: u32) -> Result<WatchDescriptor, Errno> {
    let path = format!("/proc/{}", ProcDir::own_path(file));
    kernel.add_watch(path.as_str(), AddWatchFlags::from_bits_retain(mask))
}
