//! Open directories: their stand-ins, and how far each has been listed.
//!
//! The guest never gets a host directory. It gets a stand-in: an empty directory in the store, on which `read`
//! fails and `flock` and `fsync` work, as they should. All opens of one directory share it, so that their locks
//! meet. It goes to another directory only once [`liveness`] proves that no description of it is left.
//!
//! The supervisor can read the offset of a guest's descriptor but cannot move it. So each open starts at an
//! offset of its own that names a stream here, and that `dup` and `fork` share as they should. After a seek
//! the offset is a position instead, and the descriptor is replaced.
//!
//! The stub passes a stream's number on in place of the descriptor. It is random, so a guest knows only those of
//! descriptors that it has held or seen in `/proc`, and it could have kept any of them open.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use nix::unistd::{Whence, lseek};

use super::{Caller, Dentry, Handle, Store, Stored};
use crate::host::proc_dir::DescriptorInfo;
use crate::host::random;
use crate::kernel::abi::{Errno, OpenFlags, SysResult};
use crate::kernel::liveness::{self, PROBES};
use crate::kernel::sync::{Mutex, rank};

/// Offsets from here on name streams. It is above every position.
const FIRST_STREAM: u64 = 1 << 62;
const MAX_STREAMS: usize = 1 << 17;
/// With fewer stand-ins than this, none is reused, so a directory that is opened often keeps its own.
const MIN_STAND_INS: usize = 16;
/// How many stand-ins, or streams of one, an open tests. It adds one, so closed ones cannot pile up.
const TESTS: usize = 2;

struct StandIn {
    stored: Arc<Stored>,
    directory: Arc<Dentry>,
    /// The position of each stream, by its number.
    streams: BTreeMap<u64, u64>,
    /// The number from which streams are tested next.
    next_test: u64,
}

#[derive(Default)]
struct Table {
    /// By inode number in the store.
    stand_ins: HashMap<u64, StandIn>,
    /// By the dentry's address, which its stand-in keeps from being reused.
    by_directory: HashMap<usize, u64>,
    /// The order in which stand-ins are tested.
    queue: VecDeque<u64>,
    /// The stand-in of each stream.
    by_stream: HashMap<u64, u64>,
}

#[derive(Default)]
pub struct Streams(Mutex<Table, { rank::STREAMS }>);

/// The stream behind a descriptor.
pub struct Cursor {
    pub directory: Arc<Dentry>,
    pub position: u64,
    /// Must take the place of the guest's descriptor, with this close-on-exec flag.
    pub replacement: Option<(OwnedFd, bool)>,
    stream: StreamId,
}

pub struct StreamId {
    stand_in: u64,
    number: u64,
}

impl Streams {
    pub fn open(
        &self,
        store: &Arc<Store>,
        directory: &Arc<Dentry>,
        flags: OpenFlags,
        position: u64,
    ) -> SysResult<(OwnedFd, StreamId)> {
        let flags = flags & OpenFlags::NONBLOCK | OpenFlags::DIRECTORY;
        let table = &mut *self.0.lock();
        let (ino, file) = match table.by_directory.get(&Arc::as_ptr(directory).addr()) {
            Some(&ino) => (ino, table.stand_ins[&ino].stored.open_special(flags)?),
            None => table.assign(store, directory, flags)?,
        };
        let stand_in = table.stand_ins.get_mut(&ino).ok_or(Errno::EBADF)?;
        stand_in.forget_closed(file.as_fd(), &mut table.by_stream);
        if table.by_stream.len() >= MAX_STREAMS {
            return Err(PROBES.refuse());
        }
        let number = random::number()? % FIRST_STREAM;
        liveness::mark_directory(file.as_fd(), number)?;
        lseek(&file, (FIRST_STREAM + number) as i64, Whence::SeekSet)?;
        stand_in.streams.insert(number, position);
        table.by_stream.insert(number, ino);
        Ok((file, StreamId { stand_in: ino, number }))
    }

    /// The directory that the stand-in with this inode number stands for.
    pub fn directory(&self, ino: u64) -> Option<Arc<Dentry>> {
        self.0.lock().stand_ins.get(&ino).map(|stand_in| Arc::clone(&stand_in.directory))
    }

    pub fn directory_behind(&self, info: &DescriptorInfo) -> Option<Arc<Dentry>> {
        // Only stand-ins are real directories, so the device goes without saying.
        let is_directory = info.flags & (OpenFlags::DIRECTORY | OpenFlags::TMPFILE) == OpenFlags::DIRECTORY;
        is_directory.then(|| self.directory(info.ino))?
    }

    fn with_position<T>(&self, stream: &StreamId, act: impl FnOnce(&mut u64) -> T) -> Option<T> {
        self.0.lock().stand_ins.get_mut(&stream.stand_in)?.streams.get_mut(&stream.number).map(act)
    }
}

impl Table {
    /// Gives `directory` a stand-in, and opens that.
    fn assign(
        &mut self,
        store: &Arc<Store>,
        directory: &Arc<Dentry>,
        flags: OpenFlags,
    ) -> SysResult<(u64, OwnedFd)> {
        let (stored, file) = match self.take_closed(flags) {
            Some(closed) => closed,
            None => {
                let stored = store.create_unsearchable_directory()?;
                let file = stored.open_special(flags)?;
                (stored, file)
            }
        };
        let ino = stored.id.ino;
        self.by_directory.insert(Arc::as_ptr(directory).addr(), ino);
        self.queue.push_back(ino);
        let (directory, streams) = (Arc::clone(directory), BTreeMap::new());
        self.stand_ins.insert(ino, StandIn { stored, directory, streams, next_test: 0 });
        Ok((ino, file))
    }

    /// Takes a stand-in that the guest no longer holds from its directory.
    fn take_closed(&mut self, flags: OpenFlags) -> Option<(Arc<Stored>, OwnedFd)> {
        if self.stand_ins.len() < MIN_STAND_INS {
            return None;
        }
        for _ in 0..TESTS {
            let ino = *self.queue.front()?;
            let probe = self.stand_ins.get(&ino)?.stored.open_special(flags).ok()?;
            if liveness::is_directory_open(probe.as_fd(), None) {
                self.queue.rotate_left(1);
                continue;
            }
            self.queue.pop_front();
            let StandIn { stored, directory, streams, .. } = self.stand_ins.remove(&ino)?;
            self.by_directory.remove(&Arc::as_ptr(&directory).addr());
            streams.keys().for_each(|number| _ = self.by_stream.remove(number));
            return Some((stored, probe));
        }
        None
    }
}

impl StandIn {
    fn forget_closed(&mut self, probe: BorrowedFd, by_stream: &mut HashMap<u64, u64>) {
        for _ in 0..TESTS.min(self.streams.len()) {
            let next = self.streams.range(self.next_test..).chain(&self.streams).next();
            let Some((&number, _)) = next else { break };
            self.next_test = number + 1;
            if !liveness::is_directory_open(probe, Some(number)) {
                self.streams.remove(&number);
                by_stream.remove(&number);
            }
        }
    }
}

impl Cursor {
    pub fn of(caller: &Caller, fd: RawFd) -> SysResult<Self> {
        let cursor = Self::reported(caller, fd).map_or_else(|| Self::recognise(caller, fd), Ok)?;
        caller.vfs.inotify.listed(&cursor.directory);
        Ok(cursor)
    }

    /// The stream that the stub has named for a descriptor, if there is one.
    pub(super) fn reported(caller: &Caller, fd: RawFd) -> Option<Self> {
        let (_, offset) = caller.through_stub.map(|stub| stub.descriptor).filter(|&(own, _)| own == fd)?;
        let number = offset.checked_sub(FIRST_STREAM).filter(|&number| number < FIRST_STREAM)?;
        let table = caller.vfs.streams.0.lock();
        let stream = StreamId { stand_in: *table.by_stream.get(&number)?, number };
        let StandIn { directory, streams, .. } = table.stand_ins.get(&stream.stand_in)?;
        Some(Self {
            directory: Arc::clone(directory),
            position: *streams.get(&number)?,
            replacement: None,
            stream,
        })
    }

    fn recognise(caller: &Caller, fd: RawFd) -> SysResult<Self> {
        let (vfs, streams) = (caller.vfs, &caller.vfs.streams);
        let info = vfs.proc.descriptor_info(caller.tid, fd)?;
        let Some(directory) = streams.directory_behind(&info) else {
            let is_path_only = Handle::of_descriptor(vfs, caller.tid, fd)?.is_path_only;
            return Err(if is_path_only { Errno::EBADF } else { Errno::ENOTDIR }.into());
        };
        if let Some(number) = info.offset.checked_sub(FIRST_STREAM) {
            let stream = StreamId { stand_in: info.ino, number };
            // A guest that seeks to an offset which no listing gave is past the end.
            let position = streams.with_position(&stream, |position| *position).unwrap_or(info.offset);
            return Ok(Self { directory, position, replacement: None, stream });
        }
        let (file, stream) = streams.open(&vfs.store, &directory, info.flags, info.offset)?;
        let replacement = Some((file, info.flags.contains(OpenFlags::CLOEXEC)));
        Ok(Self { directory, position: info.offset, replacement, stream })
    }

    pub fn advance(&self, caller: &Caller, position: u64) {
        caller.vfs.streams.with_position(&self.stream, |stored| *stored = position);
    }
}
