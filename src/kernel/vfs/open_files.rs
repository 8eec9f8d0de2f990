//! Remembers which dentry stands behind each file that was handed to the guest.
//!
//! An entry does not keep its dentry: the tree does, for as long as the file has a name. A dentry that no
//! directory holds is retained here until [`liveness`] proves that the guest has closed its file. For a host
//! file or a memfd there is no such proof, and [`recover`](super::recover) makes the dentry again.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::ledger::allocated;
use super::{Caller, Dentry, FileId, NAME_COST, Store, Stored, Vfs};
use crate::host::files;
use crate::kernel::abi::{Errno, OpenFlags, SysResult};
use crate::kernel::counter::{Charge, Counter};
use crate::kernel::liveness::{self, PROBES};
use crate::kernel::sync::{Mutex, MutexGuard, rank};

const MAX_PATH_STAND_INS: usize = 1 << 17;
/// How many unlinked dentries are kept without proof, so that they seldom have to be recovered.
const RECENT: usize = 1024;
/// How many removed files can wait for their test. One call may have to free them all.
const MAX_UNTESTED: usize = 2048;
/// How many files a call tests. Each call adds at most one, so closed files never outnumber open ones by much.
const TESTS_PER_CALL: usize = 2;
const TESTS_PER_MEASUREMENT: usize = 128;
/// How many locks the table is divided among.
const SHARDS: usize = 16;

/// The real file behind a retained dentry.
enum Backing {
    /// The bytes of a file that has lost its name. They keep their name in the store.
    Unlinked(Arc<Stored>),
    /// An empty file that stands for an `O_PATH` descriptor, which the kernel cannot hand in.
    PathStandIn(Arc<Stored>),
    Generated(Arc<Generated>),
    /// What is written to a file of `/proc`.
    Input {
        stored: Arc<Stored>,
        _held: Charge,
    },
}

/// The text of a file of `/proc`.
pub struct Generated {
    pub(super) id: FileId,
    pub(super) probe: OwnedFd,
    _held: [Charge; 2],
}

impl Generated {
    pub(super) fn is_open(&self) -> bool {
        liveness::is_open(self.probe.as_fd()) == Some(true)
    }
}

#[derive(Clone, Copy)]
enum Queue {
    Unlinked,
    PathStandIns,
    Generated,
}

impl Backing {
    /// Where the store has no leases, a stand-in is kept for good, and bytes are left to the kernel to free.
    fn is_open(&self) -> bool {
        match self {
            Self::Unlinked(stored) | Self::Input { stored, .. } => stored.is_open() == Some(true),
            Self::PathStandIn(stored) => stored.is_open() != Some(false),
            Self::Generated(generated) => generated.is_open(),
        }
    }
}

struct Retained {
    dentry: Arc<Dentry>,
    backing: Backing,
    /// Dropped last. A file that takes no room in the store has none.
    _in_store: Option<Arc<()>>,
}

#[derive(Default)]
struct Entry {
    dentry: Weak<Dentry>,
    retained: Option<Box<Retained>>,
}

#[derive(Default)]
struct Shard {
    files: HashMap<FileId, Entry>,
    /// The size at which the entries of dropped dentries are next removed.
    purge_at: usize,
}

type ShardLock = Mutex<Shard, { rank::OPEN_FILES }>;

#[derive(Default)]
struct Queues {
    /// The retained files of each kind, in the order in which they are tested.
    retained: [VecDeque<FileId>; 3],
    recent: VecDeque<Arc<Dentry>>,
    /// Files of the store that have lost their names, and have yet to be tested. Each counts in `in_store`.
    untested: Vec<(Arc<Dentry>, Arc<()>)>,
    /// What the monitor has found closed and left for another thread to free, each with its size.
    closed: Vec<(Retained, Option<Charge>)>,
}

/// Dentries are dropped only after the locks are released, since that can free a large file.
pub struct OpenFiles {
    shards: [ShardLock; SHARDS],
    queues: Mutex<Queues, { rank::RETAINED }>,
    /// Counts the retained files of the store, so that an open takes no other lock while there are none.
    in_store: Arc<()>,
    /// Held while closed files are being freed.
    freeing: Mutex<(), { rank::NAMES }>,
    /// The bytes of the files in `Queues::closed`, until they have been freed.
    unfreed: Arc<Counter>,
}

impl OpenFiles {
    pub(super) fn new() -> Arc<Self> {
        let (shards, queues, in_store, freeing) = Default::default();
        let unfreed = Counter::new(u64::MAX, Errno::ENOSPC, "disk limit");
        Arc::new(Self { shards, queues, in_store, freeing, unfreed })
    }

    /// Also says whether the file is a stand-in for an `O_PATH` descriptor.
    pub fn get(&self, id: FileId) -> Option<(Arc<Dentry>, bool)> {
        let shard = self.shard(id).lock();
        let entry = shard.files.get(&id)?;
        let is_stand_in =
            entry.retained.as_ref().is_some_and(|it| matches!(it.backing, Backing::PathStandIn(_)));
        Some((entry.dentry.upgrade()?, is_stand_in))
    }

    /// Call after opening the file `id` as `dentry`, and before handing it in.
    pub fn insert(&self, id: FileId, dentry: &Arc<Dentry>) {
        dentry.note_opened();
        let _replaced = self.shard(id).lock().insert(id, dentry);
        // An unlink that came before the open found nothing to retain.
        if dentry.is_unlinked() {
            self.retain_unlinked(dentry);
        }
    }

    /// Keeps a dentry that has lost its name for as long as its file may be open.
    fn retain_unlinked(&self, dentry: &Arc<Dentry>) {
        if !dentry.was_opened.load(Relaxed) {
            return;
        }
        let Some(stored) = dentry.inode.ops.stored() else {
            let mut queues = self.queues.lock();
            queues.recent.push_back(Arc::clone(dentry));
            let oldest = (queues.recent.len() > RECENT).then(|| queues.recent.pop_front());
            return drop((queues, oldest));
        };
        let backing = Backing::Unlinked(Arc::clone(stored));
        if backing.is_open() {
            self.retain(stored.id, dentry, Queue::Unlinked, backing);
        }
    }

    /// Call once `dentry` has lost its name. It may leave the test to `test_one_removed`.
    pub(super) fn retain_removed(&self, caller: &Caller, dentry: &Arc<Dentry>) {
        let has_place = || self.queues.lock().untested.len() < MAX_UNTESTED;
        if dentry.inode.ops.stored().is_some() && caller.may_free_later() && has_place() {
            self.queues.lock().untested.push((Arc::clone(dentry), Arc::clone(&self.in_store)));
        } else {
            self.retain_unlinked(dentry);
        }
    }

    /// Returns false if none was left.
    pub fn test_one_removed(&self) -> bool {
        self.retains_stored() && {
            let _freeing = self.freeing.lock();
            let removed = self.queues.lock().untested.pop();
            removed.inspect(|(dentry, _)| self.retain_unlinked(dentry)).is_some()
        }
    }

    pub fn test_all_removed(&self) {
        _ = (0..MAX_UNTESTED).all(|_| self.test_one_removed());
    }

    pub fn open_path_stand_in(&self, store: &Arc<Store>, dentry: &Arc<Dentry>) -> SysResult<OwnedFd> {
        if self.release(Queue::PathStandIns) >= MAX_PATH_STAND_INS {
            return Err(PROBES.refuse());
        }
        // This access mode gives a descriptor that can neither read nor write.
        let (stored, file) = store.create_file(OpenFlags::ACCESS_MODE)?;
        liveness::mark_inert(file.as_fd());
        self.retain(stored.id, dentry, Queue::PathStandIns, Backing::PathStandIn(stored));
        Ok(file)
    }

    /// Gives a read-only descriptor of `content`, which counts against the budget until it is closed.
    pub fn open_generated(&self, vfs: &Vfs, dentry: &Arc<Dentry>, content: &[u8]) -> SysResult<OwnedFd> {
        Ok(self.open_memfd(vfs, dentry, files::sealed_file("generated", content)?)?.0)
    }

    /// Like `open_generated`, for a memfd that may yet be rewritten.
    pub fn open_memfd(
        &self,
        vfs: &Vfs,
        dentry: &Arc<Dentry>,
        memfd: OwnedFd,
    ) -> SysResult<(OwnedFd, Arc<Generated>)> {
        self.release(Queue::Generated);
        let stat = files::stat(&memfd)?;
        let held = [vfs.budget.charge(stat.size as u64)?, PROBES.charge(1)?];
        // A lease would overlook the description that `memfd_create` gives.
        let reopen = || vfs.proc.reopen(memfd.as_fd(), OpenFlags::RDONLY);
        let (file, id) = (reopen()?, FileId::of(&stat));
        let generated = Arc::new(Generated { id, probe: reopen()?, _held: held });
        self.retain(id, dentry, Queue::Generated, Backing::Generated(Arc::clone(&generated)));
        Ok((file, generated))
    }

    /// Gives a new file of the store, whose bytes count as disk, to be written as `dentry`.
    pub(super) fn open_input(
        &self,
        vfs: &Vfs,
        dentry: &Arc<Dentry>,
        flags: OpenFlags,
    ) -> SysResult<(Arc<Stored>, OwnedFd)> {
        let held = vfs.budget.charge(NAME_COST)?;
        let (stored, file) = vfs.store.create_file(flags)?;
        self.retain(
            stored.id,
            dentry,
            Queue::Unlinked,
            Backing::Input { stored: Arc::clone(&stored), _held: held },
        );
        Ok((stored, file))
    }

    pub fn has_unlinked(&self) -> bool {
        let has_any =
            |it: &Queues| !it.retained[Queue::Unlinked as usize].is_empty() || !it.untested.is_empty();
        self.retains_stored() && has_any(&self.queues.lock())
    }

    /// Call before the guest writes, since it may count on the room of a file that it has just closed.
    pub(super) fn make_room(&self, caller: &Caller) {
        if self.retains_stored() && !caller.may_free_later() {
            self.release_closed();
        }
    }

    /// Frees the files that have no name and no descriptor left.
    pub(super) fn release_closed(&self) {
        self.test_all_removed();
        self.release_retained();
    }

    /// The same, but for the files that have yet to be tested.
    pub(super) fn release_retained(&self) {
        if !self.retains_stored() {
            return;
        }
        let _freeing = self.freeing.lock();
        self.release(Queue::PathStandIns);
        self.release(Queue::Unlinked);
        let _closed = std::mem::take(&mut self.queues.lock().closed);
    }

    /// Like `release_closed`, for the monitor, which must not wait. Returns how many bytes have yet to be freed.
    pub(super) fn release_in_background(self: &Arc<Self>) -> u64 {
        if let Some(mut queues) = self.queues.try_lock().filter(|queues| queues.closed.is_empty()) {
            let size = |it: &Retained| it.dentry.inode.ops.stored()?.stat().ok().map(|stat| allocated(&stat));
            let closed = queues
                .retained
                .iter_mut()
                .flat_map(|queue| self.take_closed(queue, TESTS_PER_MEASUREMENT, Mutex::try_lock));
            let charge = |it: &Retained| self.unfreed.try_charge(size(it)?, 0);
            queues.closed = closed.map(|it| (charge(&it), it)).map(|(charge, it)| (it, charge)).collect();
            if !queues.closed.is_empty() {
                let files = Arc::clone(self);
                super::in_background(move || {
                    let _freeing = files.freeing.lock();
                    let _closed = std::mem::take(&mut files.queues.lock().closed);
                });
            }
        }
        self.unfreed.limit - self.unfreed.free()
    }

    fn shard(&self, id: FileId) -> &ShardLock {
        &self.shards[id.ino as usize % SHARDS]
    }

    fn retains_stored(&self) -> bool {
        Arc::strong_count(&self.in_store) > 1
    }

    /// Returns how many files are left in the queue.
    fn release(&self, queue: Queue) -> usize {
        let mut queues = self.queues.lock();
        let queue = &mut queues.retained[queue as usize];
        let (closed, left) =
            (self.take_closed(queue, TESTS_PER_CALL, |shard| Some(shard.lock())), queue.len());
        drop((queues, closed));
        left
    }

    fn retain(&self, id: FileId, dentry: &Arc<Dentry>, queue: Queue, backing: Backing) {
        let (mut queues, mut shard) = (self.queues.lock(), self.shard(id).lock());
        let entry = shard.files.entry(id).or_default();
        // The file may since have been opened by another of its names, which the tree still holds.
        let is_its = !matches!(backing, Backing::Unlinked(_)) || entry.dentry.as_ptr() == Arc::as_ptr(dentry);
        if is_its && entry.retained.is_none() {
            queues.retained[queue as usize].push_back(id);
            let _in_store = (!matches!(queue, Queue::Generated)).then(|| Arc::clone(&self.in_store));
            entry.dentry = Arc::downgrade(dentry);
            entry.retained = Some(Box::new(Retained { dentry: Arc::clone(dentry), backing, _in_store }));
        }
    }

    /// Tests under a shard's lock, so that a file which is opened again meanwhile is retained anew.
    fn take_closed(
        &self,
        queue: &mut VecDeque<FileId>,
        tests: usize,
        lock: fn(&ShardLock) -> Option<MutexGuard<Shard>>,
    ) -> Vec<Retained> {
        let mut closed = Vec::new();
        for _ in 0..tests.min(queue.len()) {
            let Some(id) = queue.pop_front() else { break };
            match lock(self.shard(id)).and_then(|mut shard| shard.take_if_closed(id)) {
                Some(retained) => closed.push(retained),
                None => queue.push_back(id),
            }
        }
        closed
    }
}

impl Shard {
    /// Returns the dentry that was retained for the file before.
    fn insert(&mut self, id: FileId, dentry: &Arc<Dentry>) -> Option<Arc<Dentry>> {
        if self.files.len() >= self.purge_at {
            self.files.retain(|_, entry| entry.dentry.strong_count() > 0);
            self.purge_at = 2 * self.files.len() + RECENT / SHARDS;
        }
        let entry = self.files.entry(id).or_default();
        entry.dentry = Arc::downgrade(dentry);
        entry.retained.as_mut().map(|retained| std::mem::replace(&mut retained.dentry, Arc::clone(dentry)))
    }

    fn take_if_closed(&mut self, id: FileId) -> Option<Retained> {
        let retained = self.files.get_mut(&id)?.retained.take_if(|retained| !retained.backing.is_open())?;
        // The entry stays while the file has another name.
        if !matches!(retained.backing, Backing::Unlinked(_)) {
            self.files.remove(&id);
        }
        Some(*retained)
    }
}
