//! Passes events on in batches, from a thread that must not wait to a receiver that may stall.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Event, EventKind};
use crate::host::threads;

/// How long an event waits for others to join its batch.
const LINGER: Duration = Duration::from_millis(10);
/// A batch of this size leaves at once.
const BATCH_BYTES: usize = 256 << 10;
const MAX_QUEUED_BYTES: usize = 2 << 20;
/// How long a full queue may hold up the guest before events are dropped instead.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

type Deliver = Box<dyn FnMut(Vec<Event>) + Send>;

/// A bounded queue of events, and the thread that empties it.
pub struct Recorder(Arc<Shared>);

/// Lock order: `deliver`, then `queue`.
struct Shared {
    deliver: Mutex<Deliver>,
    queue: Mutex<Queue>,
    filled: Condvar,
    emptied: Condvar,
    stall_timeout: Duration,
    closed: AtomicBool,
}

#[derive(Default)]
struct Queue {
    events: Vec<Event>,
    bytes: usize,
    /// Counts the dropped events, and has the number and time of the last of them.
    dropped: Option<Event>,
}

impl Recorder {
    /// `deliver` gets each batch, in order, and may block.
    pub fn start(deliver: impl FnMut(Vec<Event>) + Send + 'static) -> io::Result<Self> {
        Self::with_stall_timeout(STALL_TIMEOUT, Box::new(deliver))
    }

    fn with_stall_timeout(stall_timeout: Duration, deliver: Deliver) -> io::Result<Self> {
        let (filled, emptied) = (Condvar::new(), Condvar::new());
        let shared = Arc::new(Shared {
            deliver: Mutex::new(deliver),
            queue: Mutex::default(),
            filled,
            emptied,
            stall_timeout,
            closed: AtomicBool::new(false),
        });
        let recorder = Self(Arc::clone(&shared));
        threads::spawn_without_signals("recorder", move || {
            while shared.wait_for_batch() {
                shared.flush();
            }
        })?;
        Ok(recorder)
    }

    /// Queues an event. Blocks only while the queue is full, and then once for each stall of the receiver.
    pub fn record(&self, mut event: Event) {
        let (shared, size) = (&*self.0, size_in_memory(&mut event));
        let mut queue = shared.queue.lock();
        let full = |queue: &mut Queue| queue.bytes >= MAX_QUEUED_BYTES;
        if full(&mut queue) && queue.dropped.is_none() {
            shared.emptied.wait_while_for(&mut queue, full, shared.stall_timeout);
        }
        if full(&mut queue) {
            let count = Some(
                queue.dropped.as_ref().and_then(|earlier| earlier.count).unwrap_or(0)
                    + event.count.unwrap_or(1),
            );
            let (seq, time_ns, rule) = (event.seq, event.time_ns, Some("slow reader".into()));
            queue.dropped =
                Some(Event { seq, time_ns, kind: EventKind::Dropped, count, rule, ..Event::default() });
            return;
        }
        queue.events.push(event);
        queue.bytes += size;
        if queue.events.len() == 1 || queue.bytes >= BATCH_BYTES {
            shared.filled.notify_one();
        }
    }

    /// Returns once all that was recorded before has been delivered.
    pub fn flush(&self) {
        self.0.flush();
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _queue = self.0.queue.lock();
        self.0.closed.store(true, Ordering::Relaxed);
        self.0.filled.notify_one();
    }
}

impl Shared {
    /// Returns false once the recorder is closed and its queue is empty.
    fn wait_for_batch(&self) -> bool {
        let is_open = || !self.closed.load(Ordering::Relaxed);
        let mut queue = self.queue.lock();
        self.filled.wait_while(&mut queue, |queue| queue.events.is_empty() && is_open());
        self.filled.wait_while_for(&mut queue, |queue| queue.bytes < BATCH_BYTES, LINGER);
        is_open() || !queue.events.is_empty()
    }

    fn flush(&self) {
        let mut deliver = self.deliver.lock();
        let Queue { mut events, dropped, .. } = std::mem::take(&mut *self.queue.lock());
        self.emptied.notify_all();
        events.extend(dropped);
        if !events.is_empty() {
            deliver(events);
        }
    }
}

fn size_in_memory(event: &mut Event) -> usize {
    let texts: usize = event.texts_mut().map(|text| size_of_val(text) + text.as_str().len()).sum();
    size_of::<Event>() + texts + event.decoded.as_ref().map_or(0, String::len)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const MANY: i32 = 30_000;

    #[test]
    fn a_lone_event_leaves_without_a_flush() {
        let (sender, receiver) = mpsc::channel();
        let recorder = Recorder::start(move |batch| sender.send(batch).unwrap()).unwrap();
        recorder.record(Event::default());
        assert_eq!(receiver.recv_timeout(Duration::from_secs(30)).unwrap(), [Event::default()]);
    }

    #[test]
    fn a_reader_that_keeps_reading_gets_everything_in_order() {
        let (sender, receiver) = mpsc::channel();
        let deliver = Box::new(move |batch| sender.send(batch).unwrap());
        let recorder = Recorder::with_stall_timeout(Duration::from_secs(60), deliver).unwrap();
        (0..MANY).for_each(|pid| recorder.record(Event { pid, ..Event::default() }));
        recorder.flush();
        assert!(receiver.try_iter().flatten().map(|event| event.pid).eq(0..MANY));
    }

    #[test]
    fn a_stalled_reader_costs_events_and_is_told_how_many() {
        let (stall, (sender, receiver)) = (Arc::new(Mutex::new(())), mpsc::channel());
        let (stalled, gate) = (stall.lock(), Arc::clone(&stall));
        let deliver = Box::new(move |batch| {
            drop(gate.lock());
            sender.send(batch).unwrap();
        });
        let recorder = Recorder::with_stall_timeout(Duration::from_millis(10), deliver).unwrap();
        (0..MANY).for_each(|_| recorder.record(Event::default()));
        drop(stalled);
        recorder.flush();
        let events: Vec<Event> = receiver.try_iter().flatten().collect();
        assert_eq!(events.last().unwrap().kind, EventKind::Dropped);
        assert_eq!(events.iter().map(|event| event.count.unwrap_or(1)).sum::<u64>(), MANY as u64);
    }
}
