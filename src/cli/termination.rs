//! An orderly end for commands that run long.

use nix::sys::signal::{SigSet, Signal};

use crate::error::Context;
use crate::host::streams::is_ignored;
use crate::{Result, Sandbox};

/// Holds back SIGINT, SIGTERM and SIGHUP until somebody is ready for them.
pub struct Termination(SigSet);

impl Termination {
    /// Precondition: the process has no other thread yet.
    pub fn defer() -> Result<Self> {
        let signals = [Signal::SIGINT, Signal::SIGHUP].into_iter().filter(|signal| !is_ignored(*signal));
        let set: SigSet = signals.chain([Signal::SIGTERM]).collect();
        set.thread_block().context("cannot catch signals")?;
        Ok(Self(set))
    }

    /// At the first signal, runs `wind_up` and exits as that signal would have made the process.
    pub fn on_signal(self, wind_up: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let waiter = std::thread::Builder::new().spawn(move || {
            let Ok(signal) = self.0.wait() else { return };
            // A second Ctrl-C ends the process at once. SIGTERM comes twice by accident, as from a dying parent.
            let _ = SigSet::from(Signal::SIGINT).thread_unblock();
            if let Err(error) = wind_up() {
                super::say(error);
            }
            std::process::exit(128 + signal as i32);
        });
        waiter.map(drop).context("cannot start a thread")
    }
}

/// Ends a sandbox that other threads may still hold, and says what was left out of its saved files.
pub fn close(sandbox: &Sandbox) -> Result<()> {
    sandbox.end().map(|notices| notices.iter().for_each(super::say))
}
