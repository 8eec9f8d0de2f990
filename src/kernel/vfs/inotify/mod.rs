//! inotify, emulated.
//!
//! The VFS reports what it does to names and attributes. It never sees a `write` or a `close`, nor a
//! change that the host makes in a mount, so it learns of those from an inotify instance of its own.
//! Nothing exists until the guest makes an instance, and nothing is reported while it has no watch.

mod hub;
mod queue;
mod watches;

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::{Arc, OnceLock};

use libc::{IN_ATTRIB, IN_DELETE, IN_MOVE_SELF, IN_MOVED_FROM, IN_MOVED_TO};
use parking_lot::Mutex;

use self::hub::Hub;
use self::watches::Watches;
use super::node::{FileId, Node};
use super::walk::Last;
use super::{Caller, Vfs};
use crate::kernel::abi::{Errno, Permission, SysResult};

#[derive(Default)]
pub struct Inotify {
    hub: OnceLock<Arc<Hub>>,
    starting: Mutex<()>,
}

impl Vfs {
    /// Makes an instance, and returns the guest's descriptor for it.
    pub fn create_watcher(&self, is_nonblocking: bool) -> SysResult<OwnedFd> {
        let _starting = self.inotify.starting.lock();
        let hub = match self.inotify.hub.get() {
            Some(hub) => hub,
            None => {
                let hub = Hub::start(&self.store, self.hidden.clone())?;
                self.inotify.hub.get_or_init(|| hub)
            }
        };
        hub.add_instance(is_nonblocking)
    }

    /// Whether the guest has any watch at all.
    pub fn is_watched(&self) -> bool {
        self.inotify.hub.get().is_some_and(|hub| hub.is_watching())
    }

    /// Recognises the caller's descriptor as an instance.
    pub fn watcher(&self, caller: &Caller, fd: RawFd) -> SysResult<Watcher<'_>> {
        let id = FileId::of(&self.proc.stat_descriptor(caller.tid, fd)?);
        Ok(self.inotify.instance(id).ok_or(Errno::EINVAL)?)
    }
}

/// One of the guest's instances.
pub struct Watcher<'a> {
    hub: &'a Hub,
    id: FileId,
}

impl Watcher<'_> {
    pub fn add(&self, caller: &Caller, node: &Arc<Node>, mask: u32) -> SysResult<i32> {
        node.check_permission(&caller.credentials, Permission::READ)?;
        // What happens in the host's own system folders is none of the guest's business.
        let is_shared = node.origin.is_some() && node.volume.layer().is_some_and(|layer| !layer.public_only);
        let on_host = is_shared.then(|| node.on_host(|layer, path| layer.locate(path)).ok()).flatten();
        self.hub.update(|watches| watches.add(self.id, node, mask, on_host.as_ref().map(AsFd::as_fd)))
    }

    pub fn remove(&self, number: i32) -> SysResult<()> {
        self.hub.update(|watches| watches.remove(self.id, number))
    }
}

/// Each of these first passes on what the kernel has seen, which keeps events in order.
impl Inotify {
    pub(super) fn instance(&self, id: FileId) -> Option<Watcher<'_>> {
        self.hub.get().filter(|hub| hub.has_instance(id)).map(|hub| Watcher { hub, id })
    }

    /// Call before a file loses its name, so that earlier writes are reported under that name.
    pub(super) fn catch_up(&self) {
        self.report(|_| ());
    }

    pub(super) fn opened(&self, node: &Node) {
        self.report(|watches| watches.tell_node_and_parent(node, libc::IN_OPEN));
    }

    pub(super) fn attributes_changed(&self, node: &Node) {
        self.report_change(node, |watches| watches.tell_node_and_parent(node, IN_ATTRIB));
    }

    pub(super) fn created(&self, last: &Last, node: &Node) {
        self.report_change(node, |watches| watches.tell_folder(last, node, libc::IN_CREATE, 0));
    }

    pub(super) fn linked(&self, last: &Last, node: &Node) {
        self.report_change(node, |watches| watches.tell_node(node, IN_ATTRIB));
        self.created(last, node);
    }

    pub(super) fn removed(&self, last: &Last, node: &Node) {
        self.report_change(node, |watches| {
            watches.lost_link(node);
            watches.tell_folder(last, node, IN_DELETE, 0);
        });
    }

    pub(super) fn moved(&self, from: &Last, to: &Last, node: &Node, replaced: Option<&Node>) {
        self.report_change(node, |watches| {
            let cookie = watches.new_cookie();
            watches.tell_folder(from, node, IN_MOVED_FROM, cookie);
            watches.tell_folder(to, node, IN_MOVED_TO, cookie);
            watches.tell_node(node, IN_MOVE_SELF);
        });
        if let Some(replaced) = replaced {
            self.report_change(replaced, |watches| watches.lost_link(replaced));
        }
    }

    /// A change that was written through to the host is reported by the host.
    fn report_change(&self, node: &Node, tell: impl FnOnce(&mut Watches)) {
        self.report(|watches| {
            if super::names::host_that_takes(node).is_none() {
                tell(watches);
            }
        });
    }

    fn report(&self, tell: impl FnOnce(&mut Watches)) {
        if let Some(hub) = self.hub.get().filter(|hub| hub.is_watching()) {
            hub.update(tell);
        }
    }
}
