//! The calling thread's capabilities.

use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::{getgroups, setgroups, setresgid, setresuid};

bitflags::bitflags! {
    /// The capabilities that fumehood cares about, which all lie in the lower word.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        const CHOWN = 1 << 0;
        const DAC_OVERRIDE = 1 << 1;
        const DAC_READ_SEARCH = 1 << 2;
        const FOWNER = 1 << 3;
        const KILL = 1 << 5;
        const SETGID = 1 << 6;
        const SETUID = 1 << 7;
        const SYS_CHROOT = 1 << 18;
        const SYS_ADMIN = 1 << 21;
    }
}

/// `_LINUX_CAPABILITY_VERSION_3`, and 0 for the calling thread.
const HEADER: [u32; 2] = [0x2008_0522, 0];

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Word {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

impl Capabilities {
    /// The effective set.
    pub fn held() -> nix::Result<Self> {
        let (mut header, mut words) = (HEADER, [Word::default(); 2]);
        // SAFETY: version 3 fills two words.
        Errno::result(unsafe { libc::syscall(libc::SYS_capget, &mut header, &mut words) })?;
        Ok(Self::from_bits_truncate(words[0].effective))
    }

    /// Drops every other capability for good, and empties the inheritable and ambient sets.
    pub fn keep_only(self) -> nix::Result<()> {
        self.install(Self::empty())
    }

    /// The same, after a change to `id` as user and group if there is one.
    pub fn keep_as(self, id: Option<u32>) -> nix::Result<()> {
        if let Some(id) = id {
            match setgroups(&[]) {
                // A user namespace may forbid the call, which is harmless when there is nothing to drop.
                Err(Errno::EPERM) if getgroups()?.is_empty() => {}
                done => done?,
            }
            setresgid(id.into(), id.into(), id.into())?;
            prctl::set_keepcaps(true)?;
            setresuid(id.into(), id.into(), id.into())?;
            prctl::set_keepcaps(false)?;
        }
        self.keep_only()
    }

    /// Drops every other capability, and makes these ambient.
    pub(super) fn keep_across_exec(self) -> nix::Result<()> {
        self.install(self)?;
        for capability in self {
            let number = u64::from(capability.bits().trailing_zeros());
            let raise = libc::PR_CAP_AMBIENT_RAISE as u64;
            // SAFETY: takes only numbers.
            Errno::result(unsafe { libc::prctl(libc::PR_CAP_AMBIENT, raise, number, 0u64, 0u64) })?;
        }
        Ok(())
    }

    fn install(self, inheritable: Self) -> nix::Result<()> {
        let lower = Word { effective: self.bits(), permitted: self.bits(), inheritable: inheritable.bits() };
        let mut header = HEADER;
        // SAFETY: version 3 reads two words.
        Errno::result(unsafe { libc::syscall(libc::SYS_capset, &mut header, &[lower, Word::default()]) })
            .map(drop)
    }
}
