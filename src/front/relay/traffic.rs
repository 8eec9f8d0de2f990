//! What a sandbox's connections share: the meter, and the bound on the bytes that are kept for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::meter::{Direction, Limit, Meter};
use crate::policy::Network;

/// Once receivers hold up this much in all, only `SMALL_CHUNK` is read at once. That bounds the memory.
const MANY_HELD: usize = 16 << 20;
const SMALL_CHUNK: usize = 2 << 10;

/// It holds no descriptor, so the carriers can share it.
pub struct Traffic {
    pub meter: Mutex<Meter>,
    /// Notified when a connection ends.
    closed: Condvar,
    chunk: usize,
    held: Arc<AtomicUsize>,
}

/// A place among the open connections.
pub struct Place(Arc<Traffic>, Direction);

/// Bytes that have been read and not yet written.
pub struct Backlog {
    buffer: Box<[u8]>,
    start: usize,
    held: Arc<AtomicUsize>,
}

impl Traffic {
    pub fn new(policy: &Network) -> Self {
        let meter = Meter::new(policy);
        Self { chunk: meter.chunk(), meter: Mutex::new(meter), closed: Condvar::new(), held: Arc::default() }
    }

    pub fn admit(self: &Arc<Self>, direction: Direction) -> Result<Place, Limit> {
        self.meter.lock().admit(direction)?;
        Ok(Place(Arc::clone(self), direction))
    }

    pub fn await_connections(&self, patience: Duration) {
        self.closed.wait_while_for(&mut self.meter.lock(), |meter| meter.has_open(), patience);
    }

    pub fn chunk(&self) -> usize {
        if self.held.load(Relaxed) < MANY_HELD { self.chunk } else { self.chunk.min(SMALL_CHUNK) }
    }

    pub fn hold(&self, bytes: &[u8]) -> Backlog {
        self.held.fetch_add(bytes.len(), Relaxed);
        Backlog { buffer: bytes.into(), start: 0, held: Arc::clone(&self.held) }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.meter.lock().release(self.1);
        self.0.closed.notify_all();
    }
}

impl Backlog {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Returns whether any are left.
    pub fn advance(&mut self, count: usize) -> bool {
        self.start += count;
        self.start < self.buffer.len()
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.held.fetch_sub(self.buffer.len(), Relaxed);
    }
}
