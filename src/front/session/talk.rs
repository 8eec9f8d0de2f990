//! A session's messages to and from its supervisor.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::Session;
use crate::error::Context;
use crate::front::watch::Watch;
use crate::protocol::{ToFront, ToSupervisor};
use crate::{Error, Result};

/// How long the supervisor may be silent while it starts or finishes.
const SILENCE_PATIENCE: Duration = Duration::from_secs(120);

impl Session {
    /// Sends `Ping` or `Finish`, and deals with every message up to its answer.
    pub(super) fn exchange(&mut self, request: &ToSupervisor) -> Result<()> {
        self.send(request)?;
        while !self.await_message()? {}
        Ok(())
    }

    /// Waits for one message, and answers as [`receive`](Self::receive) does.
    pub(super) fn await_message(&mut self) -> Result<bool> {
        let deadline = Instant::now() + SILENCE_PATIENCE;
        loop {
            let mut watch = Watch::default();
            watch.readable(self.channel.as_fd());
            watch.until(Some(deadline));
            if watch.wait()?.has(&*self.channel) {
                return self.receive();
            } else if Instant::now() >= deadline {
                return Err(Error::new("the supervisor stopped answering, and was killed"));
            }
        }
    }

    /// Deals with one message, and returns whether it ends an [`exchange`](Self::exchange).
    pub(super) fn receive(&mut self) -> Result<bool> {
        let message = self.channel.recv().context("cannot hear the supervisor")?;
        let mut message =
            message.ok_or_else(|| Error::new("the supervisor died, and the sandbox with it"))?;
        for companion in &mut self.companions {
            let Some(declined) = companion.receive(message, &self.channel)? else { return Ok(false) };
            message = declined;
        }
        match message {
            ToFront::Failed { message } => return Err(Error::new(message)),
            ToFront::Events(_) | ToFront::Settings(_) => {}
            ToFront::Pong | ToFront::Finished => return Ok(true),
            ToFront::File(answer) => drop(self.file_replies.pop_front().map(|reply| reply.send(Ok(answer)))),
            ToFront::Measured(used) => {
                drop(self.measure_replies.pop_front().map(|reply| reply.send(Ok(used))))
            }
            ToFront::Started { job, pid } => {
                let reply = self.jobs.get_mut(&job).and_then(|job| job.pid_reply.take());
                _ = reply.map(|reply| reply.send(Ok(pid)));
            }
            ToFront::NotStarted { job, why } => {
                self.never_started = true;
                self.jobs.entry(job).and_modify(|job| job.not_started(&why, self.has_image));
            }
            ToFront::Ended { job, end } => {
                self.used = true;
                self.jobs.entry(job).and_modify(|job| job.ended(Ok(end)));
            }
        }
        Ok(false)
    }

    pub(super) fn send(&mut self, message: &impl serde::Serialize) -> Result<()> {
        let Err(error) = self.channel.send(message) else { return Ok(()) };
        let kind = error.kind();
        let error = Error::new(format_args!("cannot reach the supervisor: {}", Error::from(error)));
        match kind {
            // The supervisor has exited, and its last message says why.
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => return Ok(()),
            // Nothing was sent.
            ErrorKind::InvalidData => {}
            _ => self.fail(error.clone()),
        }
        Err(error)
    }

    /// Sends a small message, whose loss can only mean that the sandbox has failed.
    pub(super) fn tell(&mut self, message: &ToSupervisor) {
        let _ = self.send(message);
    }
}
