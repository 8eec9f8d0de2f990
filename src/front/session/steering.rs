//! Signals and kills for a session's jobs.

use serde::{Deserialize, Serialize};

use super::Session;
use crate::front::job::Job;
use crate::front::streams::WindowSize;
use crate::protocol::{JobId, Recipients, ToSupervisor};

/// The signals that ask a service to stop.
const STOPPING: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT];

/// What can be done to a running job. Where the recipients are left out, the policy chooses them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Steer {
    Signal(i32, Option<Recipients>),
    /// Signals the job, and kills it if it outlasts the policy's stop timeout.
    AskToStop(i32, Option<Recipients>),
    Kill,
    Resize(WindowSize),
    /// The user's terminal has been resized, or used by another program.
    RefreshTerminal,
}

impl Steer {
    /// What a signal to a service means.
    pub fn for_service(signal: i32) -> Self {
        let to = Some(Recipients::Main);
        if STOPPING.contains(&signal) { Self::AskToStop(signal, to) } else { Self::Signal(signal, to) }
    }
}

impl Session {
    pub fn steer(&mut self, id: JobId, steer: Steer) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        match steer {
            Steer::Signal(signal, to) => self.signal(id, signal, to),
            Steer::AskToStop(signal, to) => {
                job.begin_grace(signal, self.policy.lifetime.stop_timeout);
                self.signal(id, signal, to);
            }
            Steer::Kill => self.kill(id),
            Steer::Resize(size) => job.streams.resize(size),
            Steer::RefreshTerminal => job.streams.refresh_terminal(),
        }
    }

    /// Carries out `fumehood kill` on each of the owner's jobs. Returns whether there is any.
    pub fn signal_main_processes(&mut self, signal: i32) -> bool {
        let own: Vec<_> = self.jobs.iter().filter(|(_, job)| !job.is_visitor).map(|(&id, _)| id).collect();
        for &id in &own {
            if signal == libc::SIGKILL {
                let reason = "killed the command, as `fumehood kill` asked";
                self.jobs.entry(id).and_modify(|job| job.explain_kill(reason.into()));
                self.kill(id);
            } else {
                self.steer(id, Steer::for_service(signal));
            }
        }
        !own.is_empty()
    }

    fn signal(&mut self, id: JobId, signal: i32, to: Option<Recipients>) {
        let usual = if self.policy.lifetime.is_service { Recipients::Main } else { Recipients::Group };
        if self.jobs.get(&id).is_some_and(Job::is_running) {
            self.tell(&ToSupervisor::Signal { job: id, signal, to: to.unwrap_or(usual) });
        }
    }

    pub(super) fn kill(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.mark_killed();
        if job.is_running() {
            self.tell(&ToSupervisor::Kill { job: id });
        }
    }
}
