//! What the sandboxes of a batch hand on to one another, because the kernel is slow to make it and to destroy it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cgroups::{Cgroups, Vacated};
use crate::Result;
use crate::front::default_view::{self, Entry};
use crate::host::nursery::Nursery;
use crate::host::processors;
use crate::policy::Limits;

const VIEW_LIFETIME: Duration = Duration::from_secs(1);

static CURRENT: Mutex<Weak<Series>> = Mutex::new(Weak::new());

/// While one exists, every sandbox of this process uses it. No two use the same nursery or cgroups at once.
#[derive(Default)]
pub struct Series {
    pub(super) is_crowded: bool,
    nurseries: Mutex<Vec<Nursery>>,
    cgroups: Mutex<Vec<Cgroups>>,
    default_view: Mutex<Option<(Instant, Arc<[Entry]>)>>,
    /// The nurseries are in the cgroup that the front has moved into, so this is dropped last.
    vacated: Mutex<Option<Vacated>>,
}

impl Series {
    /// For `jobs` sandboxes at a time. Also cleans up after crashed runs, so the sandboxes need not.
    pub fn begin(jobs: usize) -> Arc<Self> {
        let mut current = CURRENT.lock();
        current.upgrade().unwrap_or_else(|| {
            super::sweep();
            let series = Arc::new(Self {
                is_crowded: jobs >= processors::count(),
                vacated: Vacated::if_alone().into(),
                ..Self::default()
            });
            *current = Arc::downgrade(&series);
            series
        })
    }

    /// For a process that is about to exit without dropping this.
    pub fn remove_spares(&self) {
        self.nurseries.lock().clear();
        self.cgroups.lock().clear();
        self.vacated.lock().take();
    }

    /// Reuses what was opened a moment ago, or else opens it now.
    pub(in crate::front) fn default_view(&self) -> Result<Arc<[Entry]>> {
        let mut known = self.default_view.lock();
        let fresh = known.take().filter(|(opened_at, _)| opened_at.elapsed() < VIEW_LIFETIME);
        let fresh =
            fresh.map_or_else(|| default_view::open().map(|entries| (Instant::now(), entries.into())), Ok)?;
        Ok(Arc::clone(&known.insert(fresh).1))
    }

    pub(in crate::front) fn current() -> Option<Arc<Self>> {
        CURRENT.lock().upgrade()
    }

    pub(super) fn take_nursery(&self) -> Option<Nursery> {
        self.nurseries.lock().pop()
    }

    pub(super) fn keep_nursery(&self, nursery: Nursery) {
        self.nurseries.lock().push(nursery);
    }

    pub(super) fn take_cgroups(&self, limits: &Limits) -> Option<Cgroups> {
        let spare = self.cgroups.lock().pop();
        spare.filter(|cgroups| cgroups.are_fit_for(limits))
    }

    pub(super) fn keep_cgroups(&self, cgroups: Cgroups) {
        self.cgroups.lock().push(cgroups);
    }
}
