//! What the guest first saw of each host name in a copy-on-write mount.
//!
//! Saved changes are compared with this, so that `apply` notices what the host did during the run.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use crate::kernel::abi::Stat;
use crate::kernel::counter::Charge;
use crate::kernel::liveness::PROBES;
use crate::kernel::sync::{Mutex, rank};
use crate::protocol::{Passed, Seen, Stamp};

/// About 250,000 ordinary paths.
const MAX_BYTES: usize = 64 << 20;
const ENTRY_OVERHEAD: usize = 192;
/// Each costs the supervisor a descriptor.
const MAX_ORIGINALS: usize = 64;

#[derive(Default)]
pub struct Baseline(Mutex<Records, { rank::LEAF }>);

/// By the path in the mount.
#[derive(Default)]
struct Records {
    stamps: HashMap<Box<[u8]>, Stamp>,
    originals: HashMap<Box<[u8]>, (OwnedFd, Charge)>,
    bytes: usize,
}

impl Baseline {
    pub fn record(&self, path: &[u8], stat: &Stat, target: Option<&[u8]>) {
        let mut records = self.0.lock();
        if records.bytes > MAX_BYTES || records.stamps.contains_key(path) {
            return;
        }
        records.bytes += ENTRY_OVERHEAD + path.len() + target.map_or(0, <[u8]>::len);
        let Stat { dev, ino, mode, .. } = *stat;
        let [mtime, ctime] = [stat.mtime, stat.ctime].map(|time| (time.seconds, time.nanoseconds));
        let stamp =
            Stamp { dev, ino, mode, size: stat.size as u64, mtime, ctime, target: target.map(Into::into) };
        records.stamps.insert(path.into(), stamp);
    }

    /// Keeps the file that `open` gives, if it is the one that was first seen at `path`.
    pub fn keep_original(&self, path: &[u8], open: impl FnOnce() -> Option<(OwnedFd, Stat)>) {
        let is_wanted = |records: &Records| {
            records.originals.len() < MAX_ORIGINALS && !records.originals.contains_key(path)
        };
        if !is_wanted(&self.0.lock()) {
            return;
        }
        let (Some((file, stat)), Ok(share)) = (open(), PROBES.charge(1)) else { return };
        let mut records = self.0.lock();
        if records.stamps.get(path).is_some_and(|stamp| (stamp.dev, stamp.ino) == (stat.dev, stat.ino)) {
            records.originals.insert(path.into(), (file, share));
        }
    }

    pub fn seen(&self, path: &[u8]) -> Seen {
        let records = self.0.lock();
        match records.stamps.get(path) {
            Some(stamp) => {
                let original = records.originals.get(path).and_then(|(file, _)| file.try_clone().ok());
                Seen::Found { stamp: stamp.clone(), original: original.map(Passed) }
            }
            None if records.bytes > MAX_BYTES => Seen::Unknown,
            None => Seen::Nothing,
        }
    }
}
