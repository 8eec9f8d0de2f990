//! The thread that answers the calls in call buffers.
//!
//! It spins only on the buffers of processes that are making calls in quick succession, and only while it has a
//! processor to itself. At any other time it sleeps, and calls trap.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Stubs;
use super::requests::serve;
use crate::host::processors;
use crate::kernel::abi::Pid;
use crate::kernel::supervisor::engine::Engine;
use crate::kernel::sync::{Condvar, Mutex};
use crate::kernel::task::{Request, Stub};

/// How much polling a call earns for its buffer. Calls that are further apart do not wake the poller.
const PATIENCE: Duration = Duration::from_micros(200);
/// How much can be saved up. That bridges the gaps between a program's bursts of calls.
const LONGEST_PATIENCE: Duration = Duration::from_millis(2);
/// How often it offers its processor to other threads.
const YIELD_INTERVAL: Duration = Duration::from_micros(40);
/// Reading the clock takes as long as several looks at a buffer.
const LOOKS_PER_READING: usize = 64;
/// The processor is not spare if other threads take more than a quarter of this.
const WINDOW: Duration = Duration::from_millis(2);
/// It then sleeps, twice as long each time until it has a window to itself.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(128);

#[derive(Default)]
pub struct Poller {
    state: Mutex<State>,
    /// Spares the spinning thread the lock.
    is_any_wanted: AtomicBool,
    filled: Condvar,
    is_resting: AtomicBool,
}

#[derive(Default)]
struct State {
    wanted: Vec<Arc<Stub>>,
    is_started: bool,
    thread: Option<Pid>,
    /// The processor of the latest caller. The scheduler would often wake the poller there, beside an idle one.
    excluded: Option<usize>,
}

struct Polled {
    stub: Arc<Stub>,
    credit: Credit,
}

/// How long a buffer is still to be polled.
struct Credit {
    until: Instant,
    /// Since the clock was last read.
    calls: u32,
}

/// Notices when other threads want the poller's processor.
struct Contention {
    window_start: Instant,
    lost: Duration,
    next_rest: Duration,
}

impl Poller {
    /// Call when a process with a buffer has trapped.
    pub fn on_trap(&self, engine: &Arc<Engine>, stub: &Arc<Stub>) {
        if !stub.buffer.get().is_some_and(|buffer| buffer.take_miss()) {
            return;
        }
        let now = Instant::now();
        let is_in_run = stub.last_miss.lock().replace(now).is_some_and(|last| now < last + PATIENCE);
        if !is_in_run || stub.is_listed.swap(true, SeqCst) {
            return;
        }
        let (mut state, here) = (self.state.lock(), nix::sched::sched_getcpu().ok());
        if std::mem::replace(&mut state.excluded, here) != here {
            state.place();
        }
        state.wanted.push(Arc::clone(stub));
        self.is_any_wanted.store(true, Relaxed);
        if !std::mem::replace(&mut state.is_started, true) {
            // Without the thread, calls go on trapping.
            _ = engine.spawn("poller", run);
        }
        drop(state);
        self.filled.notify_one();
    }

    /// Whether it has lately found no processor spare.
    pub fn is_resting(&self) -> bool {
        self.is_resting.load(Relaxed)
    }

    /// Waits for one if there is nothing else to do.
    fn add_wanted(&self, polled: &mut Vec<Polled>) {
        let mut state = self.state.lock();
        state.wait_while(&self.filled, |state| state.wanted.is_empty() && polled.is_empty());
        self.is_any_wanted.store(false, Relaxed);
        polled
            .extend(state.wanted.drain(..).map(|stub| Polled { stub, credit: Credit::new(Instant::now()) }));
    }
}

impl State {
    fn place(&self) {
        if let (Some(tid), Some(processor)) = (self.thread, self.excluded) {
            processors::exclude(tid, processor);
        }
    }
}

fn run(engine: &Arc<Engine>) -> io::Result<()> {
    let Some(stubs @ Stubs { poller, .. }) = &engine.stubs else { return Ok(()) };
    let mut state = poller.state.lock();
    state.thread = Some(nix::unistd::gettid().as_raw());
    state.place();
    drop(state);
    let files = &engine.kernel.vfs.open_files;
    let (mut polled, mut contention) = (Vec::new(), Contention::new(Instant::now()));
    loop {
        if polled.is_empty() || poller.is_any_wanted.load(Relaxed) {
            while polled.is_empty() && !poller.is_any_wanted.load(Relaxed) && files.test_one_removed() {}
            poller.add_wanted(&mut polled);
        }
        let end = Instant::now() + YIELD_INTERVAL;
        while Instant::now() < end {
            let has_served = (0..LOOKS_PER_READING).any(|_| {
                std::hint::spin_loop();
                polled.iter_mut().fold(false, |any, polled| polled.poll(engine, stubs) | any)
            });
            if !has_served {
                files.test_one_removed();
            }
        }
        let now = Instant::now();
        polled.retain_mut(|polled| polled.credit.lasts_past(now) && !polled.stub.is_off());
        std::thread::yield_now();
        if let Some(rest) = contention.note_absence(now, Instant::now()) {
            polled.clear();
            poller.is_resting.store(true, Relaxed);
            while files.test_one_removed() {}
            std::thread::sleep(rest);
            poller.is_resting.store(false, Relaxed);
        }
    }
}

impl Polled {
    fn poll(&mut self, engine: &Engine, stubs: &Stubs) -> bool {
        let Some(buffer) = self.stub.buffer.get() else { return false };
        // A thread that has waited in vain clears this.
        buffer.set_polled(!self.stub.is_off());
        let Some(request) = buffer.take(|row| stubs.serves(row)) else { return false };
        let (tasks, tid, mut unserved) = (&engine.kernel.tasks, request.tid, Some(request));
        tasks.with_requester(&self.stub, tid, |task| unserved.take().map(|it| serve(engine, task, it)));
        unserved.into_iter().for_each(Request::decline);
        self.credit.calls += 1;
        true
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        self.stub.buffer.get().into_iter().for_each(|buffer| buffer.set_polled(false));
        self.stub.is_listed.store(false, SeqCst);
    }
}

impl Credit {
    /// For the call that woke the poller.
    fn new(now: Instant) -> Self {
        Self { until: now, calls: 1 }
    }

    fn lasts_past(&mut self, now: Instant) -> bool {
        let earned = PATIENCE * std::mem::take(&mut self.calls);
        self.until = (self.until.max(now) + earned).min(now + LONGEST_PATIENCE);
        now < self.until
    }
}

impl Contention {
    fn new(now: Instant) -> Self {
        Self { window_start: now, lost: Duration::ZERO, next_rest: SHORTEST_REST }
    }

    /// Call after each yield. Returns how long to sleep, if the processor is not spare.
    fn note_absence(&mut self, from: Instant, to: Instant) -> Option<Duration> {
        self.lost += to - from;
        if self.lost > WINDOW / 4 {
            let rest = self.next_rest;
            *self = Self { next_rest: LONGEST_REST.min(2 * rest), ..Self::new(to + rest) };
            return Some(rest);
        }
        if to > self.window_start + WINDOW {
            *self = Self::new(to);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_calls_earns_a_bounded_time_that_slow_ones_use_up() {
        let start = Instant::now();
        let polled_for = |burst: u32, gap: u64| {
            let mut credit = Credit { calls: burst, ..Credit::new(start) };
            (0..100_000).step_by(100).find(|&micros| {
                credit.calls += u32::from(micros > 0 && micros % gap == 0);
                !credit.lasts_past(start + Duration::from_micros(micros))
            })
        };
        assert_eq!([1, 3, 5000].map(|burst| polled_for(burst, u64::MAX)), [200, 600, 2000].map(Some));
        assert_eq!(polled_for(5000, 1000), Some(2400));
        assert_eq!(polled_for(1, 200), None);
    }

    #[test]
    fn rests_grow_while_the_processor_is_wanted_and_end_once_it_is_not() {
        let mut now = Instant::now();
        let mut contention = Contention::new(now);
        let mut yield_for = |spun: u64, lost: u64| {
            let from = now + Duration::from_micros(spun);
            now = from + Duration::from_micros(lost);
            let rest = contention.note_absence(from, now);
            now += rest.unwrap_or_default();
            rest.map(|rest| rest.as_millis())
        };
        assert!((0..1000).all(|_| yield_for(40, 5).is_none()));
        assert_eq!([(); 8].map(|()| yield_for(40, 3000).unwrap()), [2, 4, 8, 16, 32, 64, 128, 128]);
        assert!((0..100).all(|_| yield_for(40, 1).is_none()));
        assert_eq!((0..100).find_map(|_| yield_for(40, 40)), Some(2));
    }
}
