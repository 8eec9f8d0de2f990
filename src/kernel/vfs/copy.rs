//! Copies host files into the store, a slice at a time.
//!
//! The guest chooses how large a file is, so no call copies one whole. A call copies one slice and is then
//! restarted. In between it holds no worker, pin or lock, and signals and kills reach its thread.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::unistd::{Whence, lseek};

use super::{Caller, Guests, Inode, Store, Stored};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Pid, SysResult};
use crate::kernel::counter::Charge;
use crate::kernel::liveness::PROBES;
use crate::kernel::sync::{Mutex, rank};

/// A millisecond or two of work.
const SLICE: u64 = 2 << 20;
/// What the seeks of one extent cost, in bytes that could be copied instead.
const EXTENT_COST: u64 = 16 << 10;

struct Progress {
    source: File,
    copy: File,
    stored: Arc<Stored>,
    /// `None` once the copy is whole, after which the guest may be writing to it.
    offset: Option<u64>,
    /// Room for what is left to copy.
    reservation: Charge,
}

struct Unfinished {
    /// The process that last asked for it.
    pid: Pid,
    progress: Arc<Mutex<Progress, { rank::COPY_UP }>>,
    _held: (Arc<Inode>, Charge),
}

/// By the inode's address, which its entry keeps from being reused.
#[derive(Default)]
pub struct Copies(Mutex<HashMap<usize, Unfinished>, { rank::LEAF }>);

impl Copies {
    /// Copies the next slice of `inode`, whose bytes `open` gives. Until the last, it asks for a restart.
    pub fn advance(
        &self,
        caller: &Caller,
        inode: &Arc<Inode>,
        open: impl FnOnce() -> SysResult<OwnedFd>,
    ) -> SysResult<Arc<Stored>> {
        let key = Arc::as_ptr(inode).addr();
        let begun = self.0.lock().get_mut(&key).map(|unfinished| {
            unfinished.pid = caller.pid;
            Arc::clone(&unfinished.progress)
        });
        let shared = match &begun {
            Some(begun) => Arc::clone(begun),
            None => Arc::new(Mutex::new(Progress::begin(caller, open()?.into())?)),
        };
        let mut progress = shared.try_lock().ok_or(Fail::restart())?;
        if progress.copy_slice(&caller.vfs.store).inspect_err(|_| self.remove(inode))? {
            return Ok(Arc::clone(&progress.stored));
        }
        if begun.is_none() {
            let _held = (Arc::clone(inode), PROBES.charge(2)?);
            let unfinished = Unfinished { pid: caller.pid, progress: Arc::clone(&shared), _held };
            let _rival = self.0.lock().insert(key, unfinished);
        }
        Err(Fail::restart())
    }

    /// Call once the inode has its copy.
    pub fn remove(&self, inode: &Arc<Inode>) {
        let _unfinished = self.0.lock().remove(&Arc::as_ptr(inode).addr());
    }

    /// Gives up the copies of processes that have ended. Dropping the result frees them.
    pub(super) fn take_abandoned(&self, guests: &dyn Guests) -> Option<impl Send + use<>> {
        let is_copying = !self.0.lock().is_empty();
        let living = is_copying.then(|| guests.processes())?;
        let all: Vec<_> =
            self.0.lock().extract_if(|_, it| it.pid != 0 && !living.contains(&it.pid)).collect();
        (!all.is_empty()).then_some(all)
    }
}

impl Progress {
    fn begin(caller: &Caller, source: File) -> SysResult<Self> {
        let (store, stat) = (&caller.vfs.store, files::stat(&source)?);
        drop(store.copies.take_abandoned(caller.guests));
        let reservation = store.reserve((stat.blocks * 512).min(stat.size) as u64)?;
        let (stored, copy) = store.create_file(OpenFlags::WRONLY)?;
        Ok(Self { source, copy: copy.into(), stored, offset: Some(0), reservation })
    }

    /// Returns whether the copy is whole.
    fn copy_slice(&mut self, store: &Store) -> SysResult<bool> {
        let Some(offset) = &mut self.offset else { return Ok(true) };
        let (copied, is_done) = copy_sparse(&self.source, &self.copy, offset, SLICE)?;
        self.offset.take_if(|_| is_done);
        self.stored.record_size()?;
        // A compressed file can need more than was reserved.
        if self.reservation.shrink(copied) < copied { store.reserve(0).map(|_| is_done) } else { Ok(is_done) }
    }
}

/// Copies about `most` bytes from `offset` on, and keeps holes. Returns how many, and whether the end was reached.
pub fn copy_sparse(mut from: &File, mut to: &File, offset: &mut u64, most: u64) -> io::Result<(u64, bool)> {
    let (mut copied, mut left) = (0, most);
    while left > 0 {
        let start = match lseek(from, *offset as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => return to.set_len(from.metadata()?.len()).map(|()| (copied, true)),
            found => found? as u64,
        };
        let length = (lseek(from, start as i64, Whence::SeekHole)? as u64).saturating_sub(start).min(left);
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        let extent = io::copy(&mut from.take(length), &mut to)?;
        *offset = start + length;
        copied += extent;
        left = left.saturating_sub(length.max(EXTENT_COST));
    }
    Ok((copied, false))
}
