//! Named pipes. Each is a real FIFO in the store, which the supervisor only opens without waiting.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::{OFlag, SpliceFFlags, tee};

use super::{Dentry, Inode, Opened, Stored, Vfs};
use crate::host::files;
use crate::host::wait_queue::{WaitQueue, Waker};
use crate::kernel::abi::{Errno, OpenFlags, SysResult};
use crate::kernel::sync::{Mutex, rank};

#[derive(Default)]
pub struct Fifo {
    state: Mutex<State, { rank::FIFO }>,
    sleepers: WaitQueue,
}

#[derive(Default)]
struct State {
    /// Made by the first open.
    stored: Option<Arc<Stored>>,
    reader_opens: u64,
    writer_opens: u64,
}

impl State {
    fn opens_of_other_end(&self, flags: OpenFlags) -> u64 {
        if flags.writes() { self.reader_opens } else { self.writer_opens }
    }
}

/// One end, held for a sleeping opener so that the other side already finds it there.
pub struct PendingFifo {
    inode: Arc<Inode>,
    end: OwnedFd,
    flags: OpenFlags,
    /// `None` if there is nothing to wait for.
    other_opens_before: Option<u64>,
}

impl PendingFifo {
    /// Gives the end if the other one has been opened since, if only for a moment. Otherwise
    /// arranges for `waker` to be woken.
    pub fn poll(self, waker: &Arc<Waker>) -> Opened {
        if let (Some(fifo), Some(before)) = (self.inode.fifo.get(), self.other_opens_before) {
            fifo.sleepers.join(waker);
            if fifo.state.lock().opens_of_other_end(self.flags) == before {
                return Opened::Waiting(self);
            }
        }
        Opened::End(self.end)
    }
}

pub(super) fn open(vfs: &Vfs, dentry: &Arc<Dentry>, flags: OpenFlags) -> SysResult<Opened> {
    let fifo = dentry.inode.fifo.get_or_init(Box::default);
    let mut state = fifo.state.lock();
    let stored = match &mut state.stored {
        Some(stored) => stored,
        empty => empty.insert(vfs.store.create_fifo()?),
    };
    let may_wait = !flags.contains(OpenFlags::NONBLOCK);
    let (end, must_wait) = match stored.open_special(flags | OpenFlags::NONBLOCK) {
        // A write end can only be opened while there is a reader, so be one for a moment.
        Err(Errno::ENXIO) if may_wait => {
            let _reader = stored.open_special(OpenFlags::RDWR)?;
            (stored.open_special(flags | OpenFlags::NONBLOCK)?, true)
        }
        opened => {
            let end = opened?;
            let must_wait = may_wait && !flags.writes() && !has_writer(&end)?;
            (end, must_wait)
        }
    };
    files::set_status_flags(&end, flags)?;
    vfs.open_files.insert(stored.id, dentry);
    state.reader_opens += u64::from(flags.reads());
    state.writer_opens += u64::from(flags.writes());
    fifo.sleepers.wake_all();
    let other_opens_before = must_wait.then(|| state.opens_of_other_end(flags));
    Ok(Opened::Waiting(PendingFifo { inode: Arc::clone(&dentry.inode), end, flags, other_opens_before }))
}

/// `tee` tells the end of the stream from a lack of data, and takes nothing out.
fn has_writer(read_end: &OwnedFd) -> SysResult<bool> {
    let (_keep_open, sink) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    Ok(tee(read_end, &sink, 1, SpliceFFlags::SPLICE_F_NONBLOCK) != Ok(0))
}
