//! Sets the CPU affinity of the supervisor's threads and of the guest's. It affects only speed.
//!
//! An ordinary answer hands the processor straight back to the guest. A descriptor handed in and a
//! ptrace stop do not: the kernel wakes the other side on whichever processor is idle, which costs
//! more than the rest of the call. So while only one guest thread makes calls, it is *held* on one
//! processor with the threads that serve it, for some milliseconds at a time. The guest never sees the
//! narrowed mask. A call that changes no affinity touches only atomics in this file.

mod last_caller;
mod receivers;

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use self::last_caller::is_processor_taken;
use self::receivers::Receivers;
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::processors;
use crate::kernel::abi::Pid;
use crate::kernel::sync::{Condvar, Mutex};

/// How many calls must pass after threads have run side by side before one is held again.
const CALLS_AFTER_OVERLAP: u32 = 16;
/// How many pass between two holds, so that the scheduler can choose another processor.
const CALLS_BETWEEN_HOLDS: u32 = 4;
/// Bounds the loss if the thread now computes on a processor that others want.
const HOLD: Duration = Duration::from_millis(8);
/// Bounds the loss if a parent does not wait for its child after all. A timer is cheaper to set if it ends after
/// the kernel's next tick.
const HOLD_WITH_PARENT: Duration = Duration::from_millis(5);
/// This many calls renew a hold, up to the longest.
const RENEWING_CALLS: u32 = 64;
const LONGEST_HOLD: Duration = Duration::from_millis(50);

const NOBODY: Pid = 0;
const FREE: i32 = -1;
const SPREAD: i32 = -2;

#[derive(Default)]
pub struct Placement {
    state: Mutex<State>,
    released: Condvar,
    pub receivers: Receivers,
    /// Has the tracer call `release_if_due`. Without one, no affinity is ever narrowed.
    timer: Option<InterruptTimer>,
    /// Only two workers wait for a call at a time. With more processors, they would often be the wrong ones.
    may_spread: bool,
    /// `State::mode`, for reading without the lock: `FREE`, `SPREAD`, or a hold's guest, who may be `NOBODY`.
    summary: AtomicI32,
    /// The thread that is expected to call next, if it is alive.
    next_caller: AtomicI32,
    calls_to_wait: AtomicU32,
    calls_in_hold: AtomicU32,
    /// The worker that answers during a hold. It needs no waking, since the guest has only preempted it.
    held_worker: AtomicI32,
}

#[derive(Default)]
struct State {
    /// The tracer and the threads of its work queue.
    tracers: Vec<Pid>,
    workers: Vec<Pid>,
    mode: Mode,
}

#[derive(Default)]
enum Mode {
    #[default]
    Free,
    /// Each worker has a processor of its own, so that one busy caller cannot draw them all to its side.
    Spread,
    Held(Hold),
}

/// No thread in it has been reaped.
struct Hold {
    processor: usize,
    began: Instant,
    until: Instant,
    guest: Option<Pid>,
    /// Takes the guest's place when that ends.
    parent: Option<Pid>,
}

/// How many workers suit this many guest threads, if they run side by side.
pub fn workers_for(threads: usize) -> usize {
    let runners = threads.min(processors::count());
    // A call then nearly always finds one waiting, which comes to the caller's processor.
    if processors::count() == 2 { runners } else { 2 * runners }
}

impl Placement {
    pub fn new(timer: Option<InterruptTimer>) -> Self {
        let may_spread = timer.is_some() && processors::count() == 2;
        Self { timer, may_spread, summary: FREE.into(), ..Self::default() }
    }

    pub fn add_tracer(&self, tid: Pid) {
        let mut state = self.state.lock();
        state.tracers.push(tid);
        state.mode.apply(tid, None);
    }

    pub fn add_worker(&self, tid: Pid) {
        let mut state = self.state.lock();
        state.mode.apply(tid, Some(state.workers.len()));
        state.mode.apply_patience(tid);
        state.workers.push(tid);
    }

    /// Keeps all workers but one waiting while a hold lasts. Precondition: the caller has nothing pinned.
    pub fn wait_if_spare(&self, worker: Pid) {
        let claim = || self.held_worker.compare_exchange(NOBODY, worker, Relaxed, Relaxed);
        let is_spare = || self.summary.load(Relaxed) >= NOBODY && claim().is_err_and(|held| held != worker);
        if is_spare() {
            self.state.lock().wait_while(&self.released, |_| is_spare());
        }
    }

    /// Call for each trapped call. Returns whether threads seem to run side by side.
    pub fn note_call(&self, tid: Pid) -> bool {
        let summary = self.summary.load(Relaxed);
        if ![NOBODY, tid].contains(&self.next_caller.swap(tid, Relaxed)) {
            self.calls_to_wait.store(CALLS_AFTER_OVERLAP, Relaxed);
            let mode = if self.may_spread { Mode::Spread } else { Mode::Free };
            if summary != mode.summary() {
                self.switch(&mut self.state.lock(), mode);
            }
            return true;
        }
        if summary < NOBODY {
            let left = self.calls_to_wait.load(Relaxed).saturating_sub(1);
            self.calls_to_wait.store(left, Relaxed);
            if left == 0 && summary == SPREAD {
                self.switch(&mut self.state.lock(), Mode::Free);
            }
        } else if ![NOBODY, tid].contains(&summary) {
            self.switch(&mut self.state.lock(), Mode::Free);
        } else if self.calls_in_hold.fetch_add(1, Relaxed) + 1 == RENEWING_CALLS
            && let Mode::Held(hold) = &mut self.state.lock().mode
        {
            hold.parent.take().into_iter().for_each(processors::free);
            self.renew(hold, HOLD);
        }
        false
    }

    /// Call before a costly exchange with `tid`, which is pinned or stopped. Returns whether it is held.
    pub fn try_hold(&self, tid: Pid) -> bool {
        let is_alone = || (self.next_caller.load(Relaxed), self.calls_to_wait.load(Relaxed)) == (tid, 0);
        let held = || self.summary.load(Relaxed);
        if held() > NOBODY || self.timer.is_none() || !is_alone() {
            return held() == tid;
        }
        let state = &mut *self.state.lock();
        let may_hold = held() <= NOBODY && is_alone() && processors::is_free(tid);
        let (true, Ok(processor)) = (may_hold, nix::sched::sched_getcpu()) else { return held() == tid };
        if held() < NOBODY {
            let began = Instant::now();
            let mut hold = Hold { processor, began, until: began, guest: None, parent: None };
            self.renew(&mut hold, HOLD);
            self.held_worker.store(NOBODY, Relaxed);
            self.switch(state, Mode::Held(hold));
        }
        if let Mode::Held(hold) = &mut state.mode {
            processors::hold(tid, hold.processor);
            self.set_guest(hold, Some(tid));
        }
        true
    }

    /// Expects the next call from a new process, which has yet to run. `was_held` is what `try_hold` said
    /// before the fork.
    pub fn pass_to_child(&self, parent: Pid, child: Pid, was_held: bool) {
        _ = self.next_caller.compare_exchange(parent, child, Relaxed, Relaxed);
        match &mut self.state.lock().mode {
            Mode::Held(hold) if was_held && hold.guest == Some(parent) => {
                self.set_guest(hold, Some(child));
                hold.parent.replace(parent).into_iter().for_each(processors::free);
                self.renew(hold, HOLD_WITH_PARENT);
            }
            _ if was_held => processors::free(child),
            _ => {}
        }
    }

    /// Call before a thread's id is freed.
    pub fn forget(&self, tid: Pid) {
        _ = self.next_caller.compare_exchange(tid, NOBODY, Relaxed, Relaxed);
        if let Mode::Held(hold) = &mut self.state.lock().mode {
            hold.parent.take_if(|parent| *parent == tid);
            if hold.guest == Some(tid) {
                let parent = hold.parent.take();
                self.set_guest(hold, parent);
            }
        }
    }

    /// Call before anything else that reads, sets or passes on a thread's mask.
    pub fn release(&self) {
        let mut state = self.state.lock();
        self.calls_to_wait.fetch_max(CALLS_BETWEEN_HOLDS, Relaxed);
        if matches!(state.mode, Mode::Held(_)) {
            self.switch(&mut state, Mode::Free);
        }
    }

    pub fn release_if_due(&self) {
        let is_due = || matches!(&self.state.lock().mode, Mode::Held(hold) if hold.until <= Instant::now());
        if self.timer.as_ref().is_some_and(InterruptTimer::is_armed) && is_due() {
            self.release();
        }
    }

    fn set_guest(&self, hold: &mut Hold, guest: Option<Pid>) {
        hold.guest = guest;
        self.summary.store(guest.unwrap_or(NOBODY), Relaxed);
    }

    fn renew(&self, hold: &mut Hold, length: Duration) {
        let now = Instant::now();
        hold.until = (now + length).min(hold.began + LONGEST_HOLD);
        self.calls_in_hold.store(0, Relaxed);
        self.timer.iter().for_each(|timer| timer.fire_after(hold.until.saturating_duration_since(now)));
    }

    fn switch(&self, state: &mut State, mode: Mode) {
        let moves_tracers = self.summary.swap(mode.summary(), Relaxed).max(mode.summary()) >= NOBODY;
        if let Mode::Held(Hold { guest, parent, .. }) = std::mem::replace(&mut state.mode, mode) {
            guest.into_iter().chain(parent).for_each(processors::free);
            self.timer.iter().for_each(InterruptTimer::disarm);
        }
        state.tracers.iter().filter(|_| moves_tracers).for_each(|&tid| state.mode.apply(tid, None));
        state.workers.iter().filter(|_| moves_tracers).for_each(|&tid| state.mode.apply_patience(tid));
        state.workers.iter().enumerate().for_each(|(index, &tid)| state.mode.apply(tid, Some(index)));
        self.released.notify_all();
    }
}

impl Mode {
    fn summary(&self) -> i32 {
        match self {
            Self::Free => FREE,
            Self::Spread => SPREAD,
            Self::Held(hold) => hold.guest.unwrap_or(NOBODY),
        }
    }

    /// A worker wakes once the guest has taken its descriptor. During a hold it can wait for the next call, which
    /// saves two switches.
    fn apply_patience(&self, worker: Pid) {
        processors::set_patient(worker, matches!(self, Self::Held(_)));
    }

    /// Sets the affinity of one of the supervisor's threads. `worker` is its index, if it is one.
    fn apply(&self, tid: Pid, worker: Option<usize>) {
        let processor = match self {
            Self::Free => None,
            Self::Spread => worker.and_then(|index| processors::numbers().nth(index)),
            Self::Held(hold) => Some(hold.processor),
        };
        processor.map_or_else(|| processors::free(tid), |processor| processors::hold(tid, processor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_calls_take_no_lock() {
        let placement = Placement::new(None);
        // In a debug build, a second attempt on this lock panics.
        let _locked = placement.state.lock();
        let overlaps = [7, 7, 8, 7, 7].map(|tid| placement.note_call(tid));
        assert_eq!(overlaps, [false, false, true, true, false]);
        assert!(!placement.try_hold(7));
        placement.wait_if_spare(1);
        placement.release_if_due();
    }
}
