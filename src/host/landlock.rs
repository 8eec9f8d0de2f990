//! Landlock rule sets that deny all that the running kernel can deny, but for the paths given.

use std::io;
use std::os::fd::BorrowedFd;

use landlock::{
    ABI, Access, AccessNet, CompatLevel, Compatible, LandlockStatus, PathBeneath, RestrictSelf, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
};
pub use landlock::{AccessFs, BitFlags};
use nix::errno::Errno;

/// The oldest version that is of use: before it, no file can be moved to another directory.
const OLDEST: ABI = ABI::V2;
/// The newest version whose rights are denied.
const NEWEST: ABI = ABI::V6;

/// The version of Landlock that the kernel offers.
#[derive(Clone, Copy, Debug)]
pub struct Landlock(ABI);

pub fn all_rights() -> BitFlags<AccessFs> {
    AccessFs::from_all(NEWEST)
}

impl Landlock {
    pub fn probe() -> nix::Result<Self> {
        // With no flag set, this changes nothing.
        match RestrictSelf::default().no_new_privs(false).apply().map(|status| status.landlock) {
            Ok(LandlockStatus::Available { effective_abi, .. }) if effective_abi >= OLDEST => {
                Ok(Self(effective_abi))
            }
            Ok(LandlockStatus::NotEnabled) => Err(Errno::EOPNOTSUPP),
            _ => Err(Errno::ENOSYS),
        }
    }

    pub fn version(self) -> u32 {
        self.0 as u32
    }

    /// Whether signals to processes outside a rule set are denied too.
    pub fn scopes_signals(self) -> bool {
        self.0 >= ABI::V6
    }

    /// Binds the calling thread and all that it starts. Each rule is for a file, or for everything in a directory.
    pub fn allow_only<'a>(
        self,
        rules: impl IntoIterator<Item = (BorrowedFd<'a>, BitFlags<AccessFs>)>,
    ) -> io::Result<()> {
        let rules =
            rules.into_iter().map(|(file, rights)| Ok::<_, RulesetError>(PathBeneath::new(file, rights)));
        let enforce = || {
            Ruleset::default()
                // At best effort alone, a kernel that refused Landlock would go unnoticed.
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(OLDEST))?
                .set_compatibility(CompatLevel::BestEffort)
                .handle_access(all_rights())?
                .handle_access(AccessNet::from_all(NEWEST))?
                .scope(Scope::from_all(NEWEST))?
                .create()?
                .add_rules(rules)?
                .restrict_self()
        };
        enforce().map(drop).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_rule_set_allows_only_what_it_names() {
        let Ok(landlock) = Landlock::probe() else {
            return writeln!(std::io::stderr(), "NOT TESTED on this machine: Landlock").unwrap();
        };
        let directory = tempfile::tempdir().unwrap();
        let [named, canary] = ["named", "canary"].map(|name| directory.path().join(name));
        [&named, &canary].iter().for_each(|path| fs::write(path, "").unwrap());
        let confined = std::thread::spawn(move || {
            nix::sys::prctl::set_no_new_privs().unwrap();
            let file = File::open(&named).unwrap();
            landlock.allow_only([(file.as_fd(), AccessFs::ReadFile | AccessFs::ReadDir)]).unwrap();
            [fs::read(&named).is_ok(), fs::write(&named, "").is_ok(), fs::read(&canary).is_ok()]
        });
        assert_eq!(confined.join().unwrap(), [true, false, false]);
    }
}
