//! The sizes of the files in a store that shares its filesystem with others.

use std::collections::{HashMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use super::{allocated, filesystem_usage};
use crate::host::files;
use crate::kernel::abi::OpenFlags;
use crate::kernel::liveness;
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::Store;

/// How many files one measurement looks at, so that no guest can make it slow.
const BATCH: usize = 1024;

pub struct StoredFiles {
    /// Every file that has been open for writing.
    files: HashMap<u64, File>,
    /// Those that may have changed since they were measured, and some that have been removed.
    queue: VecDeque<u64>,
    pub total: u64,
    estimator: Estimator,
}

#[derive(Default)]
struct File {
    bytes: u64,
    is_queued: bool,
}

impl StoredFiles {
    /// `used` is what the store's filesystem holds already.
    pub fn new(used: u64) -> Self {
        let start = Sample { total: 0, used };
        let estimator = Estimator { base: start, pass_start: start, left_in_pass: 0 };
        Self { files: HashMap::new(), queue: VecDeque::new(), total: 0, estimator }
    }

    pub fn enqueue(&mut self, number: u64) {
        if !std::mem::replace(&mut self.files.entry(number).or_default().is_queued, true) {
            self.queue.push_back(number);
        }
    }

    pub fn record(&mut self, number: u64, bytes: u64) {
        if let Some(file) = self.files.get_mut(&number) {
            self.total = self.total - std::mem::replace(&mut file.bytes, bytes) + bytes;
        }
    }

    pub fn remove(&mut self, number: u64) {
        self.record(number, 0);
        self.files.remove(&number);
        // Keeps a guest that makes and removes files quickly from filling the queue with them.
        if self.queue.len() > 2 * self.files.len() + BATCH {
            self.queue.retain(|number| self.files.contains_key(number));
        }
    }

    fn dequeue(&mut self) -> Option<u64> {
        let number = self.queue.pop_front()?;
        self.files.get_mut(&number)?.is_queued = false;
        Some(number)
    }
}

/// Returns the size of all files as last measured, and how much they may have grown since.
pub fn measure(stored: &Mutex<StoredFiles, { rank::LEAF }>, store: &Store) -> (u64, u64) {
    let (used, queued) = (filesystem_usage(store.as_fd()).0, stored.lock().queue.len());
    for _ in 0..queued.min(BATCH) {
        let Some(number) = stored.lock().dequeue() else { continue };
        let may_open = !store.is_watched.load(Relaxed);
        let probe = may_open.then(|| store.open(number, OpenFlags::RDONLY).ok()).flatten();
        // A file leaves the queue once it has no writer. Asking that first makes the size final.
        let is_final =
            probe.as_ref().and_then(|probe| liveness::is_open_for_writing(probe.as_fd())) == Some(false);
        let stat = probe.map_or_else(|| store.stat(number.to_string().as_bytes()), files::stat).ok();
        let mut stored = stored.lock();
        stat.inspect(|stat| stored.record(number, allocated(stat)));
        if !is_final && stored.files.contains_key(&number) {
            stored.enqueue(number);
        }
    }
    let stored = &mut *stored.lock();
    let estimate = stored.estimator.update(Sample { total: stored.total, used }, queued);
    (stored.total, estimate - stored.total)
}

/// The size of the guest's files, and what their whole filesystem held at the time.
#[derive(Clone, Copy)]
struct Sample {
    total: u64,
    used: u64,
}

/// With thousands of files open for writing, a pass over them takes many measurements. Until it ends, all
/// growth of the filesystem may be the guest's. Each pass then takes back what was somebody else's.
struct Estimator {
    base: Sample,
    pass_start: Sample,
    left_in_pass: usize,
}

impl Estimator {
    /// Call after measuring a batch out of `queued` files.
    fn update(&mut self, now: Sample, queued: usize) -> u64 {
        if queued <= BATCH {
            *self = Self { base: now, pass_start: now, left_in_pass: 0 };
            return now.total;
        }
        if self.left_in_pass == 0 {
            // Every file has been measured since the pass began, so they were no larger then than `now.total`.
            self.base = Sample { total: self.pass_start.total.min(now.total), ..self.pass_start };
            (self.pass_start, self.left_in_pass) = (Sample { total: self.estimate(now), ..now }, queued);
        }
        self.left_in_pass = self.left_in_pass.saturating_sub(BATCH);
        self.estimate(now)
    }

    fn estimate(&self, now: Sample) -> u64 {
        (self.base.total + now.used).saturating_sub(self.base.used).max(now.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_counts_at_once_and_is_taken_back_if_it_was_not_the_guests() {
        let mut estimator = StoredFiles::new(1000).estimator;
        let mut pass = |total, used| [(); 4].map(|()| estimator.update(Sample { total, used }, 4 * BATCH));
        assert_eq!(pass(10, 1050), [50; 4]);
        assert_eq!(pass(50, 1050), [50; 4]);
        assert_eq!(pass(50, 1400), [400; 4]);
        assert_eq!(pass(50, 1400), [50; 4]);
        assert_eq!(estimator.update(Sample { total: 60, used: 9000 }, BATCH), 60);
    }
}
