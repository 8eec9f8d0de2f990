//! What this host gives a sandbox, found by starting a supervisor.

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use serde::Serialize;

use super::HostResources;
use crate::Result;
use crate::front::relay::max_clients;
use crate::host::landlock::Landlock;
use crate::host::requirements::{Lack, REQUIREMENTS, no_inherited_listener};
use crate::policy::Policy;
use crate::protocol::HostSetup;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub mend: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Sandboxes run without it.
    Absent,
    /// No sandbox can run.
    Failed,
}

impl Finding {
    pub fn new(name: &'static str, status: Status, detail: impl ToString) -> Self {
        Self { name, status, detail: detail.to_string(), mend: None }
    }

    fn of(name: &'static str, found: Result<impl ToString, Lack>, if_lacking: Status) -> Self {
        match found {
            Ok(detail) => Self::new(name, Status::Ok, detail),
            Err(lack) => Self { mend: Some(lack.mend), ..Self::new(name, if_lacking, lack.cause) },
        }
    }

    fn optional(name: &'static str, found: Result<impl ToString, Lack>) -> Self {
        Self::of(name, found, Status::Absent)
    }
}

pub fn survey() -> Vec<Finding> {
    let mut findings = vec![Finding::optional("kernel", kernel())];
    let check = |name, met: Result<(), Lack>| Finding::of(name, met.map(|()| "available"), Status::Failed);
    findings.extend(REQUIREMENTS.iter().map(|requirement| check(requirement.name, requirement.check())));
    findings.push(check("seccomp_listener", no_inherited_listener()));
    let pattern = std::fs::read("/proc/sys/kernel/core_pattern").unwrap_or_default();
    let hard_limit = getrlimit(Resource::RLIMIT_CORE).map_or(0, |(_, hard)| hard);
    findings.push(Finding::optional("crash_privacy", crash_privacy(&pattern, hard_limit)));
    findings.push(Finding::optional("landlock", Landlock::probe().map(landlock).map_err(no_landlock)));
    match survey_site() {
        Ok(more) => findings.extend(more),
        Err(error) => findings.push(Finding::new("supervisor", Status::Failed, error)),
    }
    findings
}

fn survey_site() -> Result<[Finding; 5]> {
    let policy = Policy::default();
    let (mut resources, _channel) = HostResources::start(&policy)?;
    let plan = resources.plan(&policy.limits)?;
    let namespaces = resources.supervisor.started()?.map_err(no_namespaces);
    let user = if resources.identity.is_root() { "" } else { ", in a user namespace" };
    Ok([
        Finding::optional(
            "namespaces",
            namespaces.map(|()| format!("pid, mount, network, IPC and UTS{user}")),
        ),
        Finding::optional("user", identity(&resources)),
        Finding::optional("cgroup", cgroup(&plan)),
        store(&resources),
        Finding::new("descriptors", Status::Ok, descriptors()),
    ])
}

fn kernel() -> Result<String, Lack> {
    match procfs::KernelVersion::current() {
        Ok(found) if (found.major, found.minor) >= (6, 1) => {
            Ok(format!("Linux {}.{}", found.major, found.minor))
        }
        _ => Err(Lack { cause: "not a kernel that fumehood is tested on", mend: "use Linux 6.1 or later" }),
    }
}

/// A piped handler is kept out only by a core limit of exactly 1, and one behind a socket by no limit at all.
fn crash_privacy(core_pattern: &[u8], hard_limit: u64) -> Result<&'static str, Lack> {
    let mend = match core_pattern.first() {
        Some(b'@') => "set the sysctl kernel.core_pattern to a file or a pipe, not a socket",
        Some(b'|') if hard_limit == 0 => {
            "start fumehood with a hard core limit above 0 (ulimit -Hc, LimitCORE=)"
        }
        _ => return Ok("a guest's crash leaves no core dump and starts no handler"),
    };
    let cause =
        "the host's crash handler gets a guest's registers, and can read its arguments and environment";
    Err(Lack { cause, mend })
}

fn landlock(found: Landlock) -> String {
    let signals = if found.scopes_signals() { "paths and signals" } else { "paths; signals need Linux 6.12" };
    format!("version {}: {signals}", found.version())
}

fn identity(resources: &HostResources) -> Result<&'static str, Lack> {
    match (resources.identity.is_root(), resources.uid()) {
        (false, _) => Ok("sandboxes run as you"),
        (true, Some(_)) => Ok("each sandbox runs under an unused uid"),
        (true, None) => Err(Lack {
            cause: "root cannot change user here, so guests run as uid 0 with no capabilities",
            mend: "run as an ordinary user, or grant 65,536 ids and CAP_SETUID, SETGID, CHOWN, KILL and DAC_OVERRIDE",
        }),
    }
}

fn cgroup(plan: &HostSetup) -> Result<&'static str, Lack> {
    plan.cgroups.memory.as_ref().map(|_| "the kernel caps memory; once a guest writes files, at --memory plus --disk").ok_or(Lack {
        cause: "no memory cgroup can be made, so memory is sampled and a guest can overshoot",
        mend: "start fumehood alone in a delegated cgroup: systemd-run --user --scope -p Delegate=yes fumehood ...",
    })
}

fn store(resources: &HostResources) -> Finding {
    let Some(store) = &resources.store else {
        return Finding::new(
            "tmpfs",
            Status::Ok,
            "each sandbox's files are in a tmpfs of the size of --disk",
        );
    };
    let detail =
        format!("files go under {}, so disk is sampled and a guest can overshoot", store.place().display());
    Finding {
        mend: Some("a private tmpfs comes with namespaces"),
        ..Finding::new("tmpfs", Status::Absent, detail)
    }
}

fn descriptors() -> String {
    let describe = |(soft, hard)| {
        let clients = max_clients();
        format!(
            "a guest process can hold {soft} and raise that to {hard}; published ports serve {clients} clients at once"
        )
    };
    getrlimit(Resource::RLIMIT_NOFILE).map_or_else(|error| error.desc().into(), describe)
}

pub(super) fn no_landlock(why: Errno) -> Lack {
    match why {
        Errno::EOPNOTSUPP => {
            Lack { cause: "Landlock is switched off", mend: "add landlock to the boot option lsm=" }
        }
        _ => Lack {
            cause: "this host has no Landlock",
            mend: "use a kernel with CONFIG_SECURITY_LANDLOCK, and let any container's seccomp profile allow it",
        },
    }
}

pub(super) fn no_namespaces(why: Errno) -> Lack {
    let (cause, mend) = match why {
        Errno::ENOSPC => ("this host allows no more namespaces", "raise the sysctls user.max_*_namespaces"),
        Errno::EACCES => (
            "a security module forbids using namespaces",
            "give fumehood an AppArmor profile that allows userns",
        ),
        Errno::EINVAL => {
            ("namespaces do not work here", "use a kernel with every kind of them, outside any chroot")
        }
        _ => (
            "this host refuses namespaces",
            "allow unprivileged user namespaces, and let any container unshare and mount a new /proc",
        ),
    };
    Lack { cause, mend }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_handler_that_cannot_be_kept_out_is_named() {
        let is_private = |pattern: &str| [0, 1].map(|limit| crash_privacy(pattern.as_bytes(), limit).is_ok());
        assert_eq!(is_private("core"), [true, true]);
        assert_eq!(is_private("|/bin/handler %p"), [false, true]);
        assert_eq!(is_private("@/run/handler"), [false, false]);
        assert_eq!(is_private("@@/run/handler"), [false, false]);
    }
}
