//! What the front has made ready on the host for one sandbox.

use serde::{Deserialize, Serialize};

use super::Passed;

/// The front has probed all of this, so the supervisor carries it out whole or fails.
#[derive(Debug, Serialize, Deserialize)]
pub struct HostSetup {
    /// The uid and gid to change to, when started by root.
    pub uid: Option<u32>,
    pub isolation: Isolation,
    pub landlock: bool,
    pub cgroups: CgroupFiles,
    /// Sandboxes like this one keep every processor busy.
    pub is_crowded: bool,
    /// No quota on processor time holds it to less.
    pub may_use_two_processors: bool,
}

/// Which namespaces the supervisor was started in.
#[derive(Debug, Serialize, Deserialize)]
pub enum Isolation {
    /// In the front's namespaces, with an empty private directory for its store.
    Host { store: Passed },
    /// First in fresh namespaces. If a user namespace is among them, `user` holds the ids outside it, which are
    /// yet to be mapped to `Setup::owner`.
    Namespaces { user: Option<(u32, u32)> },
}

/// The open control files of the guest's cgroups.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CgroupFiles {
    /// Each cgroup's `cgroup.procs` or `tasks`. A process joins by writing `0` to each.
    pub procs: Vec<Passed>,
    pub memory: Option<MemoryFiles>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemoryFiles {
    pub stat: Passed,
    /// Has an `oom_kill` line.
    pub events: Passed,
    /// The files that hold the limit, in the order in which it can be raised.
    pub limits: Vec<Passed>,
}
