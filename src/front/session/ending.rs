//! How a session ends.

use super::Session;
use crate::Result;
use crate::changes::Cancel;
use crate::error::Context;
use crate::front::job::Job;
use crate::protocol::{JobId, ToSupervisor};

impl Session {
    /// Kills what still runs, and brings out the changes and `/out`. Gives a line for what was left out.
    fn save(&mut self, cancel: Cancel) -> Result<Vec<String>> {
        // A mistyped command must not replace an earlier save.
        let worth_saving = self.used || !self.never_started;
        let Some(saver) = self.saver.take().filter(|_| worth_saving) else {
            return Ok(Vec::new());
        };
        if !saver.saves() {
            return Ok(saver.warnings());
        }
        self.check().context("nothing was saved")?;
        self.end_jobs()?;
        saver.save(&self.channel, &self.snapshots, cancel)
    }

    fn end_jobs(&mut self) -> Result<()> {
        let running: Vec<JobId> = self.jobs.keys().copied().collect();
        running.into_iter().for_each(|id| self.kill(id));
        while self.jobs.values().any(Job::is_running) {
            self.await_message()?;
        }
        Ok(())
    }

    /// Kills what still runs, lets the companions save their part, and removes every trace. Gives the
    /// lines of [`save`](Self::save).
    pub fn close(mut self, cancel: Cancel) -> Result<Vec<String>> {
        let mut saved = self.save(cancel);
        if self.hunt.is_some() && self.failure.is_none() {
            let searched = self.end_jobs().and_then(|()| self.search_files(cancel));
            saved = saved.and_then(|notices| searched.map(|()| notices));
        }
        self.jobs.clear();
        let finished = if self.failure.is_none() { self.finish() } else { Ok(()) };
        if finished.is_err() {
            self.resources.supervisor.kill();
        }
        let ending = self.last_ending.as_ref().map(Result::as_ref);
        let finished =
            self.companions.iter_mut().map(|companion| companion.finish(ending)).fold(finished, Result::and);
        saved.and_then(|notices| finished.map(|()| notices))
    }

    /// Has the supervisor end and reap every process, and send its last events.
    fn finish(&mut self) -> Result<()> {
        let is_over = self.no_job_follows && matches!(self.last_ending, Some(Ok(_)));
        // Then only zombies can be left, and those of a pid namespace go with it.
        let may_be_killed = is_over && !self.is_audited && self.resources.has_namespaces();
        if may_be_killed { Ok(()) } else { self.exchange(&ToSupervisor::Finish) }
    }
}
