//! Where the tracer and the workers may run.

use crate::host::processors;
use crate::kernel::abi::Pid;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Free,
    Together(usize),
    /// Each worker has a processor of its own, so that one busy caller cannot draw them all to its side.
    Apart,
}

#[derive(Default)]
pub struct Crew {
    /// The tracer and the threads of its work queue.
    tracers: Vec<Pid>,
    workers: Vec<Pid>,
    placement: Placement,
}

/// Each call wakes every worker that waits. Beyond two processors, most of those wake-ups would be of idle ones.
fn may_be_apart() -> bool {
    processors::count() == 2
}

/// How many workers suit this many guest threads, if they run side by side.
pub fn workers_for(threads: usize) -> usize {
    let runners = threads.min(processors::count());
    // A call then nearly always finds one waiting, which comes to the caller's processor.
    if may_be_apart() { runners } else { 2 * runners }
}

impl Crew {
    pub fn add_tracer(&mut self, tid: Pid) {
        self.tracers.push(tid);
        self.place_tracer(tid);
    }

    pub fn add_worker(&mut self, tid: Pid) {
        self.workers.push(tid);
        self.place_worker(self.workers.len() - 1);
    }

    pub fn place(&mut self, placement: Placement) {
        let placement =
            if placement == Placement::Apart && !may_be_apart() { Placement::Free } else { placement };
        let before = std::mem::replace(&mut self.placement, placement);
        if before == placement {
            return;
        }
        if [before, placement].iter().any(|placement| matches!(placement, Placement::Together(_))) {
            self.tracers.iter().for_each(|&tid| self.place_tracer(tid));
        }
        (0..self.workers.len()).for_each(|index| self.place_worker(index));
    }

    fn place_tracer(&self, tid: Pid) {
        match self.placement {
            Placement::Together(processor) => processors::hold(tid, processor),
            _ => processors::free(tid),
        }
    }

    fn place_worker(&self, index: usize) {
        let processor = match self.placement {
            Placement::Free => None,
            Placement::Together(processor) => Some(processor),
            Placement::Apart => processors::numbers().nth(index),
        };
        match processor {
            Some(processor) => processors::hold(self.workers[index], processor),
            None => processors::free(self.workers[index]),
        }
    }
}
