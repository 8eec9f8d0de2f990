//! Races in seccomp user notification, and the releases of Linux that have fixed them.
//!
//! They cannot be probed for, so this goes by the release. An unknown backport only costs time.

/// The first release with the fix in each stable series that is known to have it. The mainline comes last.
pub struct Fix(&'static [[u32; 3]]);

/// Without it, a signal can make a caller discard an answer that has been sent (commit cce436aafc2a).
pub const SENT_ANSWER_IS_KEPT: Fix = Fix(&[[6, 1, 156], [6, 12, 53], [6, 18, 0]]);

/// Without it, a call returns 0 if the supervisor is stopped or frozen while it answers with
/// `SECCOMP_ADDFD_FLAG_SEND` (commit 832b9b176be0).
pub const INTERRUPTED_ADDFD_IS_UNDONE: Fix = Fix(&[[6, 1, 193], [6, 12, 117], [7, 4, 0]]);

impl Fix {
    pub fn is_present(&self) -> bool {
        nix::sys::utsname::uname().is_ok_and(|names| self.is_in(&names.release().to_string_lossy()))
    }

    fn is_in(&self, release: &str) -> bool {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse());
        let release: [u32; 3] = std::array::from_fn(|_| numbers.next().and_then(Result::ok).unwrap_or(0));
        let applies = |first: &[u32; 3]| first[..2] == release[..2] || Some(first) == self.0.last();
        self.0.iter().any(|first| applies(first) && release >= *first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_that_is_known_to_have_a_fix_is_trusted() {
        for release in ["6.1.156", "6.12.60+deb13-amd64", "6.18.0-rc1", "7.0"] {
            assert!(SENT_ANSWER_IS_KEPT.is_in(release), "{release}");
        }
        for release in ["6.1.155", "6.1.0-200-amd64", "6.8.0-90-generic", "6.13.200", ""] {
            assert!(!SENT_ANSWER_IS_KEPT.is_in(release), "{release}");
        }
    }
}
