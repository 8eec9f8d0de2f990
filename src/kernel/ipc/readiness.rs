//! The descriptors of a POSIX queue, which are opens of one pipe.
//!
//! The pipe carries no messages. It has room for two pages, and holds none while the queue is empty, both while
//! it is full, and otherwise one. So `poll` and its like work on it. A guest that reads or writes it misleads only
//! its own `poll`, until the queue next changes.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{pipe2, read, write};

use crate::host::proc_dir::ProcDir;
use crate::host::{files, streams};
use crate::kernel::abi::{OpenFlags, SysResult, page_size};
use crate::kernel::counter::Charge;
use crate::kernel::liveness::{self, PROBES};
use crate::kernel::vfs::FileId;

pub struct Readiness {
    /// Both ends in one description, which never waits.
    pipe: OwnedFd,
    pub id: FileId,
    opens: AtomicU64,
    _probe: Charge,
}

impl Readiness {
    pub fn new(proc: &ProcDir) -> SysResult<Self> {
        let (_probe, (end, _)) = (PROBES.charge(1)?, pipe2(OFlag::O_CLOEXEC)?);
        let pipe = proc.reopen(end.as_fd(), OpenFlags::RDWR | OpenFlags::NONBLOCK)?;
        fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(2 * page_size() as i32))?;
        Ok(Self { id: FileId::of(&files::stat(&pipe)?), pipe, opens: 0.into(), _probe })
    }

    /// The new description keeps the access mode and `O_NONBLOCK` for the queue.
    pub fn open(&self, proc: &ProcDir, flags: OpenFlags) -> SysResult<OwnedFd> {
        let file = proc.reopen(self.pipe.as_fd(), flags & (OpenFlags::ACCESS_MODE | OpenFlags::NONBLOCK))?;
        liveness::mark_pipe(file.as_fd(), self.opens.fetch_add(1, Relaxed))?;
        Ok(file)
    }

    pub fn is_open(&self) -> bool {
        liveness::is_pipe_open(self.pipe.as_fd())
    }

    pub fn show(&self, is_readable: bool, is_full: bool) {
        let page = page_size() as usize;
        let (wanted, mut pages) = (usize::from(is_readable) + usize::from(is_full), vec![0; 2 * page]);
        let held = streams::unread_bytes(self.pipe.as_fd()).unwrap_or(0).min(pages.len());
        if held > wanted * page {
            _ = read(&self.pipe, &mut pages[wanted * page..held]);
        } else if held.div_ceil(page) < wanted {
            _ = write(&self.pipe, &pages[held.next_multiple_of(page)..wanted * page]);
        }
    }
}
