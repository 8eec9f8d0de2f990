//! Which guest thread was last answered on each processor.
//!
//! An answer resumes its caller on the worker's processor. That is the caller's own, unless the worker has
//! picked up a call that was made elsewhere. Two busy threads would then share one processor for milliseconds,
//! beside an idle one.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::kernel::abi::Pid;

pub struct Seats(Box<[Seat]>);

/// Each has a cache line of its own, and only its own processor writes to it.
#[derive(Default)]
#[repr(align(64))]
struct Seat {
    owner: AtomicI32,
    /// Has been turned away, and the owner has not called since.
    visitor: AtomicI32,
}

impl Seats {
    pub fn new(processors: usize) -> Self {
        Self(std::iter::repeat_with(Seat::default).take(processors).collect())
    }

    /// Whether `tid` may stay on `processor`. One that comes twice in a row takes the seat over.
    pub fn claim(&self, processor: usize, tid: Pid) -> bool {
        let Some(Seat { owner, visitor }) = self.0.get(processor) else { return true };
        let may_stay = [0, tid].contains(&owner.load(Relaxed)) || visitor.load(Relaxed) == tid;
        if may_stay {
            owner.store(tid, Relaxed);
        }
        visitor.store(if may_stay { 0 } else { tid }, Relaxed);
        may_stay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seat_changes_hands_only_once_its_owner_is_silent() {
        let seats = Seats::new(2);
        let stays = [7, 8, 7, 8, 7, 8, 8, 8, 7].map(|tid| seats.claim(0, tid));
        assert_eq!(stays, [true, false, true, false, true, false, true, true, false]);
        assert!(seats.claim(1, 7) && seats.claim(2, 7));
    }
}
