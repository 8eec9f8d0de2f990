//! Calls that move bytes between two descriptors inside the kernel.
//!
//! While one of them waits for a socket or a terminal, it holds the lock of the pipe at its other end. Anyone
//! who then touches that pipe waits as well, past all signals, and the front and the supervisor touch many.
//! The kernel takes an offset only for a file that never makes a reader or writer wait, so an offset is
//! the one sign in the registers that a call is safe. Callers fall back to `read` and `write` on `EINVAL`.

use super::{Call, Reply};
use crate::kernel::abi::{Addr, Errno, SysResult};

pub fn sendfile(_: &Call, _out: i32, _in: i32, offset: Addr, _count: usize) -> SysResult<Reply> {
    if offset.is_null() { Err(Errno::EINVAL.into()) } else { Ok(Reply::LetBlock) }
}

/// `from` and `to` point at the offsets.
pub fn splice(_: &Call, _: i32, from: Addr, _: i32, to: Addr, _count: usize, _: u32) -> SysResult<Reply> {
    if from.is_null() && to.is_null() { Err(Errno::EINVAL.into()) } else { Ok(Reply::LetBlock) }
}
