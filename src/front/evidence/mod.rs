//! Gathers what `--net decoy`, `--decoy-secrets` and `--capture` bring to light.
//!
//! Bytes come from the gateway, the supervisor, the output and the guest's files. The [`Examiner`] keeps them, has
//! them searched and records the result. That can take time, so the session's own thread only fills a queue.

mod captures;
mod decoys;
mod examiner;
mod queue;
mod written;

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use self::captures::Captures;
use self::decoys::Decoy;
pub use self::examiner::Examiner;
pub use self::queue::OutputTap;
use self::queue::Queue;
use self::written::Written;
use super::Status;
use super::companion::Companion;
use crate::audit::{Event, EventKind, Level, Trail};
use crate::host::threads::spawn_without_signals;
use crate::policy::{Net, Policy};
use crate::protocol::{Channel, JobId, Passed, SampleEnds, Setup, ToFront};
use crate::{Error, Result};

pub struct Evidence {
    examiner: Arc<Examiner>,
    queue: Arc<Queue>,
    /// Set if files that are run are wanted.
    capture_max: Option<u64>,
    /// The channel for those, and the thread that reads it.
    samples: Option<(Arc<Channel>, JoinHandle<()>)>,
}

/// The session's part in following the decoy secrets.
pub struct Hunt {
    pub examiner: Arc<Examiner>,
    queue: Arc<Queue>,
    written: Arc<Mutex<Written>>,
    /// The events for the secrets that are in place, until there is a log for them.
    pub planted: Vec<Event>,
}

impl Evidence {
    /// `None` if the policy asks for none. May add to what `policy` hides.
    pub fn for_policy(policy: &mut Policy, home: &str, trail: &Arc<Trail>) -> Result<Option<Self>> {
        if policy.triage.is_default() && policy.network.mode != Net::Decoy {
            return Ok(None);
        }
        let (directory, max_bytes) = (policy.triage.capture.clone(), policy.triage.capture_max());
        if directory.is_none() && policy.triage.capture_max.is_some() {
            return Err(Error::new("`capture-max` has nothing to apply to").mend("add --capture DIR"));
        }
        let captures = directory.map(|it| Captures::open(&it, max_bytes, policy)).transpose()?;
        let capture_max = captures.as_ref().map(|_| max_bytes);
        let decoys = if policy.triage.decoy_secrets { Decoy::all(home) } else { Vec::new() };
        let examiner = Arc::new(Examiner::new(trail, captures, decoys, policy.walls));
        if capture_max.is_some() {
            // The supervisor finds scripts and reports datagrams only for a listener.
            trail.listen(Level::Access, |_: &Event| ());
        }
        Ok(Some(Self { queue: Queue::start(&examiner)?, examiner, capture_max, samples: None }))
    }

    pub fn examiner(&self) -> Arc<Examiner> {
        Arc::clone(&self.examiner)
    }

    /// `None` unless there are decoy secrets.
    pub fn hunt(&self, trail: &Trail) -> Option<Hunt> {
        self.examiner.decoys.first()?;
        let written = Arc::new(Mutex::new(Written::default()));
        let (files, queue) = (Arc::clone(&written), Arc::clone(&self.queue));
        trail.listen(Level::Access, move |event: &Event| match &event.host {
            // A secret is cut up into labels.
            Some(name) if event.kind == EventKind::Lookup => {
                let lookup =
                    Event { pid: event.pid, job: event.job, host: event.host.clone(), ..Event::default() };
                queue.push(lookup, name.as_str().replace('.', "").into());
            }
            _ => files.lock().add(event),
        });
        Some(Hunt { examiner: self.examiner(), queue: Arc::clone(&self.queue), written, planted: Vec::new() })
    }
}

impl Hunt {
    pub fn output_tap(&self, job: JobId, path: &str) -> OutputTap {
        OutputTap::new(&self.queue, Event { job, path: Some(path.into()), ..Event::default() })
    }

    /// An event for each file that the guest has written, with its path and its last writer.
    pub fn take_written(&self) -> Vec<Event> {
        let (files, omitted) = std::mem::take(&mut *self.written.lock()).into_events();
        self.examiner.note_unsearched(omitted);
        files
    }
}

impl Companion for Evidence {
    fn prepare(&mut self, setup: &mut Setup) -> Result<()> {
        let Some(max_bytes) = self.capture_max else { return Ok(()) };
        let (near, far) = UnixStream::pair()?;
        let (channel, examiner) = (Arc::new(Channel::new(near)), self.examiner());
        let shared = Arc::clone(&channel);
        let thread = spawn_without_signals("samples", move || {
            while let Ok(Some((event, copy))) = shared.recv::<(Event, Option<Passed>)>() {
                examiner.ran(event, copy.map(|copy| copy.0.into()));
            }
        })?;
        self.samples = Some((channel, thread));
        setup.samples = Some(SampleEnds { channel: Passed(far.into()), max_bytes });
        Ok(())
    }

    /// Takes the datagrams out of the supervisor's events, since those hold all their bytes.
    fn receive(&mut self, mut message: ToFront, _channel: &Arc<Channel>) -> Result<Option<ToFront>> {
        if let ToFront::Events(events) = &mut message {
            for mut event in events.extract_if(.., |event| event.kind == EventKind::Payload) {
                let bytes = event.data.take().unwrap_or_default().to_bytes().into_owned();
                self.queue.push(event, bytes);
            }
        }
        Ok(Some(message))
    }

    fn finish(&mut self, _ending: Option<Result<&Status, &Error>>) -> Result<()> {
        if let Some((channel, thread)) = self.samples.take() {
            // What has been sent is still read.
            channel.close();
            _ = thread.join();
        }
        self.queue.finish();
        self.examiner.finish()
    }
}
