//! Emulated calls that cannot finish at once. The thread makes such a call again, and it carries on.

use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::Tasks;
use crate::host::wait_queue::Waker;
use crate::kernel::abi::GuestMemory;
use crate::kernel::arch::Registers;
use crate::kernel::ipc::Wait;
use crate::kernel::vfs::PendingFifo;

/// When the thread makes its call again.
pub enum Restart {
    /// After any signal that is pending.
    Now,
    /// The same, with another first argument.
    WithFirstArg(u64),
    AfterSleep(Sleep),
    AfterSyscall(InjectedSyscall),
    /// Only if the code that it is sent to wants that, or if the thread cannot be sent.
    AfterJump(Jump),
}

/// Sends a thread to code in the loader, which finishes its call with the thread's own rights.
pub struct Jump {
    pub to: u64,
    pub extra_args: [u64; 2],
    /// The thread is sent only if its stack pointer is in here.
    pub stack: Range<u64>,
}

/// The thread waits in the host kernel, where signals reach it.
pub struct Sleep {
    pub waker: Arc<Waker>,
    pub deadline: Option<Instant>,
}

/// A call that the thread is made to make, on what only it holds. It must be one that the filter lets through,
/// so it gives the guest nothing, and only one with an epilogue should wait. A signal can cancel it before it starts.
pub struct InjectedSyscall {
    number: i64,
    args: [u64; 6],
    /// The argument that is to point at a byte which holds nothing.
    spare_byte_arg: Option<usize>,
    /// As the kernel gave it, once the call has been made.
    result: Option<i64>,
    epilogue: Option<Epilogue>,
}

/// Runs after an injected call, while the thread is still stopped. It returns the result of the thread's own call,
/// or `None` to have that made again.
///
/// It is given the injected call's result, or `None` if that was cancelled. A guest that rewrites its code can
/// make another call in its place, so the value proves nothing.
pub type Epilogue = Box<dyn FnOnce(&Tasks, &dyn GuestMemory, Option<i64>) -> Option<i64> + Send>;

/// What the work queue does to end the call of a stopped thread.
pub type Completion = Box<dyn FnOnce(&Tasks, &dyn GuestMemory) -> Completed + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completed {
    With(i64),
    /// The thread makes its call again.
    Again,
    /// It makes another, with the same arguments.
    AgainAs(u64),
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
    /// A pty's slave has been opened as this descriptor, and is to become the controlling terminal. The flag is set
    /// once that has been tried.
    Terminal(RawFd, Arc<AtomicBool>),
    Socket(SocketWait),
    Ipc(Wait),
}

#[derive(Default)]
pub struct SocketWait {
    pub deadline: Option<Instant>,
    pub token_reads: u32,
}

impl Sleep {
    pub fn is_over(&self) -> bool {
        self.waker.is_woken() || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

impl InjectedSyscall {
    pub fn new(number: i64, args: [u64; 6]) -> Self {
        Self { number, args, spare_byte_arg: None, result: None, epilogue: None }
    }

    pub fn with_epilogue(number: i64, args: [u64; 6], epilogue: Epilogue) -> Self {
        Self { epilogue: Some(epilogue), ..Self::new(number, args) }
    }

    pub fn has_epilogue(&self) -> bool {
        self.epilogue.is_some()
    }

    pub fn into_completion(self) -> Option<Completion> {
        let epilogue = self.epilogue?;
        Some(Box::new(move |tasks, memory| {
            epilogue(tasks, memory, self.result).map_or(Completed::Again, Completed::With)
        }))
    }

    /// Points an argument at a byte that the call may overwrite.
    pub fn with_spare_byte(self, arg: usize) -> Self {
        Self { spare_byte_arg: Some(arg), ..self }
    }

    /// Turns the registers of a call that is about to be restarted into those of this one.
    pub fn registers(&self, mut own: Registers) -> Registers {
        let mut args = self.args;
        if let Some(arg) = self.spare_byte_arg {
            args[arg] = own.spare_stack_byte();
        }
        own.set_call_number(self.number);
        own.set_args(args);
        own
    }

    pub fn finish(&mut self, result: i64) {
        self.result = Some(result);
    }
}
