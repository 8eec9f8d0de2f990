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
pub const TEXT_LENGTH: usize = 144;

/// The request.
pub const NUMBER: usize = 256;
pub const TID: usize = 264;
pub const ARGS: usize = 272;
/// With the terminator. Zero if the path is not here.
pub const PATH_LENGTH: usize = 320;
pub const PATH: usize = 328;
pub const PATH_ROOM: usize = STATE - PATH;

/// One of the four states below, and then the answer.
pub const STATE: usize = 1024;
pub const RESULT: usize = 1032;
pub const OUTPUT_ADDRESS: usize = 1040;
pub const OUTPUT_LENGTH: usize = 1048;
pub const OUTPUT: usize = 1056;
/// What glibc lists of a directory at a time.
pub const OUTPUT_ROOM: usize = 32 << 10;

/// A byte for each call number: zero if the call must trap, `NO_PATH`, or `FIRST_ARG` plus the index of its path.
pub const CALLS: usize = (OUTPUT + OUTPUT_ROOM).next_multiple_of(128);
pub const CALL_COUNT: usize = 512;
#[cfg(not(loader))]
pub const NO_PATH: u8 = 1;
pub const FIRST_ARG: u8 = 2;

pub const SIZE: usize = CALLS + CALL_COUNT;

/// Nothing has been done, so the call has to trap.
pub const UNANSWERED: u64 = 0;
/// Either side may end this state: the poller takes the request, or the thread withdraws it.
pub const POSTED: u64 = 1;
#[cfg(not(loader))]
pub const TAKEN: u64 = 2;
pub const ANSWERED: u64 = 3;
