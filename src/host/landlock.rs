//! Landlock rule sets that deny all that the running kernel can deny, but for the paths given.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u64 {
        const EXECUTE = 1 << 0;
        const WRITE_FILE = 1 << 1;
        const READ_FILE = 1 << 2;
        const READ_DIR = 1 << 3;
        const REMOVE_DIR = 1 << 4;
        const REMOVE_FILE = 1 << 5;
        const MAKE_CHAR = 1 << 6;
        const MAKE_DIR = 1 << 7;
        const MAKE_REG = 1 << 8;
        const MAKE_SOCK = 1 << 9;
        const MAKE_FIFO = 1 << 10;
        const MAKE_BLOCK = 1 << 11;
        const MAKE_SYM = 1 << 12;
        const REFER = 1 << 13;
        const TRUNCATE = 1 << 14;
        const IOCTL_DEV = 1 << 15;
    }
}

/// The oldest version that is of use: before it, no file can be moved to another folder.
const OLDEST: u32 = 2;
const CREATE_RULESET_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;
const TCP_BIND_AND_CONNECT: u64 = 0b11;
const ABSTRACT_SOCKETS_AND_SIGNALS: u64 = 0b11;

#[repr(C)]
struct RulesetAttr {
    files: u64,
    network: u64,
    scopes: u64,
}

#[repr(C, packed)]
struct PathBeneath {
    allowed: u64,
    parent: RawFd,
}

/// The version of Landlock that the kernel offers.
#[derive(Clone, Copy, Debug)]
pub struct Landlock(u32);

impl Landlock {
    pub fn probe() -> nix::Result<Self> {
        // SAFETY: with this flag the call reads no memory.
        let version = unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, CREATE_RULESET_VERSION)
        };
        match Errno::result(version)? as u32 {
            ..OLDEST => Err(Errno::ENOSYS),
            version => Ok(Self(version)),
        }
    }

    pub fn version(self) -> u32 {
        self.0
    }

    /// Whether signals to processes outside a rule set are denied too.
    pub fn scopes_signals(self) -> bool {
        self.0 >= 6
    }

    /// A rule set that allows nothing yet.
    pub fn deny_all(self) -> nix::Result<Ruleset> {
        let mut handled = Rights::all();
        handled.set(Rights::TRUNCATE, self.0 >= 3);
        handled.set(Rights::IOCTL_DEV, self.0 >= 5);
        let attr = RulesetAttr {
            files: handled.bits(),
            network: if self.0 >= 4 { TCP_BIND_AND_CONNECT } else { 0 },
            scopes: if self.scopes_signals() { ABSTRACT_SOCKETS_AND_SIGNALS } else { 0 },
        };
        // SAFETY: the size is that of `attr`. Older kernels accept the fields that they lack, being zero.
        let fd = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, &attr, size_of_val(&attr), 0) };
        // SAFETY: the kernel has just made this descriptor for us.
        Errno::result(fd).map(|fd| Ruleset { fd: unsafe { OwnedFd::from_raw_fd(fd as RawFd) }, handled })
    }
}

pub struct Ruleset {
    fd: OwnedFd,
    handled: Rights,
}

impl Ruleset {
    /// Allows `rights` on a file, or on everything in a folder.
    pub fn allow(&self, parent: impl AsFd, rights: Rights) -> nix::Result<()> {
        let on_files = Rights::READ_FILE | Rights::WRITE_FILE | Rights::TRUNCATE | Rights::IOCTL_DEV;
        match self.add(&parent, rights) {
            // A file refuses the rights that only a folder can have.
            Err(Errno::EINVAL) => self.add(&parent, rights & on_files),
            done => done,
        }
    }

    fn add(&self, parent: impl AsFd, rights: Rights) -> nix::Result<()> {
        let rule =
            PathBeneath { allowed: (rights & self.handled).bits(), parent: parent.as_fd().as_raw_fd() };
        // SAFETY: the rule has the layout that its type number asks for.
        let done = unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, self.fd.as_raw_fd(), RULE_PATH_BENEATH, &rule, 0)
        };
        Errno::result(done).map(drop)
    }

    /// Binds the calling thread and all that it starts. Needs `no_new_privs`.
    pub fn enforce(self) -> nix::Result<()> {
        // SAFETY: takes only numbers.
        Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.fd.as_raw_fd(), 0) })
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;

    use super::*;

    #[test]
    fn a_rule_set_allows_only_what_it_names() {
        let Ok(landlock) = Landlock::probe() else {
            return writeln!(std::io::stderr(), "NOT TESTED on this machine: Landlock").unwrap();
        };
        let folder = tempfile::tempdir().unwrap();
        let [named, canary] = ["named", "canary"].map(|name| folder.path().join(name));
        [&named, &canary].iter().for_each(|path| fs::write(path, "").unwrap());
        let confined = std::thread::spawn(move || {
            nix::sys::prctl::set_no_new_privs().unwrap();
            let rules = landlock.deny_all().unwrap();
            rules.allow(File::open(&named).unwrap(), Rights::READ_FILE | Rights::READ_DIR).unwrap();
            rules.enforce().unwrap();
            [fs::read(&named).is_ok(), fs::write(&named, "").is_ok(), fs::read(&canary).is_ok()]
        });
        assert_eq!(confined.join().unwrap(), [true, false, false]);
    }
}
