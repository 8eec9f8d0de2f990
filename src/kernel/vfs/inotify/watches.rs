//! Which instance watches which node, and the kernel's watches that this takes.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use libc::*;
use nix::sys::inotify::{AddWatchFlags, Inotify, WatchDescriptor};

use super::queue::{Event, Queue};
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, SysResult};
use crate::kernel::vfs::node::{FileId, Node};
use crate::kernel::vfs::store::Store;
use crate::kernel::vfs::walk::Last;

const MAX_INSTANCES: usize = 128;
const MAX_WATCHES: usize = 65536;
/// What the guest does to a stored file without the supervisor.
const DIRECT: u32 = IN_MODIFY | IN_CLOSE | IN_ACCESS;
/// The guest learns of changes on the host, but not of who reads there.
const CHANGES: u32 = IN_ALL_EVENTS & !(IN_ACCESS | IN_OPEN | IN_CLOSE_NOWRITE);

/// A node's address, which its `Watched` keeps from being reused.
type Key = usize;

fn key(node: &Node) -> Key {
    std::ptr::from_ref(node).addr()
}

struct Instance {
    queue: Queue,
    last_number: i32,
    nodes: HashMap<i32, Key>,
}

#[derive(Clone, Copy)]
struct Watch {
    instance: FileId,
    number: i32,
    mask: u32,
}

struct Watched {
    node: Arc<Node>,
    watches: Vec<Watch>,
    on_host: Option<WatchDescriptor>,
}

pub struct Watches {
    pub kernel: Inotify,
    store: Arc<Store>,
    on_store: Option<WatchDescriptor>,
    instances: HashMap<FileId, Instance>,
    watched: HashMap<Key, Watched>,
    /// One host file can be several nodes, through links or mounts.
    on_host: HashMap<WatchDescriptor, Vec<Key>>,
    last_cookie: u32,
}

impl Watches {
    pub fn new(kernel: Inotify, store: Arc<Store>) -> Self {
        let (instances, watched, on_host) = Default::default();
        // Far from the kernel's cookies, which count up from 1.
        Self { kernel, store, on_store: None, instances, watched, on_host, last_cookie: 1 << 31 }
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
        self.instances.insert(id, Instance { queue, last_number: 0, nodes: HashMap::new() });
        Ok(())
    }

    /// Forgets the instances that the guest has closed, and sends the others what they now have room for.
    pub fn tend_instances(&mut self) {
        let closed: Vec<_> =
            self.instances.extract_if(|_, instance| instance.queue.is_closed_by_guest()).collect();
        for (id, instance) in closed {
            instance.nodes.into_values().for_each(|key| self.detach(key, id));
        }
        self.instances.values_mut().for_each(|instance| instance.queue.flush());
    }

    /// `on_host` is the host's side of the node, if changes there are to be reported.
    pub fn add(
        &mut self,
        id: FileId,
        node: &Arc<Node>,
        mask: u32,
        on_host: Option<BorrowedFd>,
    ) -> SysResult<i32> {
        if self.instances.values().map(|instance| instance.nodes.len()).sum::<usize>() >= MAX_WATCHES {
            return Err(Fail::denied(Errno::ENOSPC, "inotify watch limit"));
        }
        let instance = self.instances.get_mut(&id).ok_or(Errno::EINVAL)?;
        let number = instance.last_number.checked_add(1).ok_or(Errno::ENOSPC)?;
        if mask & DIRECT != 0 {
            self.on_store = Some(watch_file(&self.kernel, self.store.as_fd(), mask & DIRECT | IN_MASK_ADD)?);
        }
        let Some(watched) = self.watched.get_mut(&key(node)) else {
            let on_host = on_host.map(|file| watch_file(&self.kernel, file, CHANGES)).transpose()?;
            if let Some(descriptor) = on_host {
                self.on_host.entry(descriptor).or_default().push(key(node));
            }
            self.watched.insert(key(node), Watched { node: Arc::clone(node), watches: Vec::new(), on_host });
            return self.add(id, node, mask, None);
        };
        match watched.watches.iter_mut().find(|watch| watch.instance == id) {
            Some(_) if mask & IN_MASK_CREATE != 0 => Err(Errno::EEXIST.into()),
            Some(watch) => {
                watch.mask = if mask & IN_MASK_ADD != 0 { watch.mask | mask } else { mask };
                Ok(watch.number)
            }
            None => {
                watched.watches.push(Watch { instance: id, number, mask });
                instance.nodes.insert(number, key(node));
                instance.last_number = number;
                Ok(number)
            }
        }
    }

    pub fn remove(&mut self, id: FileId, number: i32) -> SysResult<()> {
        let instance = self.instances.get_mut(&id).ok_or(Errno::EINVAL)?;
        let key = instance.nodes.remove(&number).ok_or(Errno::EINVAL)?;
        instance.queue.push(number, Event::bare(IN_IGNORED));
        self.detach(key, id);
        Ok(())
    }

    /// Takes an instance's watch off a node, and gives up the kernel's watches that are no longer needed.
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
        for descriptor in on_host.into_iter().chain(self.on_store.take_if(|_| self.watched.is_empty())) {
            self.on_host.remove(&descriptor);
            // The kernel has already dropped the watch of a deleted file.
            let _ = self.kernel.rm_watch(descriptor);
        }
    }

    pub fn is_on_store(&self, descriptor: WatchDescriptor) -> bool {
        self.on_store == Some(descriptor)
    }

    pub fn nodes_on_host(&self, descriptor: WatchDescriptor) -> Vec<Arc<Node>> {
        let keys = self.on_host.get(&descriptor).into_iter().flatten();
        keys.filter_map(|key| self.watched.get(key)).map(|watched| Arc::clone(&watched.node)).collect()
    }

    pub fn new_cookie(&mut self) -> u32 {
        self.last_cookie = self.last_cookie.wrapping_add(1).max(1);
        self.last_cookie
    }

    /// Gives `event` to each watch on `node` that asks for it. `IN_IGNORED` ends them all instead.
    pub fn tell(&mut self, node: &Node, event: Event) {
        let watches = self.watched.get(&key(node)).map(|watched| watched.watches.clone());
        for Watch { instance: id, number, mask } in watches.into_iter().flatten() {
            let is_wanted = mask & event.mask & IN_ALL_EVENTS != 0;
            if let Some(instance) = self.instances.get_mut(&id).filter(|_| is_wanted) {
                instance.queue.push(number, event);
            }
            if event.mask & IN_IGNORED != 0 || is_wanted && mask & IN_ONESHOT != 0 {
                let _ = self.remove(id, number);
            }
        }
    }

    pub fn tell_node(&mut self, node: &Node, mask: u32) {
        let is_about_itself = mask & (IN_MOVE_SELF | IN_DELETE_SELF) != 0;
        self.tell(node, Event::bare(if is_about_itself { mask } else { mask | folder_flag(node) }));
    }

    pub fn tell_folder(&mut self, last: &Last, node: &Node, mask: u32, cookie: u32) {
        self.tell(&last.folder, Event { mask: mask | folder_flag(node), cookie, name: last.name });
    }

    pub fn tell_node_and_parent(&mut self, node: &Node, mask: u32) {
        if let Some(folder) =
            node.parent().filter(|folder| folder.shares_volume_with(node) && !node.is_removed())
        {
            self.tell_folder(&Last { folder, name: &node.name(), ends_in_slash: false }, node, mask, 0);
        }
        self.tell_node(node, mask);
    }

    pub fn lost_link(&mut self, node: &Node) {
        if !node.is_folder() {
            self.tell_node(node, IN_ATTRIB);
        }
        if node.is_removed() {
            self.tell_node(node, IN_DELETE_SELF);
            self.tell(node, Event::bare(IN_IGNORED));
        }
    }

    /// The kernel has lost events, and nobody knows whose.
    pub fn overflow(&mut self) {
        self.instances.values_mut().for_each(|instance| instance.queue.push(-1, Event::bare(IN_Q_OVERFLOW)));
    }
}

fn folder_flag(node: &Node) -> u32 {
    if node.is_folder() { IN_ISDIR } else { 0 }
}

/// The kernel takes only a path. This one leads to what the supervisor already holds.
fn watch_file(kernel: &Inotify, file: BorrowedFd, mask: u32) -> Result<WatchDescriptor, Errno> {
    let path = format!("/proc/{}", ProcDir::own_path(file));
    kernel.add_watch(path.as_str(), AddWatchFlags::from_bits_retain(mask))
}
