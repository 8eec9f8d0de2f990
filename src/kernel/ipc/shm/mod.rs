//! System V shared memory. A segment is a memfd of a fixed size, which the attaching thread maps itself.

mod mappings;

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::now;
use super::registry::{Lookup, Object, Registry};
use crate::host::files;
use crate::kernel::abi::{Errno, IpcPerm, OpenFlags, Permission, SysResult, page_size};
use crate::kernel::abi::{ShmLimits, ShmStatus, ShmUsage};
use crate::kernel::counter::Charge;
use crate::kernel::liveness::{self, PROBES};
use crate::kernel::sync::{Mutex, MutexGuard, rank};
use crate::kernel::vfs::{self, Caller, Credentials, Dentry, FileId, Inode};

// Linux's defaults.
pub const SHMMNI: usize = 4096;
pub const SHMMAX: u64 = u64::MAX - (1 << 24);
pub const SHMALL: u64 = SHMMAX;

/// Bits of the mode.
const SHM_DEST: u32 = 0o1000;
const SHM_LOCKED: u32 = 0o2000;

#[derive(Default)]
pub struct Segments(Mutex<Table, { rank::IPC }>);

type Table = Registry<Segment, SHMMNI>;

struct Segment {
    memory: Memory,
    /// All but the permissions and the time of their change. The attachments are as last known.
    status: ShmStatus,
}

/// Freeing it takes as long as the guest has made it large, so it is never dropped under the lock.
struct Memory {
    /// Read-only, and the supervisor's only descriptor of it, so that a lease shows whether it is in use.
    file: OwnedFd,
    id: FileId,
    /// Keeps a guest that has got hold of a descriptor from opening it anew, as it could a memfd of its own.
    _dentry: Arc<Dentry>,
    _probe: Charge,
}

/// A segment as `/proc/sysvipc/shm` shows it.
pub struct Listed {
    pub id: i32,
    pub status: ShmStatus,
    pub resident_bytes: u64,
}

impl Memory {
    fn new(caller: &Caller, key: i32, id: i32, size: u64) -> SysResult<Self> {
        let size = i64::try_from(size).ok().filter(|&size| size > 0).ok_or(Errno::EINVAL)?;
        let (vfs, _probe) = (caller.vfs, PROBES.charge(1)?);
        // A lease would overlook the description that `memfd_create` gives.
        let made = files::fixed_size_file("segment", size).map_err(|_| Errno::ENOMEM)?;
        let file = vfs.proc.reopen(made.as_fd(), OpenFlags::RDONLY)?;
        let file_id = FileId::of(&files::stat(&file)?);
        let stat = Inode::initial_stat(id as u64, libc::S_IFREG, (0, 0));
        let _dentry = vfs::add_unopenable(vfs, file_id, format!("SYSV{key:08x}").as_bytes(), stat);
        Ok(Self { file, id: file_id, _dentry, _probe })
    }

    fn resident_bytes(&self) -> u64 {
        files::stat(&self.file).map_or(0, |stat| stat.blocks as u64 * 512)
    }
}

impl Segments {
    pub fn get(&self, caller: &Caller, key: i32, size: u64, flags: i32) -> SysResult<i32> {
        let create = |id| {
            if flags & libc::SHM_HUGETLB != 0 {
                return Err(Errno::ENOMEM.into());
            }
            let status = ShmStatus { size, creator: caller.pid, ..ShmStatus::default() };
            Ok(Segment { memory: Memory::new(caller, key, id, size)?, status })
        };
        self.free_unused();
        self.0.lock().get(&caller.credentials, (key, flags), |it| size <= it.status.size, create)
    }

    /// Gives a descriptor that allows no more than `wanted`, and the size. The segment lasts while that is open.
    pub fn attach(&self, caller: &Caller, id: i32, wanted: Permission) -> SysResult<(OwnedFd, u64)> {
        let mut table = self.lock_for(id);
        let Segment { memory, status } = &mut table.access(&caller.credentials, id, wanted)?.body;
        let flags = if wanted.contains(Permission::WRITE) { OpenFlags::RDWR } else { OpenFlags::RDONLY };
        let file = caller.vfs.proc.reopen(memory.file.as_fd(), flags)?;
        (status.attach_time, status.last_user) = (now(), caller.pid);
        status.attachments += 1;
        Ok((file, status.size))
    }

    /// Gives a range that the caller must unmap, and whether that is all that is left of the attachment.
    pub fn detach(&self, caller: &Caller, address: u64) -> SysResult<(Range<u64>, bool)> {
        let ids: HashMap<_, _> = self.0.lock().iter().map(|it| (it.body.memory.id, it.id)).collect();
        let (piece, is_last) = mappings::piece_at(caller, address, |file| ids.contains_key(&file))?;
        let mut table = self.0.lock();
        let status = &mut table.find(ids[&piece.file])?.body.status;
        (status.detach_time, status.last_user) = (now(), caller.pid);
        status.attachments = status.attachments.saturating_sub(1);
        Ok((piece.addresses, is_last))
    }

    pub fn status(&self, caller: &Caller, lookup: Lookup) -> SysResult<(i32, ShmStatus)> {
        let found = self.0.lock().look_up(&caller.credentials, lookup).map(|it| (it.id, it.body.memory.id));
        let (id, file) = found?;
        let mut counts = HashMap::from([(file, 0)]);
        mappings::count(caller, &mut counts);
        Ok((id, self.lock_for(id).find(id)?.status(&counts)))
    }

    pub fn list(&self, caller: &Caller) -> Vec<Listed> {
        self.free_unused();
        let mut counts: HashMap<_, _> = self.0.lock().iter().map(|it| (it.body.memory.id, 0)).collect();
        mappings::count(caller, &mut counts);
        self.each(|it| {
            let resident_bytes = it.body.memory.resident_bytes();
            Listed { id: it.id, status: it.status(&counts), resident_bytes }
        })
    }

    pub fn set(&self, credentials: &Credentials, id: i32, new: &IpcPerm) -> SysResult<()> {
        self.lock_for(id).control(credentials, id)?.set(new)
    }

    /// Only the mode shows it. Nothing is locked into memory.
    pub fn set_locked(&self, credentials: &Credentials, id: i32, is_locked: bool) -> SysResult<()> {
        let mut table = self.lock_for(id);
        let mode = &mut table.control(credentials, id)?.perm.mode;
        *mode = if is_locked { *mode | SHM_LOCKED } else { *mode & !SHM_LOCKED };
        Ok(())
    }

    /// The key goes at once, and the id with the last attachment.
    pub fn remove(&self, credentials: &Credentials, id: i32) -> SysResult<()> {
        let mut table = self.lock_for(id);
        table.control(credentials, id)?.perm.mode |= SHM_DEST;
        table.remove_key(id)?;
        drop(table);
        drop(self.take_if_unused(id));
        Ok(())
    }

    /// `IPC_INFO`, with the highest index.
    pub fn limits(&self) -> (i32, ShmLimits) {
        let (max_segments, max_attached, reserved) = (SHMMNI as u64, SHMMNI as u64, Default::default());
        let limits = ShmLimits {
            max_size: SHMMAX,
            min_size: 1,
            max_segments,
            max_attached,
            max_pages: SHMALL,
            reserved,
        };
        (self.0.lock().highest_index(), limits)
    }

    /// `SHM_INFO`, with the highest index.
    pub fn usage(&self) -> (i32, ShmUsage) {
        self.free_unused();
        let mut usage = ShmUsage::default();
        self.each(|Object { body: Segment { memory, status }, .. }| {
            usage.segments += 1;
            usage.pages += status.size.div_ceil(page_size());
            usage.resident_pages += memory.resident_bytes() / page_size();
        });
        (self.0.lock().highest_index(), usage)
    }

    /// For the monitor: frees what is no longer in use, without waiting, and returns the bytes of the rest.
    pub fn measure(&self) -> u64 {
        let unused: Vec<_> = self.ids().into_iter().filter_map(|id| self.take_if_unused(id)).collect();
        if !unused.is_empty() {
            vfs::in_background(|| drop(unused));
        }
        self.each(|it| it.body.memory.resident_bytes()).into_iter().sum()
    }

    fn ids(&self) -> Vec<i32> {
        self.0.lock().iter().map(|it| it.id).collect()
    }

    /// Takes the lock anew for each segment, so that the monitor never waits for more than a few syscalls.
    fn each<T>(&self, mut act: impl FnMut(&mut Object<Segment>) -> T) -> Vec<T> {
        self.ids().into_iter().filter_map(|id| self.0.lock().find(id).ok().map(&mut act)).collect()
    }

    /// Detaching need not be trapped, so a removed segment is tested before each use.
    fn lock_for(&self, id: i32) -> MutexGuard<'_, Table> {
        drop(self.take_if_unused(id));
        self.0.lock()
    }

    fn free_unused(&self) {
        self.ids().into_iter().for_each(|id| drop(self.take_if_unused(id)));
    }

    /// Takes a segment out of the table if it has been removed, and nobody has it attached.
    fn take_if_unused(&self, id: i32) -> Option<Segment> {
        let mut table = self.0.lock();
        let segment = table.find(id).ok().filter(|it| it.perm.mode & SHM_DEST != 0)?;
        let is_unused = liveness::is_open(segment.body.memory.file.as_fd()) == Some(false);
        is_unused.then(|| table.remove(id).ok())?
    }
}

impl Object<Segment> {
    fn status(&mut self, counts: &HashMap<FileId, u64>) -> ShmStatus {
        let Segment { memory, status } = &mut self.body;
        let count = counts.get(&memory.id).copied().unwrap_or(status.attachments);
        // An exit, an exec or a `munmap` has detached it since the last look.
        if std::mem::replace(&mut status.attachments, count) > count {
            status.detach_time = now();
        }
        ShmStatus { perm: self.perm, change_time: self.change_time, ..*status }
    }
}
