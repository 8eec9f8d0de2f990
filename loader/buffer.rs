//! The layout of a call buffer, which a process shares with the supervisor. Both sides compile this file.
//!
//! These are offsets in bytes, of 64-bit words unless they say otherwise. Each group has cache lines of its own.

/// Set while a thread uses the buffer. It keeps the guest's threads apart, and the poller ignores it.
pub const LOCK: usize = 0;
/// The address of the `syscall` instruction that the thread has come from.
pub const SITE: usize = 8;
/// The stub sets this when it finds that nobody polls.
pub const IS_MISSED: usize = 16;

pub const IS_POLLED: usize = 128;
/// The code that is to be patched.
pub const TEXT_START: usize = 136;
pub const TEXT_END: usize = 144;
/// The part of the first thread's stack that is known to be there.
pub const STACK_START: usize = 152;
pub const STACK_END: usize = 160;
/// The id of the only thread in the address space, or zero once there has been a second.
pub const ONLY_THREAD: usize = 168;

/// The request, which starts with one of the three states below. That and the thread's id have 32 bits each.
pub const STATE: usize = 256;
#[cfg(loader)]
pub const TID: usize = STATE + 4;
pub const NUMBER: usize = 264;
pub const ARGS: usize = 272;
/// What `lseek` says of the first argument, if that is a descriptor. It can name an open directory.
pub const OFFSET: usize = 320;
/// With the terminator. Zero if the path is not here.
pub const PATH_LENGTH: usize = 328;
pub const PATH: usize = 336;
pub const PATH_ROOM: usize = ANSWER - PATH;

pub const UNPOSTED: u32 = 0;
/// Either side may end this state: the poller takes the request, or the thread withdraws it.
pub const POSTED: u32 = 1;
#[cfg(not(loader))]
pub const TAKEN: u32 = 2;

/// Zero, and then one of the three kinds of answer below.
pub const ANSWER: usize = 1024;
pub const RESULT: usize = 1032;
pub const OUTPUT_ADDRESS: usize = 1040;
pub const OUTPUT_LENGTH: usize = 1048;
pub const OUTPUT: usize = 1056;
/// What glibc lists of a directory at a time.
pub const OUTPUT_ROOM: usize = 32 << 10;

/// Nothing has been done, and the call has to trap.
#[cfg(not(loader))]
pub const DECLINED: u64 = 1;
pub const VALUE: u64 = 2;
/// A file is being opened. Only a trap can bring in its descriptor, so the thread makes one meanwhile.
pub const DESCRIPTOR: u64 = 3;

/// Sixteen bits for each call number, which are zero if the call must trap.
pub const CALLS: usize = (OUTPUT + OUTPUT_ROOM).next_multiple_of(128);
pub const CALL_COUNT: usize = 512;
/// Of each byte, these bits are an argument's index, or all set if there is none. The first is of the path, and the
/// second of the output.
pub const INDEX: u8 = 7;
/// More bits of the first byte.
pub const TAKES_DESCRIPTOR: u8 = 8;
#[cfg(not(loader))]
pub const IS_SERVED: u8 = 16;
/// Of the second: the next argument is the output's size. Otherwise that is at most `LARGEST_STRUCT`.
pub const IS_SIZED: u8 = 8;
#[cfg(loader)]
pub const LARGEST_STRUCT: usize = 256;

pub const SIZE: usize = CALLS + 2 * CALL_COUNT;
