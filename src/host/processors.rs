//! The affinity mask that this process started with, and ways to narrow and restore a thread's.

use std::sync::LazyLock;

use super::proxy::{self, Plain};
use crate::kernel::abi::Pid;

/// Room for 8,192 processors, the most that Linux is built for.
pub const MASK_LIMIT: usize = 1024;

/// It is read before any mask is narrowed.
static GIVEN: LazyLock<Vec<u8>> = LazyLock::new(|| mask_of(0));

pub fn mask() -> &'static [u8] {
    &GIVEN
}

pub fn numbers() -> impl Iterator<Item = usize> {
    (0..8 * GIVEN.len()).filter(|number| GIVEN[number / 8] >> (number % 8) & 1 == 1)
}

pub fn count() -> usize {
    GIVEN.iter().map(|byte| byte.count_ones() as usize).sum::<usize>().max(1)
}

/// Whether a thread may run on all of them.
pub fn is_free(tid: Pid) -> bool {
    *GIVEN == mask_of(tid)
}

pub fn hold(tid: Pid, processor: usize) {
    let mut only = vec![0; GIVEN.len().max(processor / 8 + 1)];
    only[processor / 8] = 1 << (processor % 8);
    _ = proxy::set_affinity(tid, &only);
}

pub fn free(tid: Pid) {
    _ = proxy::set_affinity(tid, &GIVEN);
}

/// Lets a thread run on any processor but this one.
pub fn exclude(tid: Pid, processor: usize) {
    _ = proxy::set_affinity(tid, &without(&GIVEN, processor));
}

/// Moves the calling thread to another of its processors, and leaves its mask as it was.
///
/// For a thread that has just started another, which some schedulers would queue behind it.
pub fn make_way() {
    let (own, Ok(here)) = (mask_of(0), nix::sched::sched_getcpu()) else { return };
    if proxy::set_affinity(0, &without(&own, here)).is_ok() {
        _ = proxy::set_affinity(0, &own);
    }
}

fn without(mask: &[u8], processor: usize) -> Vec<u8> {
    let mut others = mask.to_vec();
    others.get_mut(processor / 8).into_iter().for_each(|byte| *byte &= !(1 << (processor % 8)));
    others
}

/// Says whether one of the supervisor's threads, on waking, waits for the one that is running to block.
/// A policy other than the usual one is the host's choice, and stays.
pub fn set_patient(tid: Pid, is_patient: bool) {
    static IS_USUAL: LazyLock<bool> =
        LazyLock::new(|| proxy::plain(Plain::GetScheduler, [0; 3]) == Ok(libc::SCHED_OTHER.into()));
    if *IS_USUAL {
        _ = proxy::set_scheduler(
            tid,
            Some(if is_patient { libc::SCHED_BATCH } else { libc::SCHED_OTHER }),
            0,
        );
    }
}

/// Wraps the body of a new thread, which would otherwise inherit a narrowed mask and patience.
pub fn unheld<T>(body: impl FnOnce() -> T) -> impl FnOnce() -> T {
    || {
        free(0);
        set_patient(0, false);
        body()
    }
}

fn mask_of(tid: Pid) -> Vec<u8> {
    let mut mask = [0; MASK_LIMIT];
    let filled = proxy::affinity(tid, &mut mask).unwrap_or(0);
    mask[..filled].to_vec()
}
