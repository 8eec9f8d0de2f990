//! Keeps a piece of evidence, has it searched for the decoy secrets, and records both.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Decoy;
use super::captures::Captures;
use crate::audit::{Event, EventKind, Trail};
use crate::error::Context;
use crate::front::helper::Helper;
use crate::host::files::memory_file;
use crate::host::reexec::SEARCHER;
use crate::kernel::net::rules::DECOY;
use crate::policy::Walls;
use crate::protocol::{Passed, now_ns};
use crate::searcher::Found;
use crate::{Error, Result};

/// How many of the first bytes an event holds.
const SHOWN: usize = 1 << 10;

pub struct Examiner {
    pub decoys: Vec<Decoy>,
    trail: Arc<Trail>,
    captures: Option<Captures>,
    walls: Walls,
    /// It is started for the first search.
    searcher: Mutex<Option<Helper>>,
    unsearched: AtomicU64,
    /// The first, which fails the run at its end, so that a lack of findings is not taken for a verdict.
    failure: Mutex<Option<Error>>,
}

impl Examiner {
    pub(super) fn new(
        trail: &Arc<Trail>,
        captures: Option<Captures>,
        decoys: Vec<Decoy>,
        walls: Walls,
    ) -> Self {
        let (searcher, unsearched, failure) = Default::default();
        Self { decoys, trail: Arc::clone(trail), captures, walls, searcher, unsearched, failure }
    }

    /// For bytes that the guest has sent, looked up or printed. `event` says who sent them where.
    pub fn sent(&self, event: Event, bytes: &[u8]) {
        if event.rule == Some(DECOY.into()) {
            self.keep(Event { kind: EventKind::Payload, ..event.clone() }, bytes);
        }
        if !self.decoys.is_empty() {
            let file = memory_file("evidence", bytes).map(File::from).map_err(io::Error::from);
            match file.and_then(|mut file| file.rewind().map(|()| file)) {
                Ok(file) => self.search(&event, file),
                Err(error) => self.fail(error.into()),
            }
        }
    }

    /// For a file that the guest wrote and then ran. There is no copy if there was no room for one.
    pub(super) fn ran(&self, event: Event, copy: Option<File>) {
        let (event, mut bytes) = (Event { kind: EventKind::Capture, ..event }, Vec::new());
        match copy.map(|mut copy| copy.rewind().and_then(|()| copy.read_to_end(&mut bytes))) {
            Some(Ok(_)) => self.keep(event, &bytes),
            Some(Err(error)) => self.fail(error.into()),
            None => self.trail.record([event]),
        }
    }

    fn keep(&self, event: Event, bytes: &[u8]) {
        let kept = self.captures.as_ref().map_or(Ok(None), |captures| captures.keep(bytes));
        let sha256 = kept.map_err(|error| self.fail(error)).unwrap_or_default();
        let data = Some(self.trail.secrets().mask_prefix(bytes, SHOWN)[..].into());
        self.trail.record([Event { data, size: Some(bytes.len() as u64), sha256, ..event }]);
    }

    /// Records a leak for each secret in `file`, but for the one that belongs there.
    pub fn search(&self, event: &Event, file: File) {
        let found = self.ask(file).map_err(|error| self.fail(error)).unwrap_or_default();
        let leak = |Found { index, encoding }| {
            let secret = Some(self.decoys.get(index)?.name.as_str().into());
            let (kind, time_ns, encoding) = (EventKind::Leak, now_ns(), Some(encoding.into()));
            (secret != event.path).then(|| Event { kind, time_ns, secret, encoding, ..event.clone() })
        };
        self.trail.record(found.into_iter().filter_map(leak));
    }

    fn ask(&self, file: File) -> Result<Vec<Found>> {
        let (cannot, slot) = ("cannot search for the decoy secrets", &mut *self.searcher.lock());
        let start = || {
            let markers: Vec<_> = self.decoys.iter().map(|decoy| &decoy.marker).collect();
            Helper::start(SEARCHER, self.walls, &markers, |child| _ = child.wait())
        };
        // One that has failed is not asked again.
        let searcher = slot.take().map_or_else(start, Ok)?;
        searcher.channel.send(&Passed(file.into())).context(cannot)?;
        let found =
            searcher.channel.recv().context(cannot)?.ok_or("the searcher has ended").context(cannot)?;
        *slot = Some(searcher);
        Ok(found)
    }

    pub fn note_unsearched(&self, count: u64) {
        self.unsearched.fetch_add(count, Relaxed);
    }

    fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    pub(super) fn finish(&self) -> Result<()> {
        drop(self.searcher.lock().take());
        let (count, rule) = (self.unsearched.swap(0, Relaxed), Some("too much to examine".into()));
        self.trail.record((count > 0).then(|| Event {
            count: Some(count),
            rule,
            ..Event::now(EventKind::Dropped, 0)
        }));
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}
