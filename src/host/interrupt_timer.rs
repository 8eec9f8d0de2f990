//! A timer whose signal gets a thread out of `waitid`, which nothing but a signal can do.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::unistd::{getpid, gettid};

use crate::kernel::abi::{Errno, Pid};

const SIGNAL: i32 = libc::SIGURG;
/// One signal could arrive just before the thread starts to wait, so it repeats until the timer is disarmed.
const REPEAT: Duration = Duration::from_micros(250);
/// When the timer follows up a signal that was sent directly. It is later than the kernel's next tick, so setting
/// it does not reprogram the hardware, which is slow in a virtual machine.
const BACKSTOP: Duration = Duration::from_millis(5);
/// Zero would disarm it.
const AT_ONCE: Duration = Duration::from_nanos(1);

pub struct InterruptTimer {
    timer: i32,
    thread: Pid,
    is_armed: AtomicBool,
    is_waiting: AtomicBool,
}

extern "C" fn do_nothing(_: i32) {}

impl InterruptTimer {
    /// Makes a timer that interrupts the calling thread.
    pub fn for_this_thread() -> Result<Self, Errno> {
        let (mut timer, thread) = (0, gettid().as_raw());
        // SAFETY: both structures are valid as zeroes, and the handler is safe anywhere.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as extern "C" fn(i32) as usize;
            Errno::result(libc::sigaction(SIGNAL, &action, std::ptr::null_mut()))?;
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
            event.sigev_notify_thread_id = thread;
            Errno::result(libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_MONOTONIC,
                &event,
                &raw mut timer,
            ))?;
        }
        Ok(Self { timer, thread, is_armed: false.into(), is_waiting: false.into() })
    }

    /// Interrupts the thread's [`wait`](Self::wait), or else its next one.
    pub fn fire(&self) {
        self.is_armed.store(true, SeqCst);
        if self.is_waiting.load(SeqCst) {
            self.set(BACKSTOP);
            // SAFETY: takes only numbers.
            unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), self.thread, SIGNAL) };
        }
    }

    /// For the timer's own thread. `block` makes the call that [`fire`](Self::fire) is to interrupt.
    pub fn wait<T>(&self, block: impl FnOnce() -> T) -> T {
        self.is_waiting.store(true, SeqCst);
        if self.is_armed() {
            self.set(AT_ONCE);
        }
        let result = block();
        self.is_waiting.store(false, SeqCst);
        result
    }

    /// Replaces whatever time was set before.
    pub fn fire_after(&self, delay: Duration) {
        self.is_armed.store(true, SeqCst);
        self.set(delay.max(AT_ONCE));
    }

    /// Whether it has been set since it was last disarmed. It costs no syscall.
    pub fn is_armed(&self) -> bool {
        self.is_armed.load(SeqCst)
    }

    /// Look for work after this call, not before it, or some could be missed.
    pub fn disarm(&self) {
        self.is_armed.store(false, SeqCst);
        self.set(Duration::ZERO);
    }

    fn set(&self, first: Duration) {
        let timespec = |time: Duration| *nix::sys::time::TimeSpec::from_duration(time).as_ref();
        let times = libc::itimerspec { it_value: timespec(first), it_interval: timespec(REPEAT) };
        // SAFETY: the kernel only reads `times`.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.timer, 0, &times, 0usize) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wait_is_missed_whenever_the_timer_is_fired() {
        let (timer, turn) = (InterruptTimer::for_this_thread().unwrap(), std::sync::Barrier::new(2));
        let wait = || {
            // The last turn's signal may still be on its way.
            loop {
                assert_eq!(timer.wait(|| nix::poll::poll(&mut [], 10_000u16)), Err(Errno::EINTR));
                if timer.is_armed() {
                    return timer.disarm();
                }
            }
        };
        timer.fire();
        wait();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for spins in 0..500 {
                    turn.wait();
                    (0..spins).for_each(|_| std::hint::spin_loop());
                    timer.fire();
                }
            });
            for _ in 0..500 {
                turn.wait();
                wait();
            }
        });
    }
}
