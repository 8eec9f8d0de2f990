//! System V semaphores.

use std::time::Instant;

use libc::{GETALL, GETNCNT, GETPID, GETVAL, GETZCNT, IPC_INFO, IPC_RMID, IPC_SET, SETALL, SETVAL};
use libc::{SEM_INFO, SEM_STAT, SEM_STAT_ANY};
use zerocopy::IntoBytes;

use super::{duration, lookup, reply};
use crate::kernel::abi::{Addr, Errno, Permission, Ptr, SemOperation, SemStatus, SysResult, Timespec};
use crate::kernel::ipc::sem::{Question, SEMOPM};
use crate::kernel::syscalls::{Call, Reply};

pub fn semget(call: &Call, key: i32, count: i32, flags: i32) -> SysResult<Reply> {
    Ok(Reply::Value(call.kernel.ipc.semaphores.get(&call.caller.credentials, key, count, flags)?.into()))
}

pub fn semop(call: &Call, id: i32, operations: Addr, count: u32) -> SysResult<Reply> {
    semtimedop(call, id, operations, count, Ptr::new(0))
}

pub fn semtimedop(call: &Call, id: i32, list: Addr, count: u32, timeout: Ptr<Timespec>) -> SysResult<Reply> {
    let timeout = timeout.read_unless_null(call.memory)?;
    let mut operations = match count as usize {
        0 => return Err(Errno::EINVAL.into()),
        count @ ..=SEMOPM => vec![SemOperation::default(); count],
        _ => return Err(Errno::E2BIG.into()),
    };
    call.memory.read(list.0, operations.as_mut_bytes())?;
    let deadline = timeout.map(duration).transpose()?.and_then(|timeout| Instant::now().checked_add(timeout));
    let timeout = call.earlier_wait().map_or(deadline.zip(Some(Errno::EAGAIN)), |earlier| earlier.timeout);
    let (semaphores, wait) = (&call.kernel.ipc.semaphores, || call.new_wait(timeout, false));
    reply(semaphores.operate(&call.caller, id, operations, wait)?, |()| Ok(Reply::DONE))
}

pub fn semctl(call: &Call, id: i32, index: i32, command: i32, argument: u64) -> SysResult<Reply> {
    let (sets, credentials) = (&call.kernel.ipc.semaphores, &call.caller.credentials);
    let ask = |question| sets.ask(credentials, id, index, question).map(Reply::Value);
    match command {
        _ if id < 0 => Err(Errno::EINVAL.into()),
        GETVAL => ask(Question::Value),
        GETPID => ask(Question::LastUser),
        GETNCNT => ask(Question::WaitersForMore),
        GETZCNT => ask(Question::WaitersForZero),
        GETALL => {
            let values = sets.values(credentials, id, Permission::READ)?;
            call.memory.write(argument, values.as_bytes()).map(Reply::done)
        }
        SETVAL => {
            let value = u16::try_from(argument as i32).map_err(|_| Errno::ERANGE)?;
            sets.assign(&call.caller, id, index, &[value]).map(Reply::done)
        }
        SETALL => {
            let mut values = sets.values(credentials, id, Permission::WRITE)?;
            call.memory.read(argument, values.as_mut_bytes())?;
            sets.assign(&call.caller, id, 0, &values).map(Reply::done)
        }
        IPC_INFO | SEM_INFO => call.report(argument, sets.info(command == SEM_INFO)),
        IPC_SET => {
            let new = Ptr::<SemStatus>::new(argument).read(call.memory)?;
            sets.set(credentials, id, &new.perm).map(Reply::done)
        }
        IPC_RMID => sets.remove(credentials, id).map(Reply::done),
        _ => {
            let lookup = lookup(id, command, [SEM_STAT, SEM_STAT_ANY]).ok_or(Errno::EINVAL)?;
            call.report_status(argument, lookup, sets.status(credentials, lookup)?)
        }
    }
}
