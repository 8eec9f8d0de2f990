//! Locks that belong to an open file, and so last until its last descriptor is closed.
//!
//! A guest resumes as soon as it has a new descriptor, a moment before the worker drops its own copy.
//! That copy could keep a lock alive past the guest's `close`, so no lock is taken while one is left.

use super::{Call, Reply};
use crate::kernel::abi::SysResult;

pub fn flock(call: &Call, _fd: i32, operation: i32) -> SysResult<Reply> {
    Ok(take_lock(call, operation & libc::LOCK_NB == 0))
}

pub(super) fn take_lock(call: &Call, may_block: bool) -> Reply {
    drop(call.kernel.handing_over.write());
    if may_block { Reply::LetBlock } else { Reply::LetThrough }
}
