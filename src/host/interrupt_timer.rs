//! A timer whose signal gets a thread out of `waitid`, which nothing but a signal can do.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::kernel::abi::Errno;

const SIGNAL: i32 = libc::SIGURG;
/// One signal could arrive just before the thread starts to wait, so it repeats until the timer is disarmed.
const REPEAT: Duration = Duration::from_micros(250);

pub struct InterruptTimer {
    timer: i32,
    is_armed: AtomicBool,
}

extern "C" fn do_nothing(_: i32) {}

impl InterruptTimer {
    /// Makes a timer that interrupts the calling thread.
    pub fn for_this_thread() -> Result<Self, Errno> {
        let mut timer = 0;
        // SAFETY: both structures are valid as zeroes, and the handler is safe anywhere.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as extern "C" fn(i32) as usize;
            Errno::result(libc::sigaction(SIGNAL, &action, std::ptr::null_mut()))?;
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, SIGNAL);
            event.sigev_notify_thread_id = libc::gettid();
            Errno::result(libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_MONOTONIC,
                &event,
                &raw mut timer,
            ))?;
        }
        Ok(Self { timer, is_armed: AtomicBool::new(false) })
    }

    pub fn fire(&self) {
        self.fire_after(Duration::ZERO);
    }

    /// Replaces whatever time was set before.
    pub fn fire_after(&self, delay: Duration) {
        self.is_armed.store(true, SeqCst);
        self.set(delay.max(Duration::from_nanos(1)));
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
