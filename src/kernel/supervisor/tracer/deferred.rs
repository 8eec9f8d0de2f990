//! Events that free or reuse a thread's id, and so must wait until nobody has that thread pinned.
//!
//! The tracer goes on meanwhile. `waitid` would report an unreaped thread over and over, ahead of all
//! others, so while anything is deferred the tracer waits only for stops, and polls for deaths.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::Tracer;
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::ptrace::{self, Event};
use crate::kernel::abi::{Errno, Pid};

/// How long the tracer waits for a pin before it defers. Most are a worker's that has answered already.
pub const PATIENCE: Duration = Duration::from_millis(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// Exists only while something is deferred.
pub struct Deferred {
    events: HashMap<Pid, Event>,
    retry_at: Instant,
}

impl Tracer {
    /// Precondition: a stop has been acknowledged. A death replaces its thread's deferred stop.
    pub(super) fn defer(&mut self, tid: Pid, event: Event) -> io::Result<()> {
        if self.deferred.is_none() {
            let alarm = self.retry_alarm.take().map_or_else(InterruptTimer::for_this_thread, Ok)?;
            self.retry_alarm.insert(alarm).fire_after(RETRY_INTERVAL);
        }
        let first = || Deferred { events: HashMap::new(), retry_at: Instant::now() + RETRY_INTERVAL };
        self.deferred.get_or_insert_with(first).events.insert(tid, event);
        Ok(())
    }

    pub(super) fn is_deferred(&self, tid: Pid) -> bool {
        self.deferred.as_ref().is_some_and(|deferred| deferred.events.contains_key(&tid))
    }

    pub(super) fn next_event(&self) -> Result<Event, Errno> {
        if self.deferred.is_some() { ptrace::next_stop() } else { ptrace::next_event() }
    }

    pub(super) fn retry_deferred_if_due(&mut self) -> io::Result<()> {
        if self.deferred.as_ref().is_none_or(|deferred| Instant::now() < deferred.retry_at) {
            return Ok(());
        }
        let pending = self.tracees.keys().filter_map(|&tid| Some((tid, ptrace::pending_event(tid)?)));
        let deaths: Vec<_> = pending.filter(|(_, event)| matches!(event, Event::Dead(_))).collect();
        // If a limit killed them, the reason is waiting.
        self.serve_requests()?;
        self.retry_alarm.iter().for_each(InterruptTimer::disarm);
        let mut events = self.deferred.take().map(|deferred| deferred.events).unwrap_or_default();
        events.extend(deaths);
        events.into_values().try_for_each(|event| self.on_event(event, Duration::ZERO))
    }
}
