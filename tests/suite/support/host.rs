//! The kinds of host that the tests imitate, through `tests/guests/imitate.c`.

use std::process::Command;
use std::sync::Once;

use super::{compile, not_tested};

/// The user and group that root becomes in order to be an ordinary user.
const NOBODY: u32 = 65534;

/// What a command is allowed to do on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    /// Whatever the tests themselves may do.
    AsIs,
    /// An ordinary user.
    User,
    /// An unprivileged container: no namespaces, `mount`, `pidfd_getfd`, `kcmp` or `clone3`.
    Container {
        /// Root with a container's default capabilities, instead of an ordinary user.
        root: bool,
        /// Whether the kernel offers Landlock.
        landlock: bool,
    },
}

impl Host {
    /// The host that offers least.
    pub const BAREST: Host = Host::Container { root: false, landlock: false };

    /// Every distinct host that the user who runs the tests can imitate.
    pub fn all() -> Vec<Host> {
        let mut hosts = vec![Host::BAREST, Host::Container { root: false, landlock: true }, Host::User];
        if is_root() {
            hosts.extend([false, true].map(|landlock| Host::Container { root: true, landlock }));
            hosts.push(Host::AsIs);
        } else {
            static SAID: Once = Once::new();
            SAID.call_once(|| not_tested("starting as root; run the tests as root to cover that too"));
        }
        hosts
    }

    /// The user and group that a command changes to, if it changes.
    pub(super) fn new_identity(self) -> Option<u32> {
        (is_root() && matches!(self, Host::User | Host::Container { root: false, .. })).then_some(NOBODY)
    }

    /// A command that runs `program` on this host, with no time limit.
    pub fn command(self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        if self == Host::AsIs {
            return Command::new(program);
        }
        let mut command = Command::new(compile("imitate", &[]));
        if let Some(id) = self.new_identity() {
            command.arg(format!("--user={id}"));
        }
        if let Host::Container { landlock, .. } = self {
            command.arg("--container").args((!landlock).then_some("--no-landlock"));
        }
        command.arg("--").arg(program);
        command
    }
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
