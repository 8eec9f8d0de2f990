//! Adds up the bytes of the guest's files where the kernel does not.
//!
//! Writes are not trapped, so the ledger notes which files the guest can write to, and measures those when asked.
//! It calls nobody back, and no lock of its own is held during work whose length the guest chooses.

mod host_files;
mod stored_files;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nix::sys::statfs::fstatfs;

use self::host_files::HostFiles;
use self::stored_files::StoredFiles;
use super::{Caller, Store};
use crate::host::proc_dir::ProcDir;
use crate::host::{clock, files};
use crate::kernel::abi::{Errno, OpenFlags, Stat, SysResult};
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::liveness::{self, PROBES};
use crate::kernel::sync::{Mutex, rank};

/// More than a guest writes in a tenth of a second.
const AMPLE_ROOM: u64 = 256 << 20;

/// What there is to count.
#[derive(Clone, Copy)]
pub struct Quota {
    /// In whole pages, as a tmpfs has it.
    pub limit: u64,
    /// The store is a filesystem of its own, of the size of the limit.
    pub store_is_sized: bool,
    /// There is no cgroup to count them.
    pub counts_memfds: bool,
}

pub struct Ledger {
    pub quota: Quota,
    stored: Mutex<StoredFiles, { rank::LEAF }>,
    host: Mutex<HostFiles, { rank::LEAF }>,
    /// A probe for each memfd that may still be open.
    memfds: Mutex<Vec<(OwnedFd, Charge)>, { rank::RETAINED }>,
    /// What copies into the store have yet to write. Its refusals are all the times that the disk was full.
    pub(super) reserved: Arc<Counter>,
    has_writers: AtomicBool,
    has_new_writer: AtomicBool,
    /// In coarse milliseconds.
    had_ample_room_at: AtomicU64,
}

/// Bytes in use.
#[derive(Clone, Copy, Default)]
pub struct Measured {
    pub store: u64,
    /// What has been added to read-write mounts.
    pub host: u64,
    pub memfds: u64,
    /// What the store may hold besides: in files that were not looked at, and in those that are being freed.
    pub unconfirmed: u64,
}

pub(super) fn allocated(stat: &Stat) -> u64 {
    stat.blocks as u64 * 512
}

/// The bytes in use on the store's filesystem, and whether that is full.
fn filesystem_usage(store: BorrowedFd) -> (u64, bool) {
    fstatfs(store).map_or((0, false), |found| {
        let used = found.blocks().saturating_sub(found.blocks_free()) * found.block_size() as u64;
        (used, found.blocks_free() == 0 && found.blocks() > 0)
    })
}

impl Ledger {
    pub(super) fn new(quota: Quota, store: BorrowedFd) -> Self {
        let stored =
            Mutex::new(StoredFiles::new(if quota.store_is_sized { 0 } else { filesystem_usage(store).0 }));
        let reserved = Counter::new(quota.limit, Errno::ENOSPC, "disk limit");
        let (host, memfds, has_writers, has_new_writer, had_ample_room_at) = Default::default();
        Self { quota, stored, host, memfds, reserved, has_writers, has_new_writer, had_ample_room_at }
    }

    /// Whether the guest has ever been able to write to a file.
    pub fn has_writers(&self) -> bool {
        self.has_writers.load(Relaxed)
    }

    /// Whether a file has been opened for writing since this was last asked.
    pub fn take_new_writer(&self) -> bool {
        self.has_new_writer.swap(false, Relaxed)
    }

    /// Whether the guest has been able to write to a read-write mount.
    pub fn has_host_files(&self) -> bool {
        self.host.lock().was_used
    }

    pub fn note_full(&self) {
        self.reserved.refuse();
    }

    /// Call before handing in a host file that the guest can write to.
    pub fn opened_on_host(&self, stat: &Stat, is_new: bool) {
        self.note_writer();
        self.host.lock().opened(stat, is_new);
    }

    /// `stat` is of a host file from just before it lost a name.
    pub fn unlinked_on_host(&self, stat: &Stat) {
        self.host.lock().record(&Stat { nlink: stat.nlink.saturating_sub(1), ..*stat }, false);
    }

    /// Call after opening the stored file `number` in a way that may change its size.
    pub(super) fn opened_for_writing(&self, number: u64) {
        self.note_writer();
        if !self.quota.store_is_sized {
            self.stored.lock().enqueue(number);
        }
    }

    pub(super) fn record_size(&self, number: u64, stat: &Stat) {
        self.stored.lock().record(number, allocated(stat));
    }

    /// Runs `unlink`, which removes the stored file `number`.
    pub(super) fn removing(&self, store: BorrowedFd, number: u64, unlink: impl FnOnce()) {
        if self.quota.store_is_sized {
            // A guest that has filled the disk often clears up before the next measurement.
            self.measure_sized(store);
        }
        unlink();
        self.stored.lock().remove(number);
    }

    /// Returns the descriptor to hand in. A lease would overlook the one that `memfd_create` gave.
    pub(super) fn count_memfd(&self, proc: &ProcDir, file: OwnedFd) -> SysResult<OwnedFd> {
        if !self.quota.counts_memfds {
            return Ok(file);
        }
        let share = PROBES.charge(1).or_else(|_| {
            self.measure_memfds();
            PROBES.charge(1)
        })?;
        let handed = proc.reopen(file.as_fd(), OpenFlags::RDWR)?;
        self.memfds.lock().push((proc.reopen(file.as_fd(), OpenFlags::RDONLY)?, share));
        Ok(handed)
    }

    pub(super) fn measure(&self, caller: &Caller) -> Measured {
        let (store, unconfirmed) = match self.quota.store_is_sized {
            true => (self.measure_sized(caller.vfs.store.as_fd()), 0),
            false => stored_files::measure(&self.stored, &caller.vfs.store),
        };
        let (host, memfds) = (host_files::measure(&self.host, caller), self.measure_memfds());
        Measured { store, host, memfds, unconfirmed }
    }

    fn measure_sized(&self, store: BorrowedFd) -> u64 {
        let (used, is_full) = filesystem_usage(store);
        if is_full {
            self.note_full();
        }
        used
    }

    fn measure_memfds(&self) -> u64 {
        let size = |(probe, _): &(OwnedFd, _)| files::stat(probe).map_or(0, |stat| allocated(&stat));
        let mut memfds = self.memfds.lock();
        let closed: Vec<_> =
            memfds.extract_if(.., |(probe, _)| liveness::is_open(probe.as_fd()) != Some(true)).collect();
        let total = memfds.iter().map(size).sum();
        drop(memfds);
        if closed.iter().map(size).sum::<u64>() > 4 << 20 {
            super::in_background(|| drop(closed));
        }
        total
    }

    fn note_writer(&self) {
        self.has_writers.store(true, Relaxed);
        self.has_new_writer.store(true, Relaxed);
    }
}

impl Store {
    /// Room for a copy into the store, which other copies cannot take.
    pub(super) fn reserve(&self, bytes: u64) -> SysResult<Charge> {
        let reserved = &self.ledger.reserved;
        reserved.try_charge(bytes, self.used()).ok_or_else(|| reserved.refuse())
    }

    /// Whether any one file can be freed long before the guest could fill the rest.
    pub(super) fn has_ample_room(&self) -> bool {
        let (Ledger { quota, had_ample_room_at, .. }, now) = (&self.ledger, clock::coarse_millis());
        // One tick of this clock is too short to fill that much.
        if had_ample_room_at.load(Relaxed) == now {
            return true;
        }
        let used = self.used();
        let is_ample = quota.limit.saturating_sub(used) >= used.max(AMPLE_ROOM);
        had_ample_room_at.store(if is_ample { now } else { 0 }, Relaxed);
        is_ample
    }

    fn used(&self) -> u64 {
        let Ledger { quota, stored, host, .. } = &self.ledger;
        let stored =
            if quota.store_is_sized { filesystem_usage(self.as_fd()).0 } else { stored.lock().total };
        stored.saturating_add(host.lock().total)
    }
}
