//! The commands of `ioctl`, `fcntl`, `prctl`, `arch_prctl` and `madvise` that the table does not make direct.

use super::locks::{lock_directory, take_lock};
use super::{Call, Reply, unimplemented};
use crate::kernel::abi::{Errno, Fail, Ptr, SysResult, page_size};
use crate::kernel::table::{FCNTL, MADVISE, PRCTL};
use crate::kernel::vfs::FileType;

const F_SETOWN_EX: i32 = 15;

pub fn ioctl(call: &Call, fd: i32, request: u32, argument: u64) -> SysResult<Reply> {
    if libc::Ioctl::from(request) == libc::TIOCOUTQ {
        return super::sockets::unsent_bytes(call, fd, Ptr::new(argument));
    }
    if let Some(reply) = super::sockets::interface_request(call, fd, request.into(), argument) {
        return reply;
    }
    let file = call.open_file(fd)?;
    Err(match libc::Ioctl::from(request) {
        libc::TIOCSTI | libc::TIOCLINUX | libc::TIOCSETD | libc::TIOCCONS => {
            Fail::denied(Errno::EPERM, "terminal injection")
        }
        // Callers then fall back: to opening the slave by name, and to copying.
        libc::TIOCGPTPEER => Fail::unimplemented(Errno::ENOSYS),
        libc::FICLONERANGE => Errno::EOPNOTSUPP.into(),
        // As for the speed of Linux's loopback interface, which is what programs ask.
        libc::SIOCETHTOOL if file.dentry.kind() == FileType::Socket => Errno::EOPNOTSUPP.into(),
        _ => unimplemented::ioctl(&file, request),
    })
}

pub fn fcntl(call: &Call, fd: i32, command: i32, argument: u64) -> SysResult<Reply> {
    let own = [0, call.task.pid(), -call.task.pid(), call.task.tid];
    if command == libc::F_SETOWN && own.contains(&(argument as i32)) {
        return Ok(Reply::LetThrough);
    }
    if matches!(command, libc::F_OFD_SETLK | libc::F_OFD_SETLKW) {
        return match call.open_file(fd)?.dentry.is_directory() {
            true => lock_directory(call, Ptr::new(argument)),
            false => Ok(take_lock(call, command == libc::F_OFD_SETLKW)),
        };
    }
    call.open_file(fd)?;
    match command {
        libc::F_SETOWN | F_SETOWN_EX => {
            Err(Fail::denied(Errno::ESRCH, "a descriptor can only signal the caller"))
        }
        libc::F_GETLEASE => Ok(Reply::Value(libc::F_UNLCK.into())),
        _ => Err(unimplemented::command(&FCNTL, command)),
    }
}

pub fn prctl(call: &Call, option: i32, argument: u64, _: u64, _: u64, _: u64) -> SysResult<Reply> {
    match (option, argument) {
        (libc::PR_GET_DUMPABLE, _) => Ok(Reply::Value(call.task.process.state.lock().is_dumpable.into())),
        (libc::PR_SET_DUMPABLE, 0 | 1) => {
            call.task.process.state.lock().is_dumpable = argument == 1;
            Ok(Reply::DONE)
        }
        (libc::PR_SET_DUMPABLE, _) => Err(Errno::EINVAL.into()),
        // It lifts a restriction of Yama's, which the sandbox does not have.
        (libc::PR_SET_PTRACER, _) => Ok(Reply::DONE),
        (libc::PR_GET_NAME, _) => get_name(call, Ptr::new(argument)),
        _ => Err(unimplemented::command(&PRCTL, option)),
    }
}

/// The host kernel has the name, unless one was written to `comm` since.
fn get_name(call: &Call, out: Ptr<[u8; 16]>) -> SysResult<Reply> {
    let original = || Ok(call.kernel.proc.read(&format!("{}/comm", call.task.tid))?);
    let Some(mut line) = call.task.name.get(original) else { return Ok(Reply::LetThrough) };
    line.pop();
    out.write(call.memory, &std::array::from_fn(|index| line.get(index).copied().unwrap_or(0)))
        .map(Reply::done)
}

/// `MADV_PAGEOUT` is only advice, and is not taken: no quick count shows shared pages that are in swap.
pub fn madvise(_: &Call, address: u64, length: u64, advice: i32) -> SysResult<Reply> {
    let end = length.checked_next_multiple_of(page_size()).and_then(|length| address.checked_add(length));
    match advice {
        _ if !address.is_multiple_of(page_size()) || end.is_none() => Err(Errno::EINVAL.into()),
        libc::MADV_PAGEOUT => Ok(Reply::DONE),
        _ => Err(unimplemented::command(&MADVISE, advice)),
    }
}
