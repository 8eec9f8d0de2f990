//! Lets Ctrl-C end the command that is being studied, and not the study.

use std::sync::Arc;

use nix::sys::signal::{SigSet, Signal};
use parking_lot::Mutex;

use crate::error::Context;
use crate::front::Steer;
use crate::front::remote::JobRemote;
use crate::host::streams::is_ignored;
use crate::{Child, Command, Result};

/// Passes SIGINT, SIGTERM, SIGHUP and SIGQUIT to the running command, which then has a grace period to end.
pub struct Interrupts(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    job: Option<JobRemote>,
    signal: Option<Signal>,
    is_service: bool,
}

impl Interrupts {
    /// Precondition: the process has no other thread yet.
    pub fn catch(is_service: bool) -> Result<Self> {
        let ending = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
        let set: SigSet = ending.into_iter().filter(|signal| !is_ignored(*signal)).collect();
        set.thread_block().context("cannot catch signals")?;
        let state = Arc::new(Mutex::new(State { is_service, ..State::default() }));
        let shared = Arc::clone(&state);
        let waiter = std::thread::Builder::new().spawn(move || {
            while let Ok(signal) = set.wait() {
                let mut state = shared.lock();
                state.signal = Some(signal);
                state.forward();
            }
        });
        waiter.map(|_| Self(state)).context("cannot start a thread")
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        let (child, mut state) = (command.spawn()?, self.0.lock());
        state.job = Some(child.job.clone());
        state.forward();
        Ok(child)
    }

    pub fn happened(&self) -> bool {
        self.0.lock().signal.is_some()
    }
}

impl State {
    fn forward(&self) {
        if let (Some(job), Some(signal)) = (&self.job, self.signal.map(|signal| signal as i32)) {
            job.steer(if self.is_service {
                Steer::for_service(signal)
            } else {
                Steer::AskToStop(signal, None)
            });
        }
    }
}
