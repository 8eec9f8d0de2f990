//! What one sandbox holds on the host: its supervisor process, uid, cgroups and store directory.

mod cgroups;
mod claim;
mod early;
mod identity;
mod keeper;
mod series;
mod store;
pub mod survey;

use std::os::unix::net::UnixStream;

use self::cgroups::Cgroups;
pub use self::claim::random;
pub use self::early::EarlyStart;
pub use self::identity::Identity;
pub use self::keeper::Supervisor;
pub use self::series::Series;
pub use self::store::Shared;
use self::store::Store;
use self::survey::no_landlock;
use crate::error::Context;
use crate::host::landlock::Landlock;
use crate::host::requirements::Lack;
use crate::policy::{Limits, Policy, Walls};
use crate::protocol::{HostSetup, Isolation, Passed};
use crate::{Error, Result};

const LEAST_MEMORY: u64 = 1 << 20;

/// Used in this order: [`start`](Self::start), any work that can overlap the supervisor's start,
/// [`plan`](Self::plan).
///
/// Dropping it kills the supervisor, waits for it and removes everything.
pub struct HostResources {
    walls: Walls,
    identity: Identity,
    landlock: bool,
    namespaces: bool,
    pub supervisor: Supervisor,
    cgroups: Cgroups,
    store: Option<Store>,
}

/// With the channel to the supervisor.
type Started = (HostResources, UnixStream);

impl HostResources {
    /// Does not wait for the supervisor. If its start fails, [`plan`](Self::plan) says why.
    pub fn start(policy: &Policy) -> Result<Started> {
        if policy.limits.memory < LEAST_MEMORY {
            return Err(Error::new(format_args!(
                "no program starts in {} bytes of memory",
                policy.limits.memory
            ))
            .mend("give --memory a size of at least 1M, such as 256M"));
        }
        if let Some(started) = early::take(policy.walls) {
            return Ok(started);
        }
        let spare_cgroups = Series::current().and_then(|series| series.take_cgroups(&policy.limits));
        Self::launch(policy.walls, spare_cgroups.unwrap_or_else(Cgroups::prepare))
    }

    fn launch(walls: Walls, cgroups: Cgroups) -> Result<Started> {
        let landlock = match walls {
            Walls::None => false,
            Walls::Auto => Landlock::probe().is_ok(),
            Walls::Required => Landlock::probe().map(|_| true).map_err(|why| required(&no_landlock(why)))?,
        };
        let identity = Identity::choose()?;
        let (near, far) = UnixStream::pair().context("cannot make a channel to the supervisor")?;
        let supervisor = Supervisor::spawn(far, walls, identity.namespaces())?;
        Ok((Self { walls, identity, landlock, namespaces: false, supervisor, cgroups, store: None }, near))
    }

    /// The uid and gid of supervisor and guest, where they differ from the caller's.
    pub fn uid(&self) -> Option<u32> {
        self.identity.sandbox_uid
    }

    /// Makes the cgroups, waits to learn whether the supervisor got its namespaces, and makes a store if not.
    pub fn plan(&mut self, limits: &Limits) -> Result<HostSetup> {
        let cgroups = self.cgroups.create(limits);
        let is_crowded = Series::current().is_some_and(|series| series.is_crowded);
        let may_use_two_processors =
            !is_crowded && std::thread::available_parallelism().is_ok_and(|count| count.get() > 1);
        self.namespaces = self.supervisor.started()?.is_ok();
        let isolation = if self.namespaces {
            Isolation::Namespaces { user: self.identity.to_map() }
        } else {
            let (store, directory) = Store::create(limits.disk, self.uid())?;
            self.store = Some(store);
            Isolation::Host { store: Passed(directory) }
        };
        Ok(HostSetup {
            uid: self.uid(),
            isolation,
            landlock: self.landlock,
            cgroups,
            is_crowded,
            may_use_two_processors,
        })
    }

    /// The invoking user as the supervisor sees them, for `Setup::owner`. Known after [`plan`](Self::plan).
    pub fn owner(&self) -> (u32, u32) {
        self.identity.owner(self.namespaces)
    }

    /// Known after [`plan`](Self::plan).
    pub fn has_namespaces(&self) -> bool {
        self.namespaces
    }

    /// The outer walls that are in force, for the result. Known after [`plan`](Self::plan).
    pub fn walls(&self) -> Vec<&'static str> {
        [("namespaces", self.namespaces), ("landlock", self.landlock)]
            .into_iter()
            .filter_map(|(name, stands)| stands.then_some(name))
            .collect()
    }
}

impl Drop for HostResources {
    fn drop(&mut self) {
        let supervisor = &self.supervisor;
        supervisor.kill();
        if let Some(series) = Series::current() {
            supervisor.wait();
            series.keep_cgroups(std::mem::take(&mut self.cgroups));
        } else {
            // After an orderly end the cgroups are empty already, and go while the supervisor exits.
            self.cgroups.remove_if_empty();
            supervisor.wait();
        }
    }
}

/// Removes what crashed runs left behind, and nothing of a live one.
fn sweep() {
    cgroups::sweep();
    store::sweep();
}

fn required(lack: &Lack) -> Error {
    Error::new(format_args!("--walls required, but {}", lack.cause)).mend(lack.mend)
}
