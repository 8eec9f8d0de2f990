//! An errno that remembers why it was raised.

use std::sync::Arc;

pub use nix::errno::Errno;

pub type SysResult<T> = Result<T, Fail>;

/// Why a guest's call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fail {
    pub errno: Errno,
    pub cause: Cause,
}

/// Tells the sandbox's own refusals from the errors that Linux would have given too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Linux would have said the same, or the call was a harmless probe.
    Ordinary,
    /// The name is not part of the view, whether or not the host has it.
    OutsideView,
    /// The sandbox refused under the rule named, such as `read-only mount /usr`.
    Denied(Arc<str>),
    /// Linux has the call, command or option, and the sandbox does not. This is no denial.
    Unimplemented,
    /// Injected by the fault rule named.
    Fault(Arc<str>),
    /// A name changed between its lookup and its use, before anything was done. The handler runs again.
    Retry,
    /// Part of a long job is done. The thread makes its call again, after any signal that is pending.
    Restart,
}

impl Fail {
    pub fn denied(errno: Errno, rule: impl Into<Arc<str>>) -> Self {
        Self { errno, cause: Cause::Denied(rule.into()) }
    }

    /// The audit log names what is missing by the call's registers.
    pub const fn unimplemented(errno: Errno) -> Self {
        Self { errno, cause: Cause::Unimplemented }
    }

    /// For a refusal that Linux shares unless `linux_has_it`.
    pub fn unimplemented_if(linux_has_it: bool, errno: Errno) -> Self {
        if linux_has_it { Self::unimplemented(errno) } else { errno.into() }
    }

    pub fn outside_view() -> Self {
        Self { errno: Errno::ENOENT, cause: Cause::OutsideView }
    }

    /// The errno is for a call that loses every race.
    pub const fn retry() -> Self {
        Self { errno: Errno::ENOENT, cause: Cause::Retry }
    }

    pub const fn restart() -> Self {
        Self { errno: Errno::EAGAIN, cause: Cause::Restart }
    }
}

/// Repeats `attempt` until it does not ask for a retry, or has lost too many races.
pub fn with_retries<T>(attempt: impl FnMut() -> SysResult<T>) -> SysResult<T> {
    const MAX_ATTEMPTS: usize = 32;
    let mut results = std::iter::repeat_with(attempt).take(MAX_ATTEMPTS);
    results
        .find(|result| !matches!(result, Err(fail) if fail.cause == Cause::Retry))
        .unwrap_or(Err(Errno::ENOENT.into()))
}

impl From<Errno> for Fail {
    fn from(errno: Errno) -> Self {
        Self { errno, cause: Cause::Ordinary }
    }
}

impl From<std::io::Error> for Fail {
    fn from(error: std::io::Error) -> Self {
        error.raw_os_error().map_or(Errno::EIO, Errno::from_raw).into()
    }
}
