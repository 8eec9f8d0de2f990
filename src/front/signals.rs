//! The signals that this process gets while it stands for a command.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::Steer;
use crate::Result;
use crate::error::Context;
use crate::host::streams::is_ignored;
use crate::protocol::Recipients;

/// These reach the guest, which then has the stop timeout to end.
const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// These just reach the guest.
const PASSING: [Signal; 2] = [SIGUSR1, SIGUSR2];
/// A service gets these too, as servers are steered with them. So it does SIGWINCH, unless a terminal sent that.
const FOR_SERVICES: [Signal; 3] = [SIGALRM, SIGTTIN, SIGTTOU];
const TERMINAL: [Signal; 2] = [SIGWINCH, SIGCONT];
/// These end a save in progress. A terminal that hangs up is no reason to give up the work.
const CANCELLING: [Signal; 3] = [SIGINT, SIGTERM, SIGQUIT];
/// How long a save goes on after such a signal, which may have been meant for the command.
const SAVE_GRACE: Duration = Duration::from_secs(2);

pub struct Signals {
    pending: SignalFd,
    is_service: bool,
    /// The first one that came during the save.
    cancelling: Cell<Option<(Signal, Instant)>>,
}

impl Signals {
    /// Precondition: no other thread of the process takes signals.
    pub fn catch(is_service: bool) -> Result<Self> {
        let more = FOR_SERVICES.into_iter().filter(|_| is_service);
        let forwarded = ENDING.into_iter().chain(PASSING).chain([SIGTSTP]).chain(more);
        let set: SigSet = forwarded.filter(|signal| !is_ignored(*signal)).chain(TERMINAL).collect();
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let pending = set.thread_block().and_then(|()| SignalFd::with_flags(&set, flags));
        Ok(Self {
            pending: pending.context("cannot catch signals")?,
            is_service,
            cancelling: Cell::default(),
        })
    }

    /// Tells `steer` what each waiting signal means for the command.
    pub fn forward(&self, mut steer: impl FnMut(Steer)) {
        while let Some((signal, code)) = self.next() {
            match signal {
                SIGTSTP => suspend(&mut steer),
                SIGWINCH if self.is_service && code != libc::SI_KERNEL => {
                    steer(Steer::for_service(signal as i32))
                }
                SIGWINCH | SIGCONT => steer(Steer::RefreshTerminal),
                _ if self.is_service => steer(Steer::for_service(signal as i32)),
                _ if ENDING.contains(&signal) => {
                    steer(Steer::AskToStop(signal as i32, Some(Recipients::Group)))
                }
                _ => steer(Steer::Signal(signal as i32, Some(Recipients::Group))),
            }
        }
    }

    /// For a save. Fails once the grace after a signal has run out.
    pub fn check_cancelled(&self) -> io::Result<()> {
        while let Some((signal, _)) = self.next() {
            let new = CANCELLING.contains(&signal).then(|| (signal, Instant::now()));
            self.cancelling.set(self.cancelling.get().or(new));
        }
        match self.cancelling.get() {
            Some((signal, at)) if at.elapsed() >= SAVE_GRACE => {
                Err(io::Error::other(format!("stopped by {signal}")))
            }
            _ => Ok(()),
        }
    }

    /// With its `si_code`.
    fn next(&self) -> Option<(Signal, i32)> {
        let info = self.pending.read_signal().ok()??;
        Some((Signal::try_from(info.ssi_signo as i32).ok()?, info.ssi_code))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pending.as_fd()
    }
}

/// Stops the command's process group along with this process, and returns when both go on.
fn suspend(mut steer: impl FnMut(Steer)) {
    // The guest's group is orphaned, so the kernel would discard a SIGTSTP.
    steer(Steer::Signal(libc::SIGSTOP, Some(Recipients::Group)));
    let stop = SigSet::from(SIGTSTP);
    let _ = raise(SIGTSTP).and_then(|()| stop.thread_unblock()).and_then(|()| stop.thread_block());
    steer(Steer::Signal(libc::SIGCONT, Some(Recipients::Group)));
}
