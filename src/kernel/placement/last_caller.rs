//! Which guest thread was last answered on each processor.
//!
//! An answer resumes its caller on the worker's processor. That is the caller's own, unless the worker has
//! picked up a call that was made elsewhere. Two busy threads would then share one processor for milliseconds,
//! beside an idle one.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::host::processors;
use crate::kernel::abi::Pid;

/// Each has a cache line of its own, and only its own processor writes to it.
#[derive(Default)]
#[repr(align(64))]
struct Processor {
    owner: AtomicI32,
    /// The thread that was last refused, unless the owner has called since.
    refused: AtomicI32,
}

/// Call before answering `tid`. Whether another guest thread is using this processor.
pub fn is_processor_taken(tid: Pid) -> bool {
    static ALL: LazyLock<Vec<Processor>> = LazyLock::new(|| {
        (0..=processors::numbers().last().unwrap_or(0)).map(|_| Processor::default()).collect()
    });
    nix::sched::sched_getcpu().ok().and_then(|number| ALL.get(number)).is_some_and(|here| !here.claim(tid))
}

impl Processor {
    /// Whether `tid` may stay. One that comes twice in a row becomes the owner.
    fn claim(&self, tid: Pid) -> bool {
        let may_stay = [0, tid].contains(&self.owner.load(Relaxed)) || self.refused.load(Relaxed) == tid;
        if may_stay {
            self.owner.store(tid, Relaxed);
        }
        self.refused.store(if may_stay { 0 } else { tid }, Relaxed);
        may_stay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processor_changes_hands_only_once_its_owner_is_silent() {
        let processor = Processor::default();
        let stays = [7, 8, 7, 8, 7, 8, 8, 8, 7].map(|tid| processor.claim(tid));
        assert_eq!(stays, [true, false, true, false, true, false, true, true, false]);
    }
}
