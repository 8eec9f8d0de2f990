//! What the guest has added to the files of read-write mounts.
//!
//! These belong to someone else, so there can be no lease on them. A look through the guest's descriptors says
//! which it has closed. A mapping can still fill a closed file's holes, so those count as written.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;

use parking_lot::Mutex;

use super::allocated;
use crate::host::files;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Stat;
use crate::kernel::vfs::Guests;
use crate::kernel::vfs::budget::NAME_COST;
use crate::kernel::vfs::node::FileId;

/// With no more than this many held, it is cheaper to measure them than to find out which are closed.
const FEW: usize = 16;
/// Each costs the supervisor a descriptor. Past this, the oldest count as they stand.
const MOST_HELD: usize = 1024;
/// Gives up looking through the guest's descriptors after this many.
const MOST_LOOKS: usize = 8192;

#[derive(Default)]
pub struct HostFiles {
    /// What each file counts for, if it has grown.
    growth: HashMap<FileId, u64>,
    held: HashMap<FileId, Held>,
    additions: u64,
    pub total: u64,
    pub was_used: bool,
}

struct Held {
    file: OwnedFd,
    /// The size below which it counts for nothing.
    baseline: i64,
    added: u64,
    /// The last look did not find it among the guest's descriptors.
    was_missed: bool,
}

fn extent(stat: &Stat) -> i64 {
    stat.size.max(allocated(stat) as i64)
}

impl HostFiles {
    pub fn add(&mut self, file: OwnedFd, stat: &Stat, is_new: bool) {
        let id = FileId::of(stat);
        if self.held.len() >= MOST_HELD {
            self.release_older_than(self.additions - MOST_HELD as u64 / 2);
        }
        let counted = if is_new { NAME_COST } else { self.growth.get(&id).copied().unwrap_or(0) };
        // It may have been truncated since.
        let before = extent(stat).saturating_sub_unsigned(counted).max(-(NAME_COST as i64));
        let baseline = self.held.get(&id).map_or(before, |held| held.baseline);
        self.additions += 1;
        self.was_used = true;
        self.held.insert(id, Held { file, baseline, added: self.additions, was_missed: false });
    }

    /// A file that is still held is let go when it is found closed.
    pub fn unlinked(&mut self, id: FileId) {
        self.count(id, 0);
    }

    fn count(&mut self, id: FileId, bytes: u64) {
        let before = if bytes == 0 { self.growth.remove(&id) } else { self.growth.insert(id, bytes) };
        self.total = self.total.saturating_sub(before.unwrap_or(0)).saturating_add(bytes);
    }

    /// Returns whether the file has lost its last name.
    fn measure_one(&mut self, id: FileId, is_closed: bool) -> bool {
        let Some(held) = self.held.get(&id) else { return false };
        let Ok(stat) = files::stat(&held.file) else { return false };
        let is_freed = stat.nlink == 0 && is_closed;
        let grown = if is_freed { 0 } else { extent(&stat).saturating_sub(held.baseline).max(0) };
        self.count(id, grown as u64);
        stat.nlink == 0
    }

    fn release(&mut self, id: FileId) {
        self.measure_one(id, true);
        self.held.remove(&id);
    }

    fn ids(&self, is_wanted: impl Fn(&Held) -> bool) -> Vec<FileId> {
        self.held.iter().filter(|(_, held)| is_wanted(held)).map(|(id, _)| *id).collect()
    }

    fn release_older_than(&mut self, additions: u64) {
        self.ids(|held| held.added <= additions).into_iter().for_each(|id| self.release(id));
    }

    /// One look can miss a descriptor that is being handed in or moved, so it takes two to let a file go.
    fn release_closed(&mut self, open: &HashSet<FileId>, known_before: u64) {
        for id in self.ids(|held| held.added <= known_before) {
            let is_closed = !open.contains(&id);
            let Some(held) = self.held.get_mut(&id) else { continue };
            if std::mem::replace(&mut held.was_missed, is_closed) && is_closed {
                self.release(id);
            } else if is_closed {
                self.measure_one(id, true);
            }
        }
    }
}

pub fn measure(host: &Mutex<HostFiles>, proc: &ProcDir, guests: &dyn Guests) -> u64 {
    let mut files = host.lock();
    let ids = files.ids(|_| true);
    let unlinked = ids.iter().filter(|&&id| files.measure_one(id, false)).count();
    if unlinked > 0 || ids.len() > FEW {
        let known_before = files.additions;
        if let Some(open) = parking_lot::MutexGuard::unlocked(&mut files, || open_files(proc, guests)) {
            files.release_closed(&open, known_before);
        }
    }
    files.total
}

fn open_files(proc: &ProcDir, guests: &dyn Guests) -> Option<HashSet<FileId>> {
    let descriptors = |tid| proc.descriptors(tid).unwrap_or_default().into_iter().map(move |fd| (tid, fd));
    let all: Vec<_> =
        guests.descriptor_holders().into_iter().flat_map(descriptors).take(MOST_LOOKS).collect();
    let found = all.iter().filter_map(|&(tid, fd)| proc.stat_descriptor(tid, fd).ok());
    (all.len() < MOST_LOOKS).then(|| found.map(|stat| FileId::of(&stat)).collect())
}
