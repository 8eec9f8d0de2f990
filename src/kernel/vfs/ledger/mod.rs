//! Adds up the bytes of the guest's files where the kernel does not.
//!
//! Writes are not trapped, so the ledger notes which files the guest can write to, and measures those when asked.

mod host_files;
mod nameless;
mod stored_files;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nix::sys::statfs::fstatfs;
use parking_lot::Mutex;

use self::host_files::HostFiles;
use self::nameless::Nameless;
use self::stored_files::StoredFiles;
use super::node::FileId;
use super::{Guests, Vfs};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Stat, SysResult};

/// How many stored files one measurement looks at, so that no guest can make it slow.
const BATCH: usize = 2048;

/// What there is to count. Until it is told, the ledger counts nothing.
pub struct Terms {
    pub limit: u64,
    /// The store is a filesystem of its own, of the size of the limit.
    pub store_is_sized: bool,
    pub counts_memfds: bool,
    /// Called, with no lock of the ledger's held, before the guest gets a way to write to a file.
    pub before_write: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
pub struct Ledger {
    terms: OnceLock<Terms>,
    stored: Mutex<StoredFiles>,
    unlinked: Mutex<Nameless>,
    memfds: Mutex<Nameless>,
    host: Mutex<HostFiles>,
    has_lost_track: AtomicBool,
    times_full: AtomicU64,
}

/// Bytes in use.
#[derive(Clone, Copy, Default)]
pub struct Measured {
    pub store: u64,
    /// What has been added to read-write mounts.
    pub host: u64,
    pub memfds: u64,
    /// More files have changed than were looked at.
    pub is_partial: bool,
    /// The guest holds more nameless files than can be watched.
    pub has_lost_track: bool,
}

fn allocated(stat: &Stat) -> u64 {
    stat.blocks as u64 * 512
}

impl Ledger {
    fn counts_store(&self) -> bool {
        self.terms.get().is_some_and(|terms| !terms.store_is_sized)
    }

    fn announce_write(&self) {
        self.terms.get().inspect(|terms| (terms.before_write)());
    }

    /// Runs `open`, which opens or names the stored file `number` in a way that may change its size.
    pub(super) fn changing<T>(
        &self,
        number: u64,
        open: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.announce_write();
        if !self.counts_store() {
            return open();
        }
        // Under the lock, the open cannot run into the lease with which a measurement tests the file.
        let mut stored = self.stored.lock();
        open().inspect(|_| stored.may_change(number))
    }

    /// Runs `unlink`, which removes the stored file `number`.
    pub(super) fn removing(&self, store: BorrowedFd, number: u64, unlink: impl FnOnce()) {
        if !self.counts_store() {
            // A guest that has filled the disk often clears up before the next measurement.
            self.measure_sized(store);
            return unlink();
        }
        // Under the lock, no measurement sees the file twice or not at all.
        let mut stored = self.stored.lock();
        let still_open = stored.remove(store, number);
        unlink();
        if still_open.is_some_and(|file| file.and_then(|file| self.unlinked.lock().add(file)).is_err()) {
            self.has_lost_track.store(true, Relaxed);
        }
    }

    fn measure_sized(&self, store: BorrowedFd) -> u64 {
        let Ok(found) = fstatfs(store) else { return 0 };
        if found.blocks_free() == 0 && found.blocks() > 0 {
            self.note_full();
        }
        (found.blocks() - found.blocks_free()) * found.block_size() as u64
    }

    pub fn note_full(&self) {
        self.times_full.fetch_add(1, Relaxed);
    }

    pub fn begin(&self, terms: Terms) {
        self.terms.get_or_init(|| terms);
    }

    /// Whether the guest has been able to write to a read-write mount.
    pub fn has_host_files(&self) -> bool {
        self.host.lock().was_used
    }
}

impl Vfs {
    pub fn ledger(&self) -> &Ledger {
        &self.store.ledger
    }

    /// How often the disk has been found full, or something has been refused for want of room.
    pub fn times_full(&self) -> u64 {
        self.ledger().times_full.load(Relaxed) + self.budget.refusals()
    }

    pub fn measure(&self, guests: &dyn Guests) -> Measured {
        let ledger = self.ledger();
        let (store, is_partial) = if ledger.counts_store() {
            let changed = ledger.stored.lock().changed();
            (0..changed.min(BATCH)).for_each(|_| ledger.stored.lock().measure_next(self.store.as_fd()));
            let stored = ledger.stored.lock();
            (stored.total + ledger.unlinked.lock().measure(), changed > BATCH)
        } else {
            (ledger.measure_sized(self.store.as_fd()), false)
        };
        let host = host_files::measure(&ledger.host, &self.proc, guests);
        let memfds = ledger.memfds.lock().measure();
        Measured { store, host, memfds, is_partial, has_lost_track: ledger.has_lost_track.load(Relaxed) }
    }

    /// Refuses a copy into the store that is already known not to fit.
    pub(super) fn check_room(&self, bytes: u64) -> SysResult<()> {
        let ledger = self.ledger();
        let used = ledger.stored.lock().total + ledger.host.lock().total;
        if ledger.terms.get().is_some_and(|terms| used.saturating_add(bytes) > terms.limit) {
            ledger.note_full();
            return Err(Fail::denied(Errno::ENOSPC, "disk limit"));
        }
        Ok(())
    }

    /// Call before handing in a file of the store that has no name.
    pub(super) fn count_unnamed(&self, file: OwnedFd) -> SysResult<OwnedFd> {
        let ledger = self.ledger();
        ledger.announce_write();
        if ledger.counts_store() {
            ledger.unlinked.lock().add(self.proc.reopen(file.as_fd(), OpenFlags::RDONLY)?)?;
        }
        Ok(file)
    }

    /// Returns the descriptor to hand in. A lease would overlook the one that `memfd_create` gave.
    pub(super) fn count_memfd(&self, file: OwnedFd) -> SysResult<OwnedFd> {
        let ledger = self.ledger();
        if !ledger.terms.get().is_some_and(|terms| terms.counts_memfds) {
            return Ok(file);
        }
        let handed = self.proc.reopen(file.as_fd(), OpenFlags::RDWR)?;
        ledger.memfds.lock().add(self.proc.reopen(file.as_fd(), OpenFlags::RDONLY)?)?;
        Ok(handed)
    }

    /// Call before handing in a host file that the guest can write to.
    pub(super) fn count_host_file(&self, file: OwnedFd, is_new: bool) -> SysResult<OwnedFd> {
        self.ledger().announce_write();
        let pinned = self.proc.reopen(file.as_fd(), OpenFlags::PATH)?;
        self.ledger().host.lock().add(pinned, &files::stat(&file)?, is_new);
        Ok(file)
    }

    pub(super) fn discount_host_file(&self, id: FileId) {
        self.ledger().host.lock().unlinked(id);
    }
}
