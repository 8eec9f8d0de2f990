//! Takes and releases priority-inheritance futexes with plain waits and wakes. No priority is inherited.
//!
//! The supervisor cannot change a guest's word atomically. So once it has checked such a call, it sends the
//! thread here, long after the program has started. All of this is what the thread could do by itself.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::sys::{self, FUTEX};

const WAIT: u64 = 0;
const WAKE: u64 = 1;
const WAKE_OP: u64 = 5;
const UNLOCK_PI: u64 = 7;
const PRIVATE: u64 = 128;
/// For `WAKE_OP`: adds zero, and wakes only if the word has all its bits set.
const ADD_NOTHING: u64 = 1 << 28 | 0xfff;

const WAITERS: u32 = 1 << 31;
const OWNER: u32 = (1 << 30) - 1;

/// Gives the call's result, or its number if the thread is to make it again. The supervisor then looks
/// at the deadline and the owner anew, since the death of an owner wakes nobody.
///
/// # Safety
/// `address` is aligned, and the program uses it as a futex.
pub unsafe fn operate(address: *mut u32, op: u64, tid: u32, nanoseconds: u64) -> i64 {
    let futex = |address: *const u32, command, [value, timeout, other, change]: [u64; 4]| {
        // SAFETY: these commands change no memory.
        unsafe { sys::call(FUTEX, [address as u64, command, value, timeout, other, change]) }
    };
    // A word that cannot be written gives `EFAULT`, and no signal.
    let probed = futex(&tid, WAKE_OP | PRIVATE, [0, 0, address as u64, ADD_NOTHING]);
    if probed == sys::EFAULT {
        return probed;
    }
    // SAFETY: the caller's promise. As soon as it is released, another thread may free it.
    let word = || unsafe { AtomicU32::from_ptr(address) };
    if op as u8 as u64 & !PRIVATE == UNLOCK_PI {
        word().store(0, Release);
        futex(address, WAKE | op & PRIVATE, [1, 0, 0, 0]);
        return 0;
    }
    let Err(held) = take(word(), tid) else { return 0 };
    let timeout = [0, nanoseconds];
    let was_woken = futex(address, WAIT | op & PRIVATE, [held.into(), timeout.as_ptr() as u64, 0, 0]) == 0;
    // Only one waiter is woken, so it must leave the mark for the others.
    let mark = if was_woken { WAITERS } else { 0 };
    if take(word(), tid | mark).is_ok() { 0 } else { FUTEX as i64 }
}

/// Adds `owner` to a word that has none. Otherwise marks it as waited for, and returns its new value.
///
/// On arm64 an atomic update never succeeds in single steps. So it lies where the tracer goes from call to call.
#[cfg_attr(target_arch = "aarch64", unsafe(link_section = ".between_calls"), inline(never))]
fn take(word: &AtomicU32, owner: u32) -> Result<(), u32> {
    let change = |old| Some(old | if old & OWNER == 0 { owner } else { WAITERS });
    let (Ok(old) | Err(old)) = word.fetch_update(AcqRel, Acquire, change);
    if old & OWNER == 0 { Ok(()) } else { Err(old | WAITERS) }
}
