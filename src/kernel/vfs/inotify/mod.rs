//! inotify, emulated.
//!
//! The VFS reports what it does to names and attributes. It never sees a `write` or a `close`, nor a
//! change that the host makes in a mount, so it learns of those from an inotify instance of its own.
//! Nothing exists until the guest makes an instance, and nothing is reported while it has no watch.

mod hub;
mod queue;
mod readers;
mod watches;

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::{Arc, OnceLock};

use libc::{IN_ATTRIB, IN_DELETE, IN_MOVE_SELF, IN_MOVED_FROM, IN_MOVED_TO};

use self::hub::Hub;
use self::watches::Watches;
use super::{Caller, Change, Dentry, FileId, Last, Vfs};
use crate::kernel::abi::{Errno, Permission, SysResult};
use crate::kernel::sync::{Mutex, rank};

#[derive(Default)]
pub struct Inotify {
    hub: OnceLock<Arc<Hub>>,
    starting: Mutex<(), { rank::NAMES }>,
}

impl Inotify {
    /// Makes an instance, and returns the guest's descriptor for it.
    pub fn create(&self, vfs: &Vfs, is_nonblocking: bool) -> SysResult<OwnedFd> {
        let _starting = self.starting.lock();
        let hub = match self.hub.get() {
            Some(hub) => hub,
            None => {
                let hub = Hub::start(vfs)?;
                self.hub.get_or_init(|| hub)
            }
        };
        hub.add_instance(is_nonblocking)
    }

    /// Whether the guest has any watch at all.
    pub fn is_watching(&self) -> bool {
        self.hub.get().is_some_and(|hub| hub.is_watching())
    }

    /// Recognises the caller's descriptor as an instance.
    pub fn instance_at(&self, caller: &Caller, fd: RawFd) -> SysResult<Instance<'_>> {
        let id = FileId::of(&caller.vfs.proc.stat_descriptor(caller.tid, fd)?);
        Ok(self.instance(id).ok_or(Errno::EINVAL)?)
    }
}

/// One of the guest's instances.
pub struct Instance<'a> {
    hub: &'a Hub,
    id: FileId,
}

impl Instance<'_> {
    pub fn add(&self, caller: &Caller, dentry: &Arc<Dentry>, mask: u32) -> SysResult<i32> {
        dentry.check_permission(&caller.credentials, Permission::READ)?;
        let on_host = dentry.inode.ops.watched_on_host(dentry);
        self.hub.update(|watches| watches.add(self.id, dentry, mask, on_host.as_ref().map(AsFd::as_fd)))
    }

    pub fn remove(&self, number: i32) -> SysResult<()> {
        self.hub.update(|watches| watches.remove(self.id, number))
    }
}

/// Each of these first passes on what the kernel has seen, which keeps events in order.
impl Inotify {
    pub(super) fn instance(&self, id: FileId) -> Option<Instance<'_>> {
        self.hub.get().filter(|hub| hub.has_instance(id)).map(|hub| Instance { hub, id })
    }

    /// Call before a file loses its name, so that earlier writes are reported under that name.
    pub fn catch_up(&self) {
        self.report(|_| ());
    }

    pub(super) fn opened(&self, dentry: &Dentry) {
        self.report(|watches| watches.opened(dentry));
    }

    pub(super) fn listed(&self, directory: &Dentry) {
        self.report(|watches| watches.tell_dentry_and_parent(directory, libc::IN_ACCESS));
    }

    pub(super) fn attributes_changed(&self, dentry: &Dentry, change: Change) {
        let mask = match change {
            Change::Times([_, mtime]) if mtime.nanoseconds == libc::UTIME_OMIT => libc::IN_ACCESS,
            Change::Times([atime, _]) if atime.nanoseconds == libc::UTIME_OMIT => libc::IN_MODIFY,
            _ => IN_ATTRIB,
        };
        // A stored file's times are those of its bytes, so the kernel reports the other two.
        if mask == IN_ATTRIB || dentry.inode.ops.stored().is_none() {
            self.report_change(dentry, |watches| watches.tell_dentry_and_parent(dentry, mask));
        }
    }

    pub(super) fn created(&self, last: &Last, dentry: &Dentry) {
        self.report_change(dentry, |watches| watches.tell_directory(last, dentry, libc::IN_CREATE, 0));
    }

    pub(super) fn linked(&self, last: &Last, dentry: &Dentry) {
        self.report_change(dentry, |watches| watches.tell_dentry(dentry, IN_ATTRIB));
        self.created(last, dentry);
    }

    pub(super) fn removed(&self, last: &Last, dentry: &Dentry) {
        self.report_change(dentry, |watches| {
            watches.lost_link(dentry);
            watches.tell_directory(last, dentry, IN_DELETE, 0);
        });
    }

    pub(super) fn moved(&self, from: &Last, to: &Last, dentry: &Dentry, replaced: Option<&Arc<Dentry>>) {
        self.report_change(dentry, |watches| {
            let cookie = watches.new_cookie();
            watches.tell_directory(from, dentry, IN_MOVED_FROM, cookie);
            watches.tell_directory(to, dentry, IN_MOVED_TO, cookie);
            watches.tell_dentry(dentry, IN_MOVE_SELF);
        });
        if let Some(replaced) = replaced {
            self.report_change(replaced, |watches| watches.lost_link(replaced));
        }
    }

    /// A change that was written through to the host is reported by the host.
    fn report_change(&self, dentry: &Dentry, tell: impl FnOnce(&mut Watches)) {
        self.report(|watches| {
            if !dentry.inode.ops.writes_through() {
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
