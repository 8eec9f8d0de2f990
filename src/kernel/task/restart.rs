//! Emulated calls that cannot finish at once. The thread makes such a call again, and it carries on.

use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::host::wait_queue::Waker;
use crate::kernel::arch::Registers;
use crate::kernel::vfs::PendingFifo;

/// When the thread makes its call again.
pub enum Restart {
    /// After any signal that is pending.
    Now,
    AfterSleep(Sleep),
    AfterSyscall(InjectedSyscall),
}

/// The thread waits in the host kernel, where signals reach it.
pub struct Sleep {
    pub waker: Arc<Waker>,
    pub deadline: Option<Instant>,
}

/// A `recvfrom` on a socket that only the thread holds. It is a direct call with the thread's own rights.
/// It never waits, and a signal can cancel it.
pub struct InjectedSyscall {
    pub fd: RawFd,
    /// Its address and size. With none, one byte is read and thrown away.
    pub buffer: Option<(u64, u64)>,
    pub flags: i32,
    /// As the kernel gave it, if the call was made.
    pub result: Arc<OnceLock<i64>>,
}

pub struct RestartBlock {
    /// The number and arguments. A different call abandons this one.
    pub call: (u64, [u64; 6]),
    pub continuation: Continuation,
    /// The call site, if a signal has ended the sleep. The call may then fail with `EINTR`.
    pub interrupted_at: Option<[u64; 3]>,
}

/// What a handler leaves for its next attempt.
#[derive(Default)]
pub enum Continuation {
    #[default]
    None,
    Fifo(PendingFifo),
    Socket(SocketWait),
}

#[derive(Default)]
pub struct SocketWait {
    pub deadline: Option<Instant>,
    pub token_reads: u32,
    /// What the read of a datagram returned.
    pub received: Arc<OnceLock<i64>>,
}

impl Sleep {
    pub fn is_over(&self) -> bool {
        self.waker.is_woken() || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

impl InjectedSyscall {
    /// Turns the registers of a call that is about to be restarted into those of this one.
    pub fn registers(&self, mut own: Registers) -> Registers {
        let (buffer, size) = self.buffer.unwrap_or((own.spare_stack_byte(), 1));
        own.set_call_number(libc::SYS_recvfrom);
        own.set_args([self.fd as u64, buffer, size, (self.flags | libc::MSG_DONTWAIT) as u64, 0, 0]);
        own
    }
}
