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
use super::patience::{Contention, Credit, PATIENCE};
use super::requests::serve;
use crate::host::processors;
use crate::kernel::abi::Pid;
use crate::kernel::supervisor::engine::Engine;
use crate::kernel::sync::{Condvar, Mutex};
use crate::kernel::task::{Request, Stub};

/// How often it offers its processor to other threads.
const YIELD_INTERVAL: Duration = Duration::from_micros(100);
/// After this many looks without a request, about as long as freeing a file takes, it counts as idle.
const LOOKS_UNTIL_IDLE: usize = 512;
/// A poller that is never idle frees removed files this often.
const FREEING_INTERVAL: Duration = Duration::from_millis(50);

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

impl Poller {
    /// Call when a process with a buffer has trapped.
    pub fn on_trap(&self, engine: &Arc<Engine>, stub: &Arc<Stub>) {
        if !stub.buffer.get().is_some_and(|buffer| buffer.take_miss()) {
            return;
        }
        let now = Instant::now();
        let is_in_run = stub.last_miss.lock().replace(now).is_some_and(|last| now < last + PATIENCE);
        if is_in_run {
            self.wake(engine, stub);
        }
    }

    /// Has the buffer polled.
    pub fn wake(&self, engine: &Arc<Engine>, stub: &Arc<Stub>) {
        if stub.is_listed.swap(true, SeqCst) {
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
    let (mut polled, mut contention, mut freed_at) =
        (Vec::new(), Contention::new(Instant::now()), Instant::now());
    loop {
        if polled.is_empty() || poller.is_any_wanted.load(Relaxed) {
            poller.add_wanted(&mut polled);
        }
        let end = Instant::now() + YIELD_INTERVAL;
        while Instant::now() < end {
            if !(0..LOOKS_UNTIL_IDLE).any(|_| poll_each(&mut polled, engine, stubs)) {
                files.test_one_removed();
            }
        }
        let now = Instant::now();
        polled.retain_mut(|polled| polled.credit.lasts_past(now) && !polled.stub.is_off());
        std::thread::yield_now();
        let rest = contention.note_absence(now, Instant::now());
        if rest.is_some() {
            polled.clear();
        }
        if polled.is_empty() || now > freed_at + FREEING_INTERVAL {
            freed_at = now;
            files.test_all_removed();
        }
        if let Some(rest) = rest {
            poller.is_resting.store(true, Relaxed);
            std::thread::sleep(rest);
            poller.is_resting.store(false, Relaxed);
        }
    }
}

/// Returns whether any had a request.
fn poll_each(polled: &mut [Polled], engine: &Engine, stubs: &Stubs) -> bool {
    std::hint::spin_loop();
    polled.iter_mut().fold(false, |had_any, polled| polled.poll(engine, stubs) | had_any)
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
        self.credit.note_call();
        true
    }
}

impl Drop for Polled {
    fn drop(&mut self) {
        self.stub.buffer.get().into_iter().for_each(|buffer| buffer.set_polled(false));
        self.stub.is_listed.store(false, SeqCst);
    }
}
