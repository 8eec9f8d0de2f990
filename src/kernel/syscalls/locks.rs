//! Locks that belong to an open file, and so last until its last descriptor is closed.
//!
//! A guest resumes as soon as it has a new descriptor, a moment before the worker drops its own copy.
//! That copy could keep a lock alive past the guest's `close`, so no lock is taken while one is left.

use super::{Call, Reply};
use crate::kernel::abi::{Errno, Ptr, SysResult};

pub fn flock(call: &Call, fd: i32, operation: i32) -> SysResult<Reply> {
    call.check_open(fd)?;
    Ok(take_lock(call, operation & libc::LOCK_NB == 0))
}

/// A stand-in's own lock is the proof that it is open, so the guest's are answered here. A directory cannot be
/// open for writing, so none could conflict.
pub(super) fn lock_directory(call: &Call, kind: Ptr<i16>) -> SysResult<Reply> {
    match kind.read(call.memory)?.into() {
        libc::F_RDLCK | libc::F_UNLCK => Ok(Reply::DONE),
        libc::F_WRLCK => Err(Errno::EBADF.into()),
        _ => Err(Errno::EINVAL.into()),
    }
}

pub(super) fn take_lock(call: &Call, may_block: bool) -> Reply {
    drop(call.kernel.handing_over.write());
    if may_block { Reply::LetBlock } else { Reply::LetThrough }
}
