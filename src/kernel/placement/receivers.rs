//! Limits how many workers wait in the kernel for a call, since each call wakes them all.

use crate::kernel::sync::{Condvar, Mutex};

/// With only one, every call would have to wake its successor.
const MOST: usize = 2;

#[derive(Default)]
pub struct Receivers {
    count: Mutex<usize>,
    none_left: Condvar,
}

impl Receivers {
    /// Calls `receive`, at once if few others are doing so. Otherwise it first waits until none is.
    pub fn take_turn<T>(&self, receive: impl FnOnce() -> T) -> T {
        let mut count = self.count.lock();
        if *count >= MOST {
            count.wait_while(&self.none_left, |count| *count > 0);
        }
        *count += 1;
        drop(count);
        let received = receive();
        let mut count = self.count.lock();
        *count -= 1;
        if *count == 0 {
            self.none_left.notify_one();
        }
        received
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[test]
    fn few_wait_at_a_time_and_every_call_finds_one() {
        const WORKERS: usize = 8;
        let (receivers, waiting, all_busy) =
            (Receivers::default(), AtomicUsize::new(0), Barrier::new(WORKERS));
        let (calls, queue) = mpsc::channel();
        let queue = parking_lot::Mutex::new(queue);
        let receive = || {
            assert!(waiting.fetch_add(1, SeqCst) < MOST);
            queue.lock().recv().unwrap();
            waiting.fetch_sub(1, SeqCst);
        };
        std::thread::scope(|scope| {
            // No worker comes back from its call, so each has to be replaced.
            (0..WORKERS).for_each(|_| drop(scope.spawn(|| (receivers.take_turn(receive), all_busy.wait()))));
            std::thread::sleep(std::time::Duration::from_millis(20));
            (0..WORKERS).for_each(|_| calls.send(()).unwrap());
        });
    }
}
