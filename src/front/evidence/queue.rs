//! Takes bytes to the examiner from threads that must not wait for it.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::Examiner;
use crate::audit::Event;
use crate::host::threads::spawn_without_signals;

const MAX_BYTES: usize = 64 << 20;
/// How much output is searched at once. A cut loses nothing, since either half of a secret is enough.
const OUTPUT_PIECE: usize = 1 << 20;

type Item = (Event, Vec<u8>);

pub struct Queue {
    /// Gone once it has finished.
    worker: Mutex<Option<(mpsc::Sender<Item>, JoinHandle<()>)>>,
    bytes: Arc<AtomicUsize>,
    /// The examiner cannot be held here: the trail's listeners hold the queue, and the examiner the trail.
    refused: Arc<AtomicUsize>,
}

/// Gathers one stream of output. What is left is queued when it is dropped.
pub struct OutputTap {
    queue: Arc<Queue>,
    event: Event,
    piece: Vec<u8>,
}

fn size_of_item((_, bytes): &Item) -> usize {
    size_of::<Item>() + bytes.len()
}

impl Queue {
    pub fn start(examiner: &Arc<Examiner>) -> io::Result<Arc<Self>> {
        let ((sender, items), bytes, refused) =
            (mpsc::channel::<Item>(), Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let (examiner, queued, lost) = (Arc::downgrade(examiner), Arc::clone(&bytes), Arc::clone(&refused));
        let thread = spawn_without_signals("examiner", move || {
            for item in items {
                let Some(examiner) = examiner.upgrade() else { return };
                queued.fetch_sub(size_of_item(&item), Relaxed);
                examiner.sent(item.0, &item.1);
                examiner.note_unsearched(lost.swap(0, Relaxed) as u64);
            }
        })?;
        Ok(Arc::new(Self { worker: Mutex::new(Some((sender, thread))), bytes, refused }))
    }

    /// What finds no room is counted.
    pub fn push(&self, event: Event, bytes: Vec<u8>) {
        let (item, worker) = ((event, bytes), self.worker.lock());
        if self.bytes.load(Relaxed) >= MAX_BYTES {
            self.refused.fetch_add(1, Relaxed);
        } else if let Some((sender, _)) = &*worker {
            self.bytes.fetch_add(size_of_item(&item), Relaxed);
            _ = sender.send(item);
        }
    }

    /// Returns once all that is queued has been examined.
    pub fn finish(&self) {
        let thread = self.worker.lock().take().map(|(_, thread)| thread);
        _ = thread.map(JoinHandle::join);
    }
}

impl OutputTap {
    pub(super) fn new(queue: &Arc<Queue>, event: Event) -> Self {
        Self { queue: Arc::clone(queue), event, piece: Vec::new() }
    }

    pub fn note(&mut self, bytes: &[u8]) {
        self.piece.extend(bytes);
        if self.piece.len() >= OUTPUT_PIECE {
            self.queue.push(self.event.clone(), std::mem::take(&mut self.piece));
        }
    }
}

impl Drop for OutputTap {
    fn drop(&mut self) {
        if !self.piece.is_empty() {
            self.queue.push(self.event.clone(), std::mem::take(&mut self.piece));
        }
    }
}
