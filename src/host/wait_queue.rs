//! How a guest thread that sleeps in an emulated call is woken.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::interrupt_timer::InterruptTimer;

/// Belongs to one sleep. Waking it makes the thread try its call again.
pub struct Waker {
    is_woken: AtomicBool,
    tracer: Arc<InterruptTimer>,
}

impl Waker {
    pub fn new(tracer: &Arc<InterruptTimer>) -> Arc<Self> {
        Arc::new(Self { is_woken: AtomicBool::new(false), tracer: Arc::clone(tracer) })
    }

    /// Never blocks, so it may be called under any lock.
    pub fn wake(&self) {
        if !self.is_woken.swap(true, SeqCst) {
            self.tracer.fire();
        }
    }

    pub fn is_woken(&self) -> bool {
        self.is_woken.load(SeqCst)
    }
}

/// The sleepers that wait for one thing. Join before the last check of that thing, or under its lock.
#[derive(Default)]
pub struct WaitQueue(Mutex<Vec<Weak<Waker>>>);

impl WaitQueue {
    pub fn join(&self, waker: &Arc<Waker>) {
        let mut sleepers = self.0.lock();
        sleepers.retain(|sleeper| sleeper.strong_count() > 0);
        sleepers.push(Arc::downgrade(waker));
    }

    pub fn wake_all(&self) {
        self.0.lock().drain(..).filter_map(|sleeper| sleeper.upgrade()).for_each(|waker| waker.wake());
    }
}
