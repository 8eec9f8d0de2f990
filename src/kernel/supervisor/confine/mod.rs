//! The supervisor's own confinement, and the real rights that a guest starts with.
//!
//! The order matters: mounting needs capabilities, Landlock forbids mounting, and a guest must not inherit the
//! supervisor's seccomp filter.

mod allowlist;
mod namespaces;
mod paths;
mod resources;
mod user;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{OFlag, open, openat};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SIGKILL;
use nix::sys::stat::{Mode, fchmod, mkdirat, umask};
use nix::unistd::{UnlinkatFlags, fchdir, unlinkat};

use crate::host::capabilities::Capabilities;
use crate::host::landlock::Landlock;
use crate::host::requirements::REQUIREMENTS;
use crate::host::{reexec, sigsys};
use crate::protocol::{Isolation, Setup};

const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

/// What a confined supervisor has to work with.
pub struct Confined {
    /// An empty, private directory, open for reading.
    pub store: OwnedFd,
    /// The `/proc` that shows the guest's pids. It is also at that path.
    pub proc: OwnedFd,
    /// Whether the kernel refuses to let the store outgrow the disk limit.
    pub store_is_sized: bool,
    landlock: Option<Landlock>,
    cgroup_procs: Vec<OwnedFd>,
    /// The caller's limits on descriptors. Programs that use `select` rely on a low one.
    open_files: (u64, u64),
}

/// Confines the calling process, which must have one thread. Leaves its umask at 0.
pub fn enter(setup: &Setup) -> io::Result<Confined> {
    let (host, limits) = (&setup.host, &setup.config.limits);
    if let Some(lack) = REQUIREMENTS.iter().find_map(|requirement| requirement.check().err()) {
        return Err(io::Error::other(format!("{}; {}", lack.cause, lack.mend)));
    }
    umask(Mode::empty());
    let open_files = resources::set_limits(limits).during("set resource limits")?;
    let store = match &host.isolation {
        Isolation::Host { store } => store.0.try_clone()?,
        Isolation::Namespaces { user } => namespaces::set_up(setup, *user)
            .during("set up the namespaces (--walls none does without them)")?,
    };
    let proc = open(c"/proc", DIRECTORY, Mode::empty()).during("open /proc")?;

    user::assume(host.uid, &setup.view).during("give up root")?;
    // A change of user resets the first two. Had the front died meanwhile, the channel would be closed.
    prctl::set_pdeathsig(SIGKILL)?;
    prctl::set_dumpable(true)?;
    prctl::set_child_subreaper(true)?;
    prctl::set_no_new_privs()?;
    enter_removed_directory(store.as_fd()).during("make an empty working directory")?;

    let landlock = host.landlock.then(Landlock::probe).transpose()?;
    if let Some(landlock) = landlock {
        paths::restrict(landlock, &setup.view, store.as_fd(), proc.as_fd())
            .during("apply Landlock (--walls none does without it)")?;
    }
    let cgroup_procs = host.cgroups.procs.iter().map(|file| file.0.try_clone()).collect::<io::Result<_>>()?;
    let store_is_sized = matches!(host.isolation, Isolation::Namespaces { .. });
    Ok(Confined { store, proc, store_is_sized, landlock, cgroup_procs, open_files })
}

impl Confined {
    /// Leaves the calling process with a guest's rights. It must be a single-threaded fork of the supervisor
    /// that has not yet closed this value's descriptors. Afterwards it can open no path.
    pub fn restrict_guest(&self) -> io::Result<()> {
        for procs in &self.cgroup_procs {
            nix::unistd::write(procs, b"0").during("join the sandbox's cgroup")?;
        }
        setrlimit(Resource::RLIMIT_NOFILE, self.open_files.0, self.open_files.1)?;
        reexec::reset_signals()?;
        // With `no_new_privs`, no exec can bring a capability back, even for uid 0.
        Capabilities::empty().keep_only()?;
        if let Some(landlock) = self.landlock {
            landlock.allow_only([]).during("apply Landlock to the guest")?;
        }
        Ok(())
    }
}

/// Hides the supervisor's memory and descriptors, and limits all its threads to the calls that it needs.
/// After this it can start threads, but no process.
pub fn seal() -> io::Result<()> {
    prctl::set_dumpable(false)?;
    sigsys::report_and_exit_on_trap()?;
    allowlist::enforce().map_err(io::Error::other).during("apply the supervisor's seccomp filter")
}

/// Moves into a directory that is removed, and so stays empty, and that cannot be searched, even for `..`.
fn enter_removed_directory(store: BorrowedFd<'_>) -> nix::Result<()> {
    mkdirat(store, c"nowhere", Mode::S_IRWXU)?;
    let directory = openat(store, c"nowhere", DIRECTORY, Mode::empty())?;
    fchdir(&directory)?;
    fchmod(&directory, Mode::empty())?;
    unlinkat(store, c"nowhere", UnlinkatFlags::RemoveDir)
}

trait During<T> {
    /// Names the step that failed.
    fn during(self, step: &str) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: &str) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("cannot {step}: {}", error.into())))
    }
}
