//! Gets a thread out of `waitid`, which nothing but a signal can do.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crate::kernel::abi::Errno;

const SIGNAL: i32 = libc::SIGURG;
/// One signal could arrive just before the thread starts to wait, so the bell rings until answered.
const REPEAT: Duration = Duration::from_micros(250);

pub struct Doorbell {
    timer: i32,
    is_ringing: AtomicBool,
}

extern "C" fn do_nothing(_: i32) {}

impl Doorbell {
    /// Makes a bell that interrupts the calling thread.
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
        Ok(Self { timer, is_ringing: AtomicBool::new(false) })
    }

    pub fn ring(&self) {
        self.ring_after(Duration::ZERO);
    }

    /// Replaces whatever time was set before.
    pub fn ring_after(&self, delay: Duration) {
        self.is_ringing.store(true, SeqCst);
        self.set(delay.max(Duration::from_nanos(1)));
    }

    /// Whether a ring may be waiting. It costs no syscall.
    pub fn is_ringing(&self) -> bool {
        self.is_ringing.load(SeqCst)
    }

    /// Silences the bell. Look for work after this, not before, and none is missed.
    pub fn answer(&self) {
        self.is_ringing.store(false, SeqCst);
        self.set(Duration::ZERO);
    }

    fn set(&self, first: Duration) {
        let timespec = |time: Duration| *nix::sys::time::TimeSpec::from_duration(time).as_ref();
        let times = libc::itimerspec { it_value: timespec(first), it_interval: timespec(REPEAT) };
        // SAFETY: the kernel only reads `times`.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.timer, 0, &times, 0usize) };
    }
}
