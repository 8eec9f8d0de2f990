//! Remembers which node stands behind each file that was handed to the guest.
//!
//! `close` and `dup` are not trapped, so nothing says when an entry is no longer needed. Instead,
//! now and then, a sweep looks at the descriptors that the guest really holds.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::Charge;
use super::node::{FileId, Node};
use super::store::Stored;
use super::{Caller, Vfs};
use crate::kernel::abi::{Errno, Fail, OpenFlags, SysResult};
use crate::policy::User;

/// The most entries and cursors together.
const LIMIT: usize = 1 << 17;
/// A sweep comes after this many additions, or as many as the last one saw descriptors.
const SWEEP_INTERVAL: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// The descriptor is the thing itself.
    Real,
    /// An empty folder in the store: `read` fails, and `flock` and `fsync` work, as they should.
    FolderStandIn,
    /// An empty file in the store, opened for neither reading nor writing.
    PathStandIn,
}

struct Entry {
    node: Arc<Node>,
    role: Role,
    stand_in: Option<Arc<Stored>>,
    _charge: Option<Charge>,
}

/// A value, and the last sweep that it is known to have been in use for.
struct Marked<T>(T, u64);

#[derive(Default)]
struct Table {
    files: HashMap<FileId, Marked<Entry>>,
    /// By the node's address, which its entry keeps from being reused.
    stand_ins: HashMap<(usize, Role), FileId>,
    spare_stand_ins: HashMap<Role, Vec<Arc<Stored>>>,
    cursors: HashMap<u64, Marked<u64>>,
    sweeps: u64,
    additions_left: usize,
}

pub struct OpenFiles {
    table: Mutex<Table>,
    sweeping: Mutex<()>,
    /// Who appears to own pipes and sockets.
    pub owner: User,
}

impl OpenFiles {
    pub fn new(owner: User) -> Self {
        let table = Table { additions_left: SWEEP_INTERVAL, ..Table::default() };
        Self { table: Mutex::new(table), sweeping: Mutex::new(()), owner }
    }

    pub fn get(&self, id: FileId) -> Option<(Arc<Node>, Role)> {
        self.table.lock().files.get(&id).map(|Marked(entry, _)| (Arc::clone(&entry.node), entry.role))
    }

    pub fn insert(&self, id: FileId, node: &Arc<Node>, charge: Option<Charge>) {
        let entry = Entry { node: Arc::clone(node), role: Role::Real, stand_in: None, _charge: charge };
        let _replaced = self.table.lock().add(id, entry);
    }

    pub fn cursor(&self, cursor: u64) -> u64 {
        self.table.lock().cursors.get(&cursor).map_or(0, |Marked(position, _)| *position)
    }

    pub fn set_cursor(&self, cursor: u64, position: u64) {
        let mut table = self.table.lock();
        let marked = Marked(position, table.sweeps);
        if table.cursors.insert(cursor, marked).is_none() {
            table.additions_left = table.additions_left.saturating_sub(1);
        }
    }
}

impl Table {
    fn add(&mut self, id: FileId, entry: Entry) -> Option<Marked<Entry>> {
        let replaced = self.files.insert(id, Marked(entry, self.sweeps));
        if replaced.is_none() {
            self.additions_left = self.additions_left.saturating_sub(1);
        }
        replaced
    }

    fn is_full(&self) -> bool {
        self.files.len() + self.cursors.len() >= LIMIT
    }

    /// One sweep can miss a descriptor that is being moved or passed, so it takes two to drop it.
    fn take_unused(&mut self) -> Vec<Entry> {
        let oldest = self.sweeps - 1;
        self.cursors.retain(|_, Marked(_, seen)| *seen >= oldest);
        let unused = self.files.extract_if(|_, Marked(_, seen)| *seen < oldest);
        let mut unused: Vec<_> = unused.map(|(_, Marked(entry, _))| entry).collect();
        for entry in &mut unused {
            if let Some(stand_in) = entry.stand_in.take() {
                self.stand_ins.remove(&(Arc::as_ptr(&entry.node).addr(), entry.role));
                self.spare_stand_ins.entry(entry.role).or_default().push(stand_in);
            }
        }
        unused
    }
}

impl Vfs {
    /// Call before adding to the table, with no lock held.
    pub fn make_room(&self, caller: &Caller) -> SysResult<()> {
        let is_due = |table: &Table| table.additions_left == 0 || table.is_full();
        if !is_due(&self.open_files.table.lock()) {
            return Ok(());
        }
        if let Some(_sweeping) = self.open_files.sweeping.try_lock() {
            self.sweep(caller);
        }
        if self.open_files.table.lock().is_full() {
            Err(Fail::denied(Errno::ENFILE, "open file limit"))
        } else {
            Ok(())
        }
    }

    fn sweep(&self, caller: &Caller) {
        let table = &self.open_files.table;
        let sweep = {
            let mut table = table.lock();
            table.sweeps += 1;
            table.sweeps
        };
        let mut seen = 0;
        for tid in caller.guests.descriptor_holders() {
            for fd in self.proc.descriptors(tid).unwrap_or_default() {
                seen += 1;
                let Ok(stat) = self.proc.stat_descriptor(tid, fd) else { continue };
                let role = table.lock().files.get_mut(&FileId::of(&stat)).map(|Marked(entry, mark)| {
                    *mark = sweep;
                    entry.role
                });
                if role == Some(Role::FolderStandIn)
                    && let Ok(info) = self.proc.descriptor_info(tid, fd)
                    && let Some(Marked(_, mark)) = table.lock().cursors.get_mut(&info.offset)
                {
                    *mark = sweep;
                }
            }
        }
        let mut locked = table.lock();
        locked.additions_left = SWEEP_INTERVAL.max(4 * seen);
        let unused = locked.take_unused();
        drop(locked);
        drop(unused);
    }

    /// Opens the stand-in of `node`. All opens of one node share it, so that their locks meet.
    pub(super) fn open_stand_in(&self, node: &Arc<Node>, role: Role, flags: OpenFlags) -> SysResult<OwnedFd> {
        let mut table = self.open_files.table.lock();
        let key = (Arc::as_ptr(node).addr(), role);
        let bound = table.stand_ins.get(&key).and_then(|id| table.files.get(id)?.0.stand_in.clone());
        let stand_in = match bound.or_else(|| table.spare_stand_ins.get_mut(&role)?.pop()) {
            Some(stand_in) => stand_in,
            None if role == Role::FolderStandIn => Arc::new(self.store.create_dead_end()?),
            None => Arc::new(self.store.create_file(OpenFlags::RDONLY)?.0),
        };
        let entry =
            Entry { node: Arc::clone(node), role, stand_in: Some(Arc::clone(&stand_in)), _charge: None };
        table.stand_ins.insert(key, stand_in.id);
        let _replaced = table.add(stand_in.id, entry);
        drop(table);
        Ok(stand_in.open(flags)?)
    }
}
