//! What sandboxes that follow one another in a front need not each do anew.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, setns, unshare};
use parking_lot::Mutex;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

static CURRENT: Mutex<Weak<Series>> = Mutex::new(Weak::new());

/// Lasts while any sandbox does. Hold one to bridge the gaps between them.
#[derive(Default)]
pub struct Series {
    /// Network namespaces that no process is in. To make and destroy one is a fifth of a sandbox's cost.
    spare_networks: Mutex<Vec<File>>,
    swept_at: Mutex<Option<Instant>>,
}

impl Series {
    pub fn join() -> Arc<Self> {
        let mut current = CURRENT.lock();
        current.upgrade().unwrap_or_else(|| {
            let series = Arc::default();
            *current = Arc::downgrade(&series);
            series
        })
    }

    /// Moves the calling thread, for good, into an empty network that no sandbox is using. Only root can.
    ///
    /// Nothing of an earlier sandbox is left in it: sockets go with their holders, and a change to the
    /// network itself takes a capability that neither guest nor supervisor has.
    pub(super) fn enter_network(&self) -> Option<File> {
        let spare = self.spare_networks.lock().pop();
        match spare {
            Some(network) => setns(&network, CloneFlags::CLONE_NEWNET).ok().map(|()| network),
            None => {
                unshare(CloneFlags::CLONE_NEWNET).ok()?;
                File::open("/proc/thread-self/ns/net").ok()
            }
        }
    }

    /// Precondition: every process of its sandbox is dead.
    pub(super) fn give_back(&self, network: File) {
        self.spare_networks.lock().push(network);
    }

    /// Whether it is the caller's turn to look for what crashed runs left behind.
    pub(super) fn is_sweep_due(&self) -> bool {
        let mut swept_at = self.swept_at.lock();
        swept_at.take_if(|time| time.elapsed() >= SWEEP_INTERVAL);
        let is_due = swept_at.is_none();
        swept_at.get_or_insert_with(Instant::now);
        is_due
    }
}
