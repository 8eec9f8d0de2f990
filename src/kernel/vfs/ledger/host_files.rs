//! What the guest has added to the files of read-write mounts.
//!
//! These belong to someone else, so no lease can say that one is closed. Instead each measurement takes the
//! sizes of all that the guest has open, and once more those of files that it had open the time before. A file
//! that one look misses counts again at the next. A mapping can fill a closed file's holes, so those count too.

use std::collections::{HashMap, HashSet};

use super::allocated;
use crate::kernel::abi::Stat;
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::{Caller, FileId, Handle, NAME_COST};

/// One measurement looks at no more of the guest's descriptors, and no more closed files, than these.
const MAX_DESCRIPTORS: usize = 32_768;
const MAX_CLOSED: usize = 8192;
/// How many deleted files are remembered, in case the guest still has them open.
const MAX_DELETED: usize = 4096;

#[derive(Default)]
pub struct HostFiles {
    /// Every file that has been open for writing.
    files: HashMap<FileId, File>,
    /// Those that may have changed since they were measured.
    changed: HashSet<FileId>,
    deleted: HashSet<FileId>,
    pub total: u64,
    pub was_used: bool,
}

struct File {
    /// The size below which it counts for nothing.
    baseline: i64,
    counted: u64,
}

fn extent(stat: &Stat) -> i64 {
    stat.size.max(allocated(stat) as i64)
}

impl HostFiles {
    pub fn opened(&mut self, stat: &Stat, is_new: bool) {
        let id = FileId::of(stat);
        // The inode number of a deleted file may have gone to another.
        if is_new || stat.nlink > 0 && self.deleted.remove(&id) {
            self.total -= self.files.remove(&id).map_or(0, |file| file.counted);
            self.deleted.remove(&id);
        }
        let baseline = if is_new { -(NAME_COST as i64) } else { extent(stat) };
        self.files.entry(id).or_insert(File { baseline, counted: 0 });
        self.record(stat, true);
        self.was_used = true;
    }

    pub fn record(&mut self, stat: &Stat, is_open: bool) {
        let id = FileId::of(stat);
        let Some(file) = self.files.get_mut(&id) else { return };
        let is_freed = stat.nlink == 0 && !is_open;
        let grown = if is_freed { 0 } else { extent(stat).saturating_sub(file.baseline).max(0) as u64 };
        self.total = (self.total - std::mem::replace(&mut file.counted, grown)).saturating_add(grown);
        if is_open {
            self.changed.insert(id);
        }
        if stat.nlink == 0 {
            self.deleted.insert(id);
        } else {
            self.deleted.remove(&id);
        }
    }

    fn forget_deleted(&mut self) {
        for id in self.deleted.extract_if(|id| !self.changed.contains(id)) {
            self.total -= self.files.remove(&id).map_or(0, |file| file.counted);
        }
    }
}

pub fn measure(host: &Mutex<HostFiles, { rank::LEAF }>, caller: &Caller) -> u64 {
    if !host.lock().was_used {
        return 0;
    }
    let (vfs, mut closed) = (caller.vfs, std::mem::take(&mut host.lock().changed));
    let descriptors =
        |tid| vfs.proc.descriptors(tid).unwrap_or_default().into_iter().map(move |fd| (tid, fd));
    let open = caller.guests.descriptor_holders().into_iter().flat_map(descriptors).take(MAX_DESCRIPTORS);
    for stat in open.filter_map(|(tid, fd)| vfs.proc.stat_descriptor(tid, fd).ok()) {
        closed.remove(&FileId::of(&stat));
        host.lock().record(&stat, true);
    }
    let mut closed = closed.into_iter();
    for id in closed.by_ref().take(MAX_CLOSED) {
        let dentry = vfs.open_files.get(id).map(|(dentry, _)| dentry).filter(|dentry| !dentry.is_unlinked());
        let found = dentry.and_then(|dentry| Handle::from(dentry).stat(caller).ok());
        let mut host = host.lock();
        let gone = host.deleted.contains(&id).then(Stat::default);
        found.or(gone).inspect(|stat| host.record(&Stat { dev: id.dev, ino: id.ino, ..*stat }, false));
    }
    let mut host = host.lock();
    host.changed.extend(closed);
    if host.deleted.len() > MAX_DELETED {
        host.forget_deleted();
    }
    host.total
}
