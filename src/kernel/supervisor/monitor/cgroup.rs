//! The guest's memory cgroup, version 1 or 2, through the files that the front opened.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::field;
use crate::kernel::sync::Mutex;
use crate::protocol::MemoryFiles;

pub struct Cgroup {
    stat: File,
    events: File,
    limits: Vec<File>,
    kills_seen: AtomicU64,
    /// The kernel's limit, or zero while it is the policy's.
    widened: Mutex<u64>,
}

fn read(file: &File) -> Vec<u8> {
    let mut text = vec![0; 4096];
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    text.truncate(length);
    text
}

fn held(stat: &[u8], stored: u64) -> u64 {
    let anonymous = field(stat, "anon ").or_else(|| field(stat, "rss ")).unwrap_or(0);
    // Only version 1 can have swap, which holds files too. Version 2 is given none.
    let may_be_files: u64 = ["shmem ", "swap "].into_iter().filter_map(|name| field(stat, name)).sum();
    anonymous + may_be_files.saturating_sub(stored)
}

impl Cgroup {
    pub fn new(files: MemoryFiles) -> Self {
        let (stat, events) = (files.stat.0.into(), files.events.0.into());
        let limits = files.limits.into_iter().map(|file| file.0.into()).collect();
        Self { stat, events, limits, kills_seen: 0.into(), widened: Mutex::default() }
    }

    /// What cannot be dropped to make room, less the `stored` bytes of files on a tmpfs.
    pub fn resident(&self, stored: u64) -> u64 {
        held(&read(&self.stat), stored)
    }

    /// Whether the kernel has killed a process for lack of memory. Each such kill answers one question.
    pub fn has_killed(&self) -> bool {
        let kills = field(&read(&self.events), "oom_kill ").unwrap_or(0);
        self.kills_seen.fetch_update(Relaxed, Relaxed, |seen| (seen < kills).then_some(seen + 1)).is_ok()
    }

    /// Raises the kernel's limit, and never lowers it. If that fails, it stays the stricter one.
    pub fn widen(&self, bytes: u64) {
        let write = |file: &File| _ = nix::unistd::write(file, bytes.to_string().as_bytes());
        let mut widened = self.widened.lock();
        if bytes > *widened {
            self.limits.iter().for_each(write);
            *widened = bytes;
        }
    }

    pub fn is_widened(&self) -> bool {
        *self.widened.lock() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swap_counts_unless_it_is_files() {
        let version_1 = b"rss 100\nshmem 20\nswapcached 7\nswap 50\ntotal_swap 50\n";
        assert_eq!([0, 30, 500].map(|stored| held(version_1, stored)), [170, 140, 100]);
        assert_eq!(held(b"anon 100\nshmem 20\nswapcached 7\n", 0), 120);
    }
}
