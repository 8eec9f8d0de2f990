//! The sockets that exist, and the limits on them.
//!
//! `close` is not trapped, so a sweep now and then forgets the sockets that the guest no longer holds.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit};

use super::Sockets;
use super::outside::Receipt;
use super::socket::{Socket, State};
use crate::host::files;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, Pid, SysResult};
use crate::kernel::liveness::OpenSockets;

const MAX_SOCKETS: usize = 16_384;
/// A sweep comes after this many additions, or half as many as the last one left.
const SWEEP_INTERVAL: usize = 128;
/// At the limit, this many refusals in a row each get a sweep of their own.
const SWEPT_REFUSALS: u32 = 3;
/// After those, a sweep is not repeated for this many times as long as it took.
const SWEEP_REST: u32 = 16;

/// The inode number of the guest's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SocketId(pub u64);

/// A descriptor that the supervisor keeps for the guest, and counts.
pub struct Held {
    pub fd: OwnedFd,
    _counted: Arc<()>,
    _receipt: Option<Receipt>,
}

pub struct Table {
    sockets: HashMap<SocketId, Box<Socket>>,
    open: OpenSockets,
    proc: Arc<ProcDir>,
    additions_left: usize,
    held: Arc<()>,
    /// Half of the supervisor's descriptors; the files need the rest.
    max_held: usize,
    refusals: Refusals,
}

/// The sweeps that have found no room since there last was some. It keeps each of many refusals from costing one.
#[derive(Default)]
struct Refusals {
    sweeps: u32,
    valid_until: Option<Instant>,
    /// How many descriptors each caller had. Once that changes, it may have closed a socket.
    descriptors: HashMap<Pid, Option<i64>>,
}

impl Held {
    pub fn with_receipt(self, receipt: Option<Receipt>) -> Self {
        Self { _receipt: receipt, ..self }
    }
}

impl AsFd for Held {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Table {
    pub fn new(proc: &Arc<ProcDir>) -> Self {
        Self {
            sockets: HashMap::new(),
            open: OpenSockets::default(),
            proc: Arc::clone(proc),
            additions_left: SWEEP_INTERVAL,
            held: Arc::default(),
            max_held: getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize / 2),
            refusals: Refusals::default(),
        }
    }

    pub fn get(&self, id: SocketId) -> Result<&Socket, Errno> {
        self.sockets.get(&id).map(Box::as_ref).ok_or(Errno::ENOTSOCK)
    }

    pub fn get_mut(&mut self, id: SocketId) -> Result<&mut Socket, Errno> {
        self.sockets.get_mut(&id).map(Box::as_mut).ok_or(Errno::ENOTSOCK)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SocketId, &Socket)> {
        self.sockets.iter().map(|(id, socket)| (*id, &**socket))
    }

    pub fn hold(&self, fd: OwnedFd) -> Held {
        Held { fd, _counted: Arc::clone(&self.held), _receipt: None }
    }

    /// `end` is the one that the guest has or will get.
    pub fn insert(&mut self, end: impl AsFd, socket: Socket) -> SysResult<SocketId> {
        self.open.add(end.as_fd())?;
        let id = SocketId(files::stat(&end)?.ino);
        self.sockets.insert(id, Box::new(socket));
        self.additions_left = self.additions_left.saturating_sub(1);
        Ok(id)
    }

    /// Whether descriptors may be spent on what a socket can do without.
    pub fn has_spare_descriptors(&self) -> bool {
        Arc::strong_count(&self.held) < self.max_held / 2
    }

    fn is_full(&self) -> bool {
        self.sockets.len() >= MAX_SOCKETS || Arc::strong_count(&self.held) > self.max_held
    }

    /// The sockets of which some descriptor is left, be it only in a message.
    pub fn living(&self) -> SysResult<HashSet<SocketId>> {
        Ok(self.open.inodes(&self.proc)?.into_iter().map(SocketId).collect())
    }
}

impl Sockets {
    /// Call before a socket is added. There is no `caller` for a connection from outside.
    pub(super) fn make_room(&mut self, caller: Option<Pid>) -> SysResult<()> {
        if self.table.is_full() {
            self.sweep_at_limit(caller)?;
        } else if self.table.additions_left == 0 {
            self.sweep()?;
        }
        if self.table.is_full() {
            return Err(Fail::denied(Errno::ENFILE, "open socket limit"));
        }
        self.table.refusals = Refusals::default();
        Ok(())
    }

    /// Sweeps, unless a recent sweep found no room and nothing suggests that there is some now.
    fn sweep_at_limit(&mut self, caller: Option<Pid>) -> SysResult<()> {
        let (Table { refusals, proc, .. }, now) = (&mut self.table, Instant::now());
        let is_recent = refusals.valid_until.is_some_and(|end| now < end);
        if !is_recent {
            refusals.descriptors.clear();
        }
        let may_have_closed = caller.is_some_and(|pid| {
            // From Linux 6.2, the size of this directory is the number of descriptors. Before, it is 0.
            let count = proc.stat(&format!("{pid}/fd")).ok().map(|stat| stat.size);
            // A guest can make any number of callers, so they share a bounded number of entries.
            refusals.descriptors.insert(pid % 1024, count) != Some(count)
        });
        if may_have_closed || !is_recent || refusals.sweeps < SWEPT_REFUSALS {
            self.sweep()?;
            let refusals = &mut self.table.refusals;
            refusals.sweeps = refusals.sweeps.saturating_add(1);
            refusals.valid_until = Some(now + now.elapsed() * SWEEP_REST);
        }
        Ok(())
    }

    fn sweep(&mut self) -> SysResult<()> {
        let living = self.table.living()?;
        let closed: Vec<_> = self.table.iter().map(|(id, _)| id).filter(|id| !living.contains(id)).collect();
        for id in closed {
            // It may have sent something just before, which may have to wait for room.
            self.poll_socket(id);
            if !matches!(self.table.get(id)?.state, State::Datagrams(_)) {
                self.retire(id);
                self.table.sockets.remove(&id);
            }
        }
        self.table.additions_left = SWEEP_INTERVAL.max(self.table.sockets.len() / 2);
        Ok(())
    }
}
