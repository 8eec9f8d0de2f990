//! What the tracer does at a set time: ending sleeps, and retrying what had to wait for a pin.
//!
//! A death or an exec frees or reuses a thread's id, so it is deferred while that thread is pinned.
//! A death also waits for a debugger in the guest to hear of it.
//! Meanwhile the tracer waits only for stops, and polls for deaths.

use std::io;
use std::time::{Duration, Instant};

use super::{Job, State, Tracer};
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::ptrace::{self, Event, Stopped};

/// How long the tracer waits for a pin before it defers. Most pins are those of a worker that has just answered.
pub const PIN_TIMEOUT: Duration = Duration::from_millis(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

impl Tracer<'_> {
    pub(super) fn retry_later(&mut self) -> io::Result<()> {
        if self.retry_at.is_some() {
            return Ok(());
        }
        self.retry_at = Some(Instant::now() + RETRY_INTERVAL);
        self.wake_sleepers()
    }

    /// Serves the requests too, if there may be any.
    pub(super) fn serve_deadlines(&mut self) -> io::Result<()> {
        let is_due = |time: Instant| time <= Instant::now();
        let must_retry = self.retry_at.take_if(|time| is_due(*time)).is_some();
        if self.engine.kernel.tracer_interrupt.is_armed() || self.next_deadline.is_some_and(is_due) {
            self.serve_requests()?;
        }
        let tids: Vec<_> = if must_retry { self.tracees.keys().copied().collect() } else { return Ok(()) };
        tids.into_iter().try_for_each(|tid| match ptrace::pending_event(tid) {
            Some(Event::Dead(dead)) => self.on_death(dead, Duration::ZERO),
            _ => self.finish_exec(Stopped { tid }, Duration::ZERO),
        })
    }

    /// Stops the threads whose sleep is over, and sets the timer for the next deadline.
    pub(super) fn wake_sleepers(&mut self) -> io::Result<()> {
        self.settle_jobs();
        let deadlines = self.tracees.iter().filter_map(|(&tid, tracee)| match &tracee.state {
            State::BeforeSleep(sleep) | State::Asleep(sleep, _) if !sleep.is_over() => sleep.deadline,
            State::Asleep(..) => {
                ptrace::interrupt(tid);
                None
            }
            _ => None,
        });
        self.next_deadline =
            deadlines.chain(self.jobs.values().filter_map(Job::deadline)).chain(self.retry_at).min();
        if let Some(deadline) = self.next_deadline {
            let timer = self.timer.take().map_or_else(InterruptTimer::for_this_thread, Ok)?;
            self.timer.insert(timer).fire_after(deadline.saturating_duration_since(Instant::now()));
        } else if let Some(timer) = self.timer.as_ref().filter(|timer| timer.is_armed()) {
            timer.disarm();
        }
        Ok(())
    }
}
