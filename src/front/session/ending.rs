//! How a session ends, and the session that lasts for one command.

use std::os::fd::BorrowedFd;

use super::{Launch, Session};
use crate::changes::Cancel;
use crate::error::Context;
use crate::front::job::Job;
use crate::protocol::{JobId, ToSupervisor};
use crate::{Output, Policy, Result};

/// The id of [`run_once`]'s job.
pub const ONLY_JOB: JobId = 0;

impl Session {
    /// Kills what still runs, and brings out the changes and `/out`. Gives a line for what was left out.
    fn save(&mut self, cancel: Cancel) -> Result<Vec<String>> {
        // A mistyped command must not replace an earlier save.
        let worth_saving = self.used || !self.never_started;
        let Some(saver) = self.saver.take().filter(|saver| saver.saves() && worth_saving) else {
            return Ok(Vec::new());
        };
        let running: Vec<JobId> = self.jobs.keys().copied().collect();
        running.into_iter().for_each(|id| self.kill(id));
        self.check().context("nothing was saved")?;
        while self.jobs.values().any(Job::is_running) {
            self.await_message()?;
        }
        saver.save(&self.channel, cancel)
    }

    /// Kills what still runs, lets the companions save their part, and removes every trace. Gives the
    /// lines of [`save`](Self::save).
    pub fn close(mut self, cancel: Cancel) -> Result<Vec<String>> {
        let saved = self.save(cancel);
        self.jobs.clear();
        let finished = if self.failure.is_none() { self.finish() } else { Ok(()) };
        if finished.is_err() {
            self.supervisor.kill();
        }
        let ending = self.last_ending.as_ref().map(Result::as_ref);
        let finished =
            self.companions.iter_mut().map(|companion| companion.finish(ending)).fold(finished, Result::and);
        saved.and_then(|notices| finished.map(|()| notices))
    }

    fn finish(&mut self) -> Result<()> {
        self.companions.iter_mut().try_for_each(|companion| companion.before_finish(&self.channel))?;
        self.exchange(&ToSupervisor::Finish)
    }
}

/// Runs one command in a sandbox of its own. `steer` is called whenever `wake` is readable, and
/// `cancel` while the changes are saved.
pub fn run_once(
    policy: &Policy,
    launch: Launch,
    wake: BorrowedFd,
    cancel: Cancel,
    mut steer: impl FnMut(&mut Session),
) -> Result<Output> {
    let mut session = Session::open(policy)?;
    let output = session.start(ONLY_JOB, launch, true).and_then(|()| {
        loop {
            let mut turn = session.turn(wake)?;
            if let Some((_, output)) = turn.done.pop() {
                break output;
            }
            if turn.woken {
                steer(&mut session);
            }
        }
    });
    let closed = session.close(cancel);
    let mut output = output?;
    output.status.notices = closed?;
    Ok(output)
}
