//! Keeps a thread that opens file after file on one processor, for a few milliseconds at a time.
//!
//! An ordinary answer hands the processor straight back to the guest. Handing in a descriptor does
//! not: the kernel wakes the guest, and then the worker, on whichever processor is idle, which costs
//! more than the rest of the call. That only happens when nothing else is going on, so only then are
//! the two held together. The guest never sees the narrowed mask.

use std::cell::Cell;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Tasks;
use crate::abi::Pid;
use crate::host::proxy;

/// How many descriptors a thread must take, with no call from another, before it is held.
const STREAK: u32 = 6;
/// After this the scheduler gets its say again, in case the thread now computes or the host is busy.
const HOLD: Duration = Duration::from_millis(8);

thread_local! {
    /// The processor that this worker is held on.
    static WORKER_HELD_ON: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Solo {
    state: Mutex<State>,
    began: Condvar,
}

#[derive(Default)]
struct State {
    tid: Pid,
    descriptors: u32,
    held: Option<Held>,
}

struct Held {
    processor: usize,
    own_mask: Vec<u8>,
}

impl Tasks {
    /// Call on a worker, before each call. `processors` is the supervisor's own mask.
    pub fn note_call(&self, tid: Pid, processors: &[u8]) {
        let mut state = self.solo.state.lock();
        if state.tid != tid {
            self.release(&mut state);
            state.tid = tid;
        }
        let wanted = state.held.as_ref().map(|held| held.processor);
        drop(state);
        if WORKER_HELD_ON.replace(wanted) != wanted {
            _ = proxy::set_affinity(0, &wanted.map_or_else(|| processors.to_vec(), only));
        }
    }

    /// Call before handing a descriptor to `tid`, which is pinned. Returns whether it is held from now.
    pub fn note_descriptor(&self, tid: Pid, mask_size: usize) -> bool {
        let mut state = self.solo.state.lock();
        state.descriptors = state.descriptors.saturating_add(1);
        if state.tid != tid || state.descriptors < STREAK || state.held.is_some() {
            return false;
        }
        let mut own_mask = vec![0; mask_size];
        let is_allowed = |mask: &[u8], processor: usize| {
            mask.get(processor / 8).is_some_and(|byte| byte >> (processor % 8) & 1 == 1)
        };
        if let (Ok(processor), Ok(_)) = (nix::sched::sched_getcpu(), proxy::affinity(tid, &mut own_mask))
            && is_allowed(&own_mask, processor)
            && proxy::set_affinity(tid, &only(processor)).is_ok()
        {
            state.held = Some(Held { processor, own_mask });
            self.solo.began.notify_one();
        }
        state.held.is_some()
    }

    /// Call before anything that reads, sets or passes on a thread's mask.
    pub fn end_solo(&self) {
        self.release(&mut self.solo.state.lock());
    }

    /// The body of the thread that ends each hold in time.
    pub fn limit_solos(&self) -> ! {
        loop {
            self.solo.began.wait_while(&mut self.solo.state.lock(), |state| state.held.is_none());
            std::thread::sleep(HOLD);
            self.end_solo();
        }
    }

    fn release(&self, state: &mut State) {
        state.descriptors = 0;
        if let Some(held) = state.held.take() {
            self.with(state.tid, |task| proxy::set_affinity(task.tid, &held.own_mask));
        }
    }
}

fn only(processor: usize) -> Vec<u8> {
    let mut mask = vec![0; processor / 8 + 1];
    mask[processor / 8] = 1 << (processor % 8);
    mask
}
