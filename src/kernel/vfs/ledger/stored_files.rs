//! The sizes of the files that have a name in the store.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};

use super::allocated;
use crate::host::lease;
use crate::kernel::abi::Errno;

#[derive(Default)]
pub struct StoredFiles {
    /// Every file that has ever been open for writing.
    files: HashMap<u64, File>,
    /// Those that may have changed since they were measured, and some that have been removed.
    queue: VecDeque<u64>,
    pub total: u64,
}

#[derive(Default)]
struct File {
    bytes: u64,
    is_queued: bool,
}

fn open(store: BorrowedFd, number: u64) -> Result<OwnedFd, Errno> {
    openat(store, number.to_string().as_str(), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
}

impl StoredFiles {
    pub fn may_change(&mut self, number: u64) {
        if !std::mem::replace(&mut self.files.entry(number).or_default().is_queued, true) {
            self.queue.push_back(number);
        }
    }

    pub fn changed(&self) -> usize {
        self.queue.len()
    }

    /// A file leaves the queue once it has no writer. Asking that first makes the size final.
    pub fn measure_next(&mut self, store: BorrowedFd) {
        let Some(number) = self.queue.pop_front() else { return };
        let Some(file) = self.files.get_mut(&number) else { return };
        file.is_queued =
            open(store, number).ok().and_then(|it| lease::has_other_writers(it.as_fd())) != Some(false);
        self.queue.extend(file.is_queued.then_some(number));
        if let Ok(stat) = fstatat(store, number.to_string().as_str(), AtFlags::empty()) {
            let bytes = allocated(&stat.into());
            self.total = self.total - std::mem::replace(&mut file.bytes, bytes) + bytes;
        }
    }

    /// Returns the file if it may outlive its name.
    pub fn remove(&mut self, store: BorrowedFd, number: u64) -> Option<Result<OwnedFd, Errno>> {
        self.total -= self.files.remove(&number)?.bytes;
        match open(store, number) {
            Ok(file) if lease::has_other_users(file.as_fd()) != Some(true) => None,
            opened => Some(opened),
        }
    }
}
