//! What the guest first saw of each host name in a copy-on-write mount.
//!
//! Saved changes are compared with this, so that `apply` notices what the host did during the run.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use crate::kernel::abi::Stat;
use crate::protocol::{Passed, Seen, Stamp};

/// About 250,000 ordinary paths.
const MAX_BYTES: usize = 64 << 20;
const ENTRY_OVERHEAD: usize = 192;
/// Each costs the supervisor a descriptor.
const MAX_ORIGINALS: usize = 64;

#[derive(Default)]
pub struct Baseline {
    /// By the path in the mount.
    stamps: HashMap<Box<[u8]>, Stamp>,
    originals: HashMap<Box<[u8]>, OwnedFd>,
    bytes: usize,
}

impl Baseline {
    pub fn record(&mut self, path: &[u8], stat: &Stat, target: Option<&[u8]>) {
        if self.bytes > MAX_BYTES || self.stamps.contains_key(path) {
            return;
        }
        self.bytes += ENTRY_OVERHEAD + path.len() + target.map_or(0, <[u8]>::len);
        let Stat { dev, ino, mode, .. } = *stat;
        let [mtime, ctime] = [stat.mtime, stat.ctime].map(|time| (time.seconds, time.nanoseconds));
        let stamp =
            Stamp { dev, ino, mode, size: stat.size as u64, mtime, ctime, target: target.map(Into::into) };
        self.stamps.insert(path.into(), stamp);
    }

    pub fn wants_original(&self, path: &[u8]) -> bool {
        self.originals.len() < MAX_ORIGINALS && !self.originals.contains_key(path)
    }

    /// Keeps `file` if it is the one that was first seen at `path`.
    pub fn keep_original(&mut self, path: &[u8], file: OwnedFd, stat: &Stat) {
        if self.stamps.get(path).is_some_and(|stamp| (stamp.dev, stamp.ino) == (stat.dev, stat.ino)) {
            self.originals.insert(path.into(), file);
        }
    }

    pub fn seen(&self, path: &[u8]) -> Seen {
        match self.stamps.get(path) {
            Some(stamp) => {
                let original = self.originals.get(path).and_then(|file| file.try_clone().ok()).map(Passed);
                Seen::Found { stamp: stamp.clone(), original }
            }
            None if self.bytes > MAX_BYTES => Seen::Unknown,
            None => Seen::Nothing,
        }
    }
}
