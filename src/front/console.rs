//! Runs a command on behalf of this whole process: with its streams, its terminal and its signals.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::session::{ONLY_JOB, Session, run_once};
use super::{Destination, Launch, Source, Status, Wiring};
use crate::Result;
use crate::error::Context;
use crate::host::streams::is_ignored;
use crate::policy::Policy;

/// These reach the guest, which then has a grace period to end.
const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
/// These just reach the guest.
const PASSING: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];
const TERMINAL: [Signal; 2] = [Signal::SIGWINCH, Signal::SIGCONT];
/// These end a save in progress. A terminal that hangs up is no reason to give up the work.
const CANCELLING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT];
/// How long a save goes on after such a signal, which may have been meant for the command.
const SAVE_GRACE: Duration = Duration::from_secs(2);

/// Preconditions: `argv` is not empty, and the process has no other thread.
///
/// The signals stay blocked afterwards, so that a late one cannot cost the caller its result.
pub fn run(policy: &Policy, argv: Vec<OsString>) -> Result<Status> {
    let signals = catch_signals().context("cannot catch signals")?;
    let wiring = Wiring {
        stdin: Source::Relayed(duplicate(stdin())?),
        stdout: Destination::Relayed(duplicate(stdout())?),
        stderr: Destination::Relayed(duplicate(stderr())?),
        console: true,
    };
    let launch = Launch { argv, env: Default::default(), cwd: None, timeout: None, wiring };
    let received = Cell::new(None);
    let cancel = || check_cancelled(&signals, &received);
    Ok(run_once(policy, launch, signals.as_fd(), &cancel, |session| forward(&signals, session))?.status)
}

/// Fails once the grace after a signal has run out. `received` remembers the first one.
fn check_cancelled(signals: &SignalFd, received: &Cell<Option<(Signal, Instant)>>) -> io::Result<()> {
    while let Ok(Some(info)) = signals.read_signal() {
        let signal =
            Signal::try_from(info.ssi_signo as i32).ok().filter(|signal| CANCELLING.contains(signal));
        received.set(received.get().or(signal.map(|signal| (signal, Instant::now()))));
    }
    match received.get() {
        Some((signal, at)) if at.elapsed() >= SAVE_GRACE => {
            Err(io::Error::other(format!("stopped by {signal}")))
        }
        _ => Ok(()),
    }
}

pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

fn catch_signals() -> io::Result<SignalFd> {
    let forwarded =
        ENDING.into_iter().chain(PASSING).chain([Signal::SIGTSTP]).filter(|signal| !is_ignored(*signal));
    let set: SigSet = forwarded.chain(TERMINAL).collect();
    set.thread_block()?;
    Ok(SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}

fn forward(signals: &SignalFd, session: &mut Session) {
    while let Ok(Some(info)) = signals.read_signal() {
        let number = info.ssi_signo as i32;
        match Signal::try_from(number) {
            Ok(signal) if ENDING.contains(&signal) => session.ask_to_end(ONLY_JOB, number),
            Ok(signal) if PASSING.contains(&signal) => session.signal(ONLY_JOB, number),
            Ok(Signal::SIGTSTP) => suspend(session),
            _ => session.refresh_terminal(),
        }
    }
}

/// Stops the command's process group along with this process, and returns when both go on.
fn suspend(session: &mut Session) {
    // The guest's group is orphaned, so the kernel would discard a SIGTSTP.
    session.signal(ONLY_JOB, libc::SIGSTOP);
    let stop = SigSet::from(Signal::SIGTSTP);
    let _ = raise(Signal::SIGTSTP).and_then(|()| stop.thread_unblock()).and_then(|()| stop.thread_block());
    session.signal(ONLY_JOB, libc::SIGCONT);
}
