//! System V shared memory. The calling thread maps and unmaps a segment itself, in `loader/ipc.rs`.

use std::os::fd::AsFd;

use libc::{IPC_INFO, IPC_RMID, IPC_SET, SHM_EXEC, SHM_LOCK, SHM_RDONLY, SHM_REMAP, SHM_RND, SHM_UNLOCK};

use super::lookup;
use crate::kernel::abi::plan::{MORE_PIECES, SHMAT, SHMDT};
use crate::kernel::abi::{Errno, Permission, Ptr, ShmStatus, SysResult, page_size};
use crate::kernel::syscalls::{Call, Reply};

const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;
const SHM_STAT_ANY: i32 = 15;

pub fn shmget(call: &Call, key: i32, size: u64, flags: i32) -> SysResult<Reply> {
    Ok(Reply::Value(call.kernel.ipc.segments.get(&call.caller, key, size, flags)?.into()))
}

/// Another thread can copy the descriptor before it is closed. The copy allows what the mapping does, and no more.
pub fn shmat(call: &Call, id: i32, address: u64, flags: i32) -> SysResult<Reply> {
    let (has, start) = (|flag| flags & flag != 0, address - address % page_size());
    if start != address && !has(SHM_RND) || start == 0 && has(SHM_REMAP) {
        return Err(Errno::EINVAL.into());
    }
    let mut wanted = Permission::READ;
    wanted.set(Permission::WRITE, !has(SHM_RDONLY));
    wanted.set(Permission::EXECUTE, has(SHM_EXEC));
    let (file, size) = call.kernel.ipc.segments.attach(&call.caller, id, wanted)?;
    start.checked_add(size).ok_or(Errno::EINVAL)?;
    // Without the loader, nothing would close the descriptor.
    call.task.process.mapped_loader_path(call.memory).ok_or(Errno::ENOSYS)?;
    let fd = (call.install_fd)(file.as_fd(), None, true).map_err(|_| Errno::ENOMEM)?;
    call.finish_in_loader(SHMAT, [(fd as u64) << 16 | (address - start), size])
}

pub fn shmdt(call: &Call, address: u64) -> SysResult<Reply> {
    let (piece, is_last) = call.kernel.ipc.segments.detach(&call.caller, address)?;
    let more = if is_last { 0 } else { MORE_PIECES };
    call.finish_in_loader(SHMDT, [piece.start, piece.end - piece.start + more])
}

pub fn shmctl(call: &Call, id: i32, command: i32, buffer: u64) -> SysResult<Reply> {
    let (segments, credentials) = (&call.kernel.ipc.segments, &call.caller.credentials);
    match command {
        _ if id < 0 => Err(Errno::EINVAL.into()),
        IPC_INFO => call.report(buffer, segments.limits()),
        SHM_INFO => call.report(buffer, segments.usage()),
        IPC_SET => {
            let new = Ptr::<ShmStatus>::new(buffer).read(call.memory)?;
            segments.set(credentials, id, &new.perm).map(Reply::done)
        }
        IPC_RMID => segments.remove(credentials, id).map(Reply::done),
        SHM_LOCK | SHM_UNLOCK => segments.set_locked(credentials, id, command == SHM_LOCK).map(Reply::done),
        _ => {
            let lookup = lookup(id, command, [SHM_STAT, SHM_STAT_ANY]).ok_or(Errno::EINVAL)?;
            call.report_status(buffer, lookup, segments.status(&call.caller, lookup)?)
        }
    }
}
