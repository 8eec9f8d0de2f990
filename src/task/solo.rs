//! Keeps a guest that does one thing at a time on one processor with the threads that serve it.
//!
//! An ordinary answer hands the processor straight back to the guest. A descriptor handed in and a
//! ptrace stop do not: the kernel wakes the other side on whichever processor is idle, which costs
//! more than the rest of the call. So for a few milliseconds at a time, and only while no second
//! thread makes calls, all of them are held together. The guest never sees the narrowed mask.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::abi::Pid;
use crate::host::doorbell::Doorbell;
use crate::host::processors;

/// How many calls must pass after threads have run side by side before one is held again.
const CALM: u32 = 16;
/// How many pass freely between two holds, so that the scheduler can choose another processor.
const BREAK: u32 = 4;
/// Bounds the loss if the thread now computes on a processor that others want.
const HOLD: Duration = Duration::from_millis(8);

pub struct Solo {
    state: Mutex<State>,
    /// Has the tracer call `end_if_due`.
    alarm: Arc<Doorbell>,
}

#[derive(Default)]
struct State {
    /// The thread that is expected to call next. After its death, any is.
    turn: Option<Pid>,
    calls_to_wait: u32,
    /// The tracer and the workers.
    servers: Vec<Pid>,
    hold: Option<Hold>,
}

struct Hold {
    processor: usize,
    until: Instant,
    /// Only one is ever held, so that no two share a processor by force. It has not been reaped.
    guest: Option<Pid>,
}

impl Solo {
    pub fn new(alarm: Arc<Doorbell>) -> Self {
        Self { state: Mutex::default(), alarm }
    }

    /// Counts the calling thread among those that are held with the guest.
    pub fn enlist(&self) {
        let mut state = self.state.lock();
        state.servers.push(nix::unistd::gettid().as_raw());
        match &state.hold {
            Some(hold) => processors::hold(0, hold.processor),
            None => processors::free(0),
        }
    }

    /// Call for each trapped call. Returns whether threads seem to run side by side.
    pub fn note_call(&self, tid: Pid) -> bool {
        let mut state = self.state.lock();
        let is_out_of_turn = state.turn.replace(tid).is_some_and(|expected| expected != tid);
        if is_out_of_turn {
            self.release(&mut state, CALM);
        } else {
            state.calls_to_wait = state.calls_to_wait.saturating_sub(1);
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
        if !is_alone || processors::count() == 1 || !processors::is_free(tid) {
            return false;
        }
        let Ok(processor) = nix::sched::sched_getcpu() else { return false };
        let hold = state.hold.get_or_insert_with(|| {
            state.servers.iter().for_each(|&server| processors::hold(server, processor));
            let until = Instant::now() + HOLD;
            self.alarm.ring_after(HOLD);
            Hold { processor, until, guest: None }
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
                hold.guest = Some(child);
                processors::free(parent);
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
            hold.guest.take_if(|guest| *guest == tid);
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

    fn release(&self, state: &mut State, calls_to_wait: u32) {
        state.calls_to_wait = state.calls_to_wait.max(calls_to_wait);
        if let Some(hold) = state.hold.take() {
            hold.guest.iter().chain(&state.servers).for_each(|&thread| processors::free(thread));
            self.alarm.answer();
        }
    }
}
