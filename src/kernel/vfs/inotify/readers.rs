//! Which watched host files the guest has open.
//!
//! The kernel does not say who has read or closed a file. Only the reads of these files are passed on, so the guest
//! does not hear of what else the host or the supervisor reads.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use nix::sys::inotify::WatchDescriptor;

pub const READS: u32 = libc::IN_ACCESS | libc::IN_CLOSE_NOWRITE;
/// An entry stays behind if its file is renamed, or if the kernel merges two closes. At this many, all are dropped.
const MAX_FILES: usize = 4096;

/// The number of opens, by the kernel's watch and the name under which that reports the file.
#[derive(Default)]
pub struct Readers(HashMap<(WatchDescriptor, Box<[u8]>), u32>);

impl Readers {
    pub fn add(&mut self, watch: WatchDescriptor, name: Box<[u8]>) {
        if self.0.len() >= MAX_FILES {
            self.0.clear();
        }
        let opens = self.0.entry((watch, name)).or_default();
        *opens = opens.saturating_add(1);
    }

    /// Takes note of an event of the kernel's, and returns whether the guest had its file open.
    pub fn note(&mut self, watch: WatchDescriptor, name: &[u8], mask: u32) -> bool {
        let Entry::Occupied(mut opens) = self.0.entry((watch, name.into())) else { return false };
        *opens.get_mut() -= u32::from(mask & libc::IN_CLOSE != 0);
        if *opens.get() == 0 {
            opens.remove();
        }
        true
    }
}
