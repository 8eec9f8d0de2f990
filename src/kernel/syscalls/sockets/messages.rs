//! What the calls that send and receive messages share.
//!
//! The host kernel runs them with `MSG_DIRECT` for anyone, since no guest socket can address anything. They are
//! trapped for the sake of their meaning only. So it is harmless to let one through, or to have the thread make it
//! again, whatever its descriptor and its memory have become.

use crate::kernel::abi::{GuestMemory, MSG_DIRECT, MessageHeader, OpenFlags, Ptr, SysResult};
use crate::kernel::syscalls::{Call, Reply};
use crate::kernel::task::{Continuation, Epilogue, InjectedSyscall, Restart};

/// How many messages one call handles here. The guest asks again for the rest.
const MAX_BATCH: u32 = 128;
/// The least that Linux allows, as `optmem_max`.
pub const LONGEST_ANCILLARY: u64 = 20_480;

/// The arguments of `sendmsg`, `recvmsg` or one of their forms for many messages.
#[derive(Clone, Copy)]
pub struct Messages {
    number: i64,
    pub fd: i32,
    first: u64,
    /// `None` for the forms that take one.
    count: Option<u32>,
    pub flags: i32,
    pub timeout: u64,
}

impl MessageHeader {
    pub fn has_name(&self) -> bool {
        self.name != 0 && self.name_length != 0
    }
}

impl Messages {
    pub fn one(number: i64, fd: i32, first: u64, flags: i32) -> Self {
        Self { number, fd, first, count: None, flags, timeout: 0 }
    }

    pub fn many(number: i64, fd: i32, first: u64, count: u32, flags: i32, timeout: u64) -> Self {
        Self { number, fd, first, count: Some(count.min(MAX_BATCH)), flags, timeout }
    }

    pub fn at_most(self, limit: usize) -> Self {
        Self { count: self.count.map(|count| count.min(limit as u32)), ..self }
    }

    pub fn is_many(self) -> bool {
        self.count.is_some()
    }

    pub fn headers(self) -> impl ExactSizeIterator<Item = Ptr<MessageHeader>> {
        let offset = |index: u32| u64::from(index) * size_of::<libc::mmsghdr>() as u64;
        (0..self.count.unwrap_or(1)).map(move |index| Ptr::new(self.first.wrapping_add(offset(index))))
    }

    /// Those up to the first that cannot be read, which the host kernel will fail on as well.
    pub fn read_headers(self, memory: &dyn GuestMemory) -> Vec<(Ptr<MessageHeader>, MessageHeader)> {
        self.headers().map_while(|at| Some((at, at.read(memory).ok()?))).collect()
    }

    /// How many messages a call with this result has moved.
    pub fn moved(self, result: i64) -> usize {
        usize::try_from(result).map_or(0, |count| if self.is_many() { count } else { 1 })
    }

    /// Has the thread make this call directly, and then runs the epilogue.
    pub fn inject(self, epilogue: Epilogue, continuation: Continuation) -> Reply {
        let (fd, flags) = (self.fd as u64, (self.flags | MSG_DIRECT) as u64);
        let args = match self.count {
            None => [fd, self.first, flags, 0, 0, 0],
            Some(count) => [fd, self.first, count.into(), flags, self.timeout, 0],
        };
        let injected = InjectedSyscall::with_epilogue(self.number, args, epilogue);
        Reply::Restart(Restart::AfterSyscall(injected), continuation)
    }

    pub fn leave_to_kernel(self, call: &Call) -> Reply {
        if call.is_result_recorded {
            return self.inject(Box::new(|_, _, result| result), Continuation::None);
        }
        if self.flags & libc::MSG_DONTWAIT == 0 { Reply::LetBlock } else { Reply::LetThrough }
    }
}

/// Has the thread make a direct call, whose result is that of its own.
pub fn inject_plainly(number: i64, args: [u64; 6]) -> Reply {
    let injected = InjectedSyscall::with_epilogue(number, args, Box::new(|_, _, result| result));
    Reply::Restart(Restart::AfterSyscall(injected), Continuation::None)
}

pub fn may_wait(call: &Call, fd: i32, flags: i32) -> SysResult<bool> {
    Ok(flags & libc::MSG_DONTWAIT == 0 && !call.status_flags(fd)?.contains(OpenFlags::NONBLOCK))
}
