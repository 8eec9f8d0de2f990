//! The commands that a client runs or spawns.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use super::wire::{Spawn, answer};
use crate::cli::job_format::{Ending, Job};
use crate::front::Steer;
use crate::front::remote::JobRemote;
use crate::protocol::JobId;
use crate::{Child, Event, Level, Policy, Result, Sandbox, Verdict};

const MAX_DENIALS: usize = 1000;

#[derive(Default)]
pub struct Commands {
    /// By the id of their request.
    running: Mutex<HashMap<u64, JobRemote>>,
    /// For those jobs alone, and so not for one of `fumehood exec` or an interpreter.
    denials: Arc<Mutex<HashMap<JobId, Vec<Event>>>>,
}

#[derive(Serialize)]
struct Ran {
    #[serde(flatten)]
    ending: Ending,
    denials: Vec<Event>,
}

impl Commands {
    pub fn listen(&self, policy: Policy) -> Policy {
        let denials = Arc::clone(&self.denials);
        policy.hints(true).on_event(Level::Denials, move |event| {
            if event.verdict == Verdict::Deny
                && let Some(events) = denials.lock().get_mut(&event.job).filter(|it| it.len() < MAX_DENIALS)
            {
                events.push(event.clone());
            }
        })
    }

    pub fn run(&self, id: u64, job: Job, sandbox: &Sandbox) -> Result<Child> {
        let command = job.into_command(|program| sandbox.command(program))?;
        self.begin(id, || command.start(true))
    }

    pub fn spawn(&self, id: u64, spawn: Spawn, streams: [OwnedFd; 3], sandbox: &Sandbox) -> Result<Child> {
        let mut command = spawn.job.into_command(|program| sandbox.command(program))?;
        let [stdin, stdout, stderr] = streams;
        command.stdin(stdin).stdout(stdout).stderr(stderr).is_captured = spawn.is_captured;
        spawn.pty.into_iter().for_each(|size| _ = command.pty(size.rows, size.columns));
        self.begin(id, || command.spawn())
    }

    fn begin(&self, id: u64, start: impl FnOnce() -> Result<Child>) -> Result<Child> {
        // Locked first, so that the job's first denial cannot come before its entry.
        let mut denials = self.denials.lock();
        let child = start()?;
        denials.insert(child.job.id, Vec::new());
        self.running.lock().insert(id, child.job.clone());
        Ok(child)
    }

    pub fn steer(&self, id: u64, steer: Steer) {
        self.running.lock().get(&id).into_iter().for_each(|job| job.steer(steer));
    }

    /// Waits for the command of request `id`, and answers under `end_id`.
    pub fn finish(&self, id: u64, end_id: u64, child: Child) {
        let job = child.job.id;
        let output = child.into_output();
        self.running.lock().remove(&id);
        let denials = self.denials.lock().remove(&job).unwrap_or_default();
        answer(end_id, output.map(|output| Ran { ending: Ending::of(Ok(output)), denials }));
    }
}
