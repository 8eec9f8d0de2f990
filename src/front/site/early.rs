//! A supervisor that is started before its policy is known, so that its exec overlaps the reading of the options.
//!
//! It waits for its set-up like any other, and until then has nothing that depends on a policy but its walls.

use parking_lot::Mutex;

use super::cgroups::Cgroups;
use super::{HostResources, Started};
use crate::policy::Walls;

static WAITING: Mutex<Option<Started>> = Mutex::new(None);

/// Holds a supervisor for the next sandbox of this process. Dropping it ends one that no sandbox took.
pub struct EarlyStart(());

impl EarlyStart {
    /// With the default walls. A failure is left to the sandbox's own attempt, which reports it.
    pub fn begin() -> Self {
        *WAITING.lock() = HostResources::launch(Walls::Auto, Cgroups::prepare()).ok();
        Self(())
    }
}

impl Drop for EarlyStart {
    fn drop(&mut self) {
        drop(take(Walls::Auto));
    }
}

/// The waiting supervisor, if there is one. One with other walls is ended.
pub(super) fn take(walls: Walls) -> Option<Started> {
    WAITING.lock().take().filter(|(resources, ..)| resources.walls == walls)
}
