//! One sandbox's place on the host: its supervisor process, uid, cgroups and store folder.

mod cgroups;
mod claim;
mod identity;
mod keeper;
mod store;

use std::os::unix::net::UnixStream;

use nix::errno::Errno;

use self::cgroups::Cgroups;
use self::identity::Identity;
pub use self::keeper::Supervisor;
use self::store::Store;
use crate::error::Context;
use crate::host::landlock::Landlock;
use crate::policy::{Limits, Policy, Walls};
use crate::wire::{Ground, Passed, SitePlan};
use crate::{Error, Result};

/// Used in this order: [`prepare`](Self::prepare), [`spawn_supervisor`](Self::spawn_supervisor), any work that
/// can overlap the supervisor's start, [`plan`](Self::plan).
///
/// Dropping it kills the supervisor, waits for it and removes everything.
pub struct Site {
    walls: Walls,
    limits: Limits,
    identity: Identity,
    landlock: bool,
    namespaces: bool,
    supervisor: Option<Supervisor>,
    cgroups: Cgroups,
    store: Option<Store>,
}

impl Site {
    pub fn prepare(policy: &Policy) -> Result<Self> {
        let landlock = match policy.walls {
            Walls::None => false,
            Walls::Auto => Landlock::probe().is_ok(),
            Walls::Required => Landlock::probe().map(|_| true).map_err(|why| required(no_landlock(why)))?,
        };
        Ok(Self {
            walls: policy.walls,
            limits: policy.limits.clone(),
            identity: Identity::choose()?,
            landlock,
            namespaces: false,
            supervisor: None,
            cgroups: Cgroups::default(),
            store: None,
        })
    }

    /// The uid and gid of supervisor and guest, where they differ from the caller's.
    pub fn uid(&self) -> Option<u32> {
        self.identity.sandbox_uid
    }

    /// Returns at once. If the start fails, [`plan`](Self::plan) says why.
    pub fn spawn_supervisor(&mut self) -> Result<(Supervisor, UnixStream)> {
        let (near, far) = UnixStream::pair().context("cannot make a channel to the supervisor")?;
        let supervisor = Supervisor::spawn(far, self.walls, self.identity.namespaces())?;
        self.supervisor = Some(supervisor.clone());
        Ok((supervisor, near))
    }

    /// Makes the cgroups, waits to learn whether the supervisor got its namespaces, and makes a store if not.
    pub fn plan(&mut self) -> Result<SitePlan> {
        let cgroups = self.cgroups.create(&self.limits);
        let supervisor = self.supervisor.as_ref().ok_or_else(|| Error::new("no supervisor was started"))?;
        self.namespaces = supervisor.started()?.is_ok();
        let ground = if self.namespaces {
            Ground::Namespaces { user: self.identity.to_map() }
        } else {
            let (store, folder) = Store::create(self.limits.disk, self.uid())?;
            self.store = Some(store);
            Ground::Host { store: Passed(folder) }
        };
        Ok(SitePlan { uid: self.uid(), ground, landlock: self.landlock, cgroups })
    }

    /// The invoking user as the supervisor sees them, for `Setup::owner`. Known after [`plan`](Self::plan).
    pub fn owner(&self) -> (u32, u32) {
        self.identity.owner(self.namespaces)
    }

    /// The outer walls that stand, for the result. Known after [`plan`](Self::plan).
    pub fn walls(&self) -> Vec<&'static str> {
        [("namespaces", self.namespaces), ("landlock", self.landlock)]
            .into_iter()
            .filter_map(|(name, stands)| stands.then_some(name))
            .collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(supervisor) = &self.supervisor {
            supervisor.kill();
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

fn required(lack: Error) -> Error {
    Error::new(format_args!("--walls required, but {lack}, or use --walls auto"))
}

fn no_landlock(why: Errno) -> Error {
    match why {
        Errno::EOPNOTSUPP => {
            Error::new("Landlock is switched off").mend("add landlock to the lsm= boot option")
        }
        _ => Error::new(format_args!("Landlock is not available ({})", why.desc())).mend(
            "use a kernel with CONFIG_SECURITY_LANDLOCK and let any container make the landlock_* calls",
        ),
    }
}

fn no_namespaces(why: Errno) -> Error {
    let mend = match why {
        Errno::ENOSPC => "raise the sysctls user.max_*_namespaces",
        Errno::EACCES => "give fumehood an AppArmor profile that allows userns",
        Errno::EINVAL => "use a kernel with every kind of namespace, outside any chroot",
        _ => "run outside the container or let it unshare and mount, and allow unprivileged user namespaces",
    };
    Error::new(format_args!("this host refuses namespaces ({})", why.desc())).mend(mend)
}
