//! Files that the poller has opened, until a trap has brought their descriptors in.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::kernel::abi::plan::NOT_OPENED;
use crate::kernel::counter::Charge;
use crate::kernel::sync::{Mutex, rank};

/// With this many kept, opens trap. A signal handler that never returns leaves its file behind.
const MAX_INTERRUPTED: usize = 8;

pub struct OpenedFile {
    pub fd: OwnedFd,
    pub cloexec: bool,
    pub _held: Charge,
}

pub enum Delivery {
    /// It may be handed in the quick way, which leaves the supervisor's copy open for a moment.
    Quick(OpenedFile),
    Careful(OpenedFile),
    /// The call's result. The stub asks for it again if it was 0.
    Done(i64),
}

/// Locked while the file is being opened, and while it is being handed in.
pub type SharedDelivery = Arc<Mutex<Delivery, { rank::DELIVERY }>>;

/// The address after a `syscall` instruction, and the arguments.
pub type CallSite = (u64, [u64; 6]);

#[derive(Default)]
pub struct Deliveries {
    /// Of the latest request.
    pub latest: Option<SharedDelivery>,
    /// Those whose thread was taken out of the stub first. It will ask from the site of its own call.
    interrupted: Vec<(CallSite, Arc<OpenedFile>)>,
}

impl Deliveries {
    /// A child that is forked in a signal handler returns to the same opens.
    pub(super) fn after_fork(&self) -> Self {
        Self { latest: None, interrupted: self.interrupted.clone() }
    }

    /// Whether another open could be kept, should it be interrupted.
    pub fn has_room(&self) -> bool {
        self.interrupted.len() < MAX_INTERRUPTED
    }

    pub fn may_hold_file(&self) -> bool {
        let is_done = |it: &SharedDelivery| it.try_lock().is_some_and(|it| matches!(*it, Delivery::Done(_)));
        !self.interrupted.is_empty() || !self.latest.iter().all(is_done)
    }

    pub fn keep_for(&mut self, site: CallSite, file: OpenedFile) {
        self.interrupted.push((site, Arc::new(file)));
    }

    pub fn take_kept(&mut self, site: CallSite) -> Option<Arc<OpenedFile>> {
        let index = self.interrupted.iter().rposition(|(own, _)| *own == site)?;
        Some(self.interrupted.remove(index).1)
    }
}

impl Default for Delivery {
    fn default() -> Self {
        Self::Done(NOT_OPENED)
    }
}
