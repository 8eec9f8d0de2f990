//! Keeps a guest that does one thing at a time on one processor with the threads that serve it.
//!
//! An ordinary answer hands the processor straight back to the guest. A descriptor handed in and a
//! ptrace stop do not: the kernel wakes the other side on whichever processor is idle, which costs
//! more than the rest of the call. So for some milliseconds at a time, and only while no second
//! thread makes calls, all of them are held together. The guest never sees the narrowed mask.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::crew::{Crew, Placement};
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::processors;
use crate::kernel::abi::Pid;

/// How many calls must pass after threads have run side by side before one is held again.
const CALM: u32 = 16;
/// How many pass freely between two holds, so that the scheduler can choose another processor.
const BREAK: u32 = 4;
/// Bounds the loss if the thread now computes on a processor that others want.
const HOLD: Duration = Duration::from_millis(8);
/// Bounds the loss if a parent does not wait for its child after all.
const HOLD_WITH_PARENT: Duration = Duration::from_millis(3);
/// This many calls renew a hold, up to the longest.
const RENEWING_CALLS: u32 = 64;
const LONGEST_HOLD: Duration = Duration::from_millis(50);

pub struct Solo {
    state: Mutex<State>,
    ended: Condvar,
    /// Has the tracer call `end_if_due`. Without one, nothing is ever held.
    alarm: Option<InterruptTimer>,
}

#[derive(Default)]
struct State {
    /// The thread that is expected to call next. After its death, any is.
    turn: Option<Pid>,
    calls_to_wait: u32,
    crew: Crew,
    hold: Option<Hold>,
}

/// No thread in it has been reaped.
struct Hold {
    processor: usize,
    began: Instant,
    until: Instant,
    calls: u32,
    guest: Option<Pid>,
    /// Takes the guest's place when that ends.
    parent: Option<Pid>,
    /// The one that answers. It needs no waking, since the guest has only preempted it.
    worker: Option<Pid>,
}

impl Solo {
    pub fn new(alarm: Option<InterruptTimer>) -> Self {
        Self { state: Mutex::default(), ended: Condvar::new(), alarm }
    }

    pub fn add_tracer(&self, tid: Pid) {
        self.state.lock().crew.add_tracer(tid);
    }

    pub fn add_worker(&self, tid: Pid) {
        self.state.lock().crew.add_worker(tid);
    }

    /// Keeps all workers but one waiting while a hold lasts. Precondition: the caller has nothing pinned.
    pub fn rest_if_spare(&self, worker: Pid) {
        let is_spare = |hold: &mut Hold| *hold.worker.get_or_insert(worker) != worker;
        self.ended.wait_while(&mut self.state.lock(), |state| state.hold.as_mut().is_some_and(is_spare));
    }

    /// Call for each trapped call. Returns whether threads seem to run side by side.
    pub fn note_call(&self, tid: Pid) -> bool {
        let state = &mut *self.state.lock();
        let is_out_of_turn = state.turn.replace(tid).is_some_and(|expected| expected != tid);
        match &mut state.hold {
            _ if is_out_of_turn => {
                self.release(state, CALM);
                if self.alarm.is_some() {
                    state.crew.place(Placement::Apart);
                }
            }
            Some(hold) if hold.guest.is_some_and(|guest| guest != tid) => self.release(state, 0),
            Some(hold) => {
                hold.calls = (hold.calls + 1) % RENEWING_CALLS;
                if hold.calls == 0 {
                    hold.parent.take().into_iter().for_each(processors::free);
                    self.renew(hold, HOLD);
                }
            }
            None => {
                state.calls_to_wait = state.calls_to_wait.saturating_sub(1);
                if state.calls_to_wait == 0 {
                    state.crew.place(Placement::Free);
                }
            }
        }
        is_out_of_turn
    }

    /// Call before a costly exchange with `tid`, which is pinned or stopped. Returns whether it is held.
    pub fn begin(&self, tid: Pid) -> bool {
        let state = &mut *self.state.lock();
        if let Some(guest) = state.hold.as_ref().and_then(|hold| hold.guest) {
            return guest == tid;
        }
        let is_alone = (state.turn, state.calls_to_wait) == (Some(tid), 0);
        let Some(alarm) = self.alarm.as_ref().filter(|_| is_alone && processors::is_free(tid)) else {
            return false;
        };
        let Ok(processor) = nix::sched::sched_getcpu() else { return false };
        let hold = state.hold.get_or_insert_with(|| {
            state.crew.place(Placement::Together(processor));
            let began = Instant::now();
            alarm.fire_after(HOLD);
            Hold { processor, began, until: began + HOLD, calls: 0, guest: None, parent: None, worker: None }
        });
        processors::hold(tid, hold.processor);
        hold.guest = Some(tid);
        true
    }

    /// Gives the turn to a new process, which has yet to run. `was_held` is what `begin` said before the fork.
    pub fn pass_on(&self, parent: Pid, child: Pid, was_held: bool) {
        let mut state = self.state.lock();
        if state.turn == Some(parent) {
            state.turn = Some(child);
        }
        match &mut state.hold {
            Some(hold) if was_held && hold.guest == Some(parent) => {
                (hold.guest, hold.calls) = (Some(child), 0);
                hold.parent.replace(parent).into_iter().for_each(processors::free);
                self.renew(hold, HOLD_WITH_PARENT);
            }
            _ if was_held => processors::free(child),
            _ => {}
        }
    }

    /// Call before a thread's id is freed.
    pub(super) fn forget(&self, tid: Pid) {
        let mut state = self.state.lock();
        state.turn.take_if(|turn| *turn == tid);
        if let Some(hold) = &mut state.hold {
            hold.parent.take_if(|parent| *parent == tid);
            if hold.guest == Some(tid) {
                hold.guest = hold.parent.take();
            }
        }
    }

    /// Call before anything else that reads, sets or passes on a thread's mask.
    pub fn end(&self) {
        self.release(&mut self.state.lock(), BREAK);
    }

    pub fn end_if_due(&self) {
        let mut state = self.state.lock();
        if state.hold.as_ref().is_some_and(|hold| hold.until <= Instant::now()) {
            self.release(&mut state, BREAK);
        }
    }

    fn renew(&self, hold: &mut Hold, length: Duration) {
        let now = Instant::now();
        hold.until = (now + length).min(hold.began + LONGEST_HOLD);
        self.alarm.iter().for_each(|alarm| alarm.fire_after(hold.until.saturating_duration_since(now)));
    }

    fn release(&self, state: &mut State, calls_to_wait: u32) {
        state.calls_to_wait = state.calls_to_wait.max(calls_to_wait);
        if let Some(Hold { guest, parent, .. }) = state.hold.take() {
            guest.into_iter().chain(parent).for_each(processors::free);
            state.crew.place(Placement::Free);
            self.alarm.iter().for_each(InterruptTimer::disarm);
            self.ended.notify_all();
        }
    }
}
