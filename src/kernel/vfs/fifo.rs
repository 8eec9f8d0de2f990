//! Named pipes. Each is a real FIFO in the store, which the supervisor only opens without waiting.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::{OFlag, SpliceFFlags, tee};
use parking_lot::Mutex;

use super::Vfs;
use super::file::STATUS_FLAGS;
use super::node::{Body, Node};
use super::open::Opened;
use super::store::Stored;
use crate::host::files;
use crate::host::wait_queue::{WaitQueue, Waker};
use crate::kernel::abi::{Errno, OpenFlags, SysResult};

#[derive(Default)]
pub struct Fifo {
    state: Mutex<State>,
    sleepers: WaitQueue,
}

#[derive(Default)]
struct State {
    /// Made by the first open.
    stored: Option<Stored>,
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
    node: Arc<Node>,
    end: OwnedFd,
    flags: OpenFlags,
    /// `None` if there is nothing to wait for.
    other_opens_before: Option<u64>,
}

impl PendingFifo {
    /// Gives the end if the other one has been opened since, if only for a moment. Otherwise
    /// arranges for `waker` to be woken.
    pub fn poll(self, waker: &Arc<Waker>) -> Opened {
        if let (Body::Fifo(fifo), Some(before)) = (&self.node.body, self.other_opens_before) {
            fifo.sleepers.join(waker);
            if fifo.state.lock().opens_of_other_end(self.flags) == before {
                return Opened::Waiting(self);
            }
        }
        Opened::End(self.end)
    }
}

impl Vfs {
    pub(super) fn open_fifo(&self, node: &Arc<Node>, flags: OpenFlags) -> SysResult<Opened> {
        let Body::Fifo(fifo) = &node.body else { return Err(Errno::ENXIO.into()) };
        let flags = flags & STATUS_FLAGS;
        let mut state = fifo.state.lock();
        let stored = match &mut state.stored {
            Some(stored) => stored,
            empty => empty.insert(self.store.create_fifo()?),
        };
        let may_wait = !flags.contains(OpenFlags::NONBLOCK);
        let (end, must_wait) = match stored.open_fifo(flags) {
            // A write end can only be opened while there is a reader, so be one for a moment.
            Err(Errno::ENXIO) if may_wait => {
                let _reader = stored.open_fifo(OpenFlags::RDWR)?;
                (stored.open_fifo(flags)?, true)
            }
            opened => {
                let end = opened?;
                let must_wait = may_wait && !flags.writes() && !has_writer(&end)?;
                (end, must_wait)
            }
        };
        files::set_status_flags(&end, flags)?;
        self.store.assign(stored.id, node);
        self.open_files.insert(stored.id, node, None);
        state.reader_opens += u64::from(flags.reads());
        state.writer_opens += u64::from(flags.writes());
        fifo.sleepers.wake_all();
        let other_opens_before = must_wait.then(|| state.opens_of_other_end(flags));
        Ok(Opened::Waiting(PendingFifo { node: Arc::clone(node), end, flags, other_opens_before }))
    }
}

/// `tee` tells the end of the stream from a lack of data, and takes nothing out.
fn has_writer(read_end: &OwnedFd) -> SysResult<bool> {
    let (_keep_open, sink) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    Ok(tee(read_end, &sink, 1, SpliceFFlags::SPLICE_F_NONBLOCK) != Ok(0))
}
