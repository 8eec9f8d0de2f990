//! What the sandboxes of a batch hand on to one another, because the kernel is slow to make it and to destroy it.

use std::fs::File;
use std::sync::{Arc, Weak};

use nix::sched::{CloneFlags, setns, unshare};
use parking_lot::Mutex;

use super::cgroups::Cgroups;
use crate::policy::Limits;

static CURRENT: Mutex<Weak<Series>> = Mutex::new(Weak::new());

/// While one lasts, every sandbox of this process takes part in it. No two ever have the same spare at once.
#[derive(Default)]
pub struct Series {
    networks: Mutex<Vec<File>>,
    cgroups: Mutex<Vec<Cgroups>>,
}

impl Series {
    /// Also sweeps up after crashed runs, which its sandboxes then leave out.
    pub fn begin() -> Arc<Self> {
        let mut current = CURRENT.lock();
        current.upgrade().unwrap_or_else(|| {
            super::sweep();
            let series = Arc::default();
            *current = Arc::downgrade(&series);
            series
        })
    }

    /// For a process that is about to exit without dropping this.
    pub fn remove_spares(&self) {
        self.cgroups.lock().clear();
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        CURRENT.lock().upgrade()
    }

    /// Moves the calling thread, for good, into an empty network that no sandbox is using. Only root can.
    ///
    /// Nothing of an earlier sandbox is left in it: sockets go with their holders, and a change to the
    /// network itself takes a capability that neither guest nor supervisor has.
    pub(super) fn enter_network(&self) -> Option<File> {
        let spare = self.networks.lock().pop();
        match spare {
            Some(network) => setns(&network, CloneFlags::CLONE_NEWNET).ok().map(|()| network),
            None => {
                unshare(CloneFlags::CLONE_NEWNET).ok()?;
                File::open("/proc/thread-self/ns/net").ok()
            }
        }
    }

    pub(super) fn keep_network(&self, network: File) {
        self.networks.lock().push(network);
    }

    pub(super) fn take_cgroups(&self, limits: &Limits) -> Option<Cgroups> {
        let spare = self.cgroups.lock().pop();
        spare.filter(|cgroups| cgroups.are_fit_for(limits))
    }

    pub(super) fn keep_cgroups(&self, cgroups: Cgroups) {
        self.cgroups.lock().push(cgroups);
    }
}
