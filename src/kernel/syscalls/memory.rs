//! Copying to and from another of the guest's processes.

use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromZeros, IntoBytes};

use super::{Call, Reply};
use crate::kernel::abi::{Errno, IoVec, Pid, SysResult};
use crate::kernel::task::Copy;

/// Linux's `MAX_RW_COUNT`.
pub const MOST_BYTES: u64 = 0x7fff_f000;

pub fn process_vm_readv(
    call: &Call,
    pid: Pid,
    local: u64,
    local_count: usize,
    remote: u64,
    remote_count: usize,
    flags: u64,
) -> SysResult<Reply> {
    copy(call, pid, [(local, local_count), (remote, remote_count)], flags, false)
}

pub fn process_vm_writev(
    call: &Call,
    pid: Pid,
    local: u64,
    local_count: usize,
    remote: u64,
    remote_count: usize,
    flags: u64,
) -> SysResult<Reply> {
    copy(call, pid, [(local, local_count), (remote, remote_count)], flags, true)
}

fn copy(
    call: &Call,
    pid: Pid,
    [local, remote]: [(u64, usize); 2],
    flags: u64,
    is_write: bool,
) -> SysResult<Reply> {
    if flags != 0 {
        return Err(Errno::EINVAL.into());
    }
    let mut local = pieces(call, local)?;
    let mut remote = if local.is_empty() { Vec::new() } else { pieces(call, remote)? };
    if remote.is_empty() {
        return Ok(Reply::DONE);
    }
    if call.task.last_inspected.swap(pid, Relaxed) != pid && pid != call.task.pid() {
        call.notes.borrow_mut().target = Some(pid);
    }
    // Here, zero does not name the caller.
    let space = call.with_thread(if pid == 0 { -1 } else { pid }, |other| {
        call.task.may_inspect(other).then(|| other.address_space()).ok_or(Errno::EPERM)
    })?;
    let mut total = 0;
    while let (Some(ours), Some(theirs), true) = (local.last_mut(), remote.last_mut(), total < MOST_BYTES) {
        let length = ours.length.min(theirs.length).min(MOST_BYTES - total);
        let copy = Copy { local: ours.base, remote: theirs.base, length, is_write };
        let count = call.kernel.tasks.copy(call.memory, &space, copy);
        total += count;
        if count < length {
            break;
        }
        for piece in [ours, theirs] {
            *piece = IoVec { base: piece.base.wrapping_add(count), length: piece.length - count };
        }
        for pieces in [&mut local, &mut remote] {
            pieces.pop_if(|piece| piece.length == 0);
        }
    }
    if total == 0 { Err(Errno::EFAULT.into()) } else { Ok(Reply::Value(total as i64)) }
}

/// Those that are not empty, last first.
fn pieces(call: &Call, (address, count): (u64, usize)) -> SysResult<Vec<IoVec>> {
    if count > libc::UIO_MAXIOV as usize {
        return Err(Errno::EINVAL.into());
    }
    let mut pieces = vec![IoVec::new_zeroed(); count];
    call.memory.read(address, pieces.as_mut_bytes())?;
    if pieces.iter().any(|piece| piece.length.cast_signed() < 0) {
        return Err(Errno::EINVAL.into());
    }
    Ok(pieces.into_iter().rev().filter(|piece| piece.length > 0).collect())
}
