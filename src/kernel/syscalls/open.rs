//! Calls that open a file.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Call, Reply};
use crate::host::files;
use crate::host::proxy::{self, Plain};
use crate::kernel::abi::{
    Addr, Errno, Fail, OpenFlags, OpenHow, PathPtr, Ptr, ResolveFlags, SysResult, page_size,
};
use crate::kernel::fs::pty_number;
use crate::kernel::task::{Continuation, Epilogue, InjectedSyscall, Restart, Sleep};
use crate::kernel::vfs::{self, Opened};

/// All that matters beside `O_PATH`.
const PATH_FLAGS: OpenFlags =
    OpenFlags::PATH.union(OpenFlags::DIRECTORY).union(OpenFlags::NOFOLLOW).union(OpenFlags::CLOEXEC);
const MEMFD_NAME_LIMIT: usize = 250;

pub fn openat(call: &Call, dirfd: i32, path: PathPtr, flags: i32, mode: u32) -> SysResult<Reply> {
    let flags = OpenFlags::from_bits_truncate(flags);
    let flags = if flags.contains(OpenFlags::PATH) { flags & PATH_FLAGS } else { flags };
    open_resolving(call, dirfd, path, flags, mode, ResolveFlags::empty())
}

/// Unlike the older calls, this one refuses what it would otherwise ignore.
pub fn openat2(call: &Call, dirfd: i32, path: PathPtr, how: Ptr<OpenHow>, size: usize) -> SysResult<Reply> {
    let extra = size.checked_sub(size_of::<OpenHow>()).ok_or(Errno::EINVAL)?;
    let after = Addr::new(how.0.wrapping_add(size_of::<OpenHow>() as u64));
    if size as u64 > page_size() || after.read_bytes(call.memory, extra)?.iter().any(|&byte| byte != 0) {
        return Err(Errno::E2BIG.into());
    }
    let how = how.read(call.memory)?;
    let flags = i32::try_from(how.flags).ok().and_then(OpenFlags::from_bits).ok_or(Errno::EINVAL)?;
    let resolve = ResolveFlags::from_bits(how.resolve).ok_or(Errno::EINVAL)?;
    let creates = flags.intersects(OpenFlags::CREAT | OpenFlags::TMPFILE);
    if how.mode > if creates { 0o7777 } else { 0 }
        || resolve.contains(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT)
        || flags.contains(OpenFlags::PATH) && !PATH_FLAGS.contains(flags)
    {
        return Err(Errno::EINVAL.into());
    }
    if resolve.contains(ResolveFlags::CACHED) && (creates || flags.contains(OpenFlags::TRUNC)) {
        return Err(Errno::EAGAIN.into());
    }
    open_resolving(call, dirfd, path, flags, how.mode as u32, resolve)
}

fn open_resolving(
    call: &Call,
    dirfd: i32,
    path: PathPtr,
    flags: OpenFlags,
    mode: u32,
    resolve: ResolveFlags,
) -> SysResult<Reply> {
    call.notes.borrow_mut().open_flags = Some(flags);
    let is_bad_tmpfile =
        flags.contains(OpenFlags::TMPFILE) && !(flags.contains(OpenFlags::DIRECTORY) && flags.writes());
    if is_bad_tmpfile || flags.contains(OpenFlags::CREAT | OpenFlags::DIRECTORY) {
        return Err(Errno::EINVAL.into());
    }
    let opened = match call.continuation.take() {
        Continuation::Fifo(pending) => Opened::Waiting(pending),
        Continuation::Terminal(fd, was_tried) => return take_terminal(call, fd, was_tried),
        _ => {
            if flags.writes() && call.vfs.open_files.has_unlinked() && !call.caller.may_free_later() {
                // A worker's copy of a descriptor must not keep the room of a file that the guest has closed.
                drop(call.kernel.handing_over.write());
            }
            let path = path.read(call.memory)?;
            call.walk(dirfd, &path, resolve)?.open(&path, flags, mode)?
        }
    };
    let cloexec = flags.contains(OpenFlags::CLOEXEC);
    match opened {
        Opened::End(end) if !flags.contains(OpenFlags::NOCTTY) && is_leader_opening_slave(call, &end) => {
            take_terminal(call, (call.install_fd)(end.as_fd(), None, cloexec)?, Arc::default())
        }
        opened => reply(call, opened, cloexec),
    }
}

fn is_leader_opening_slave(call: &Call, end: &OwnedFd) -> bool {
    files::stat(end).is_ok_and(|stat| pty_number(stat.rdev).is_some())
        && proxy::plain(Plain::GetSid, [call.task.tid, 0, 0]) == Ok(call.task.pid().into())
}

/// Only the caller can take a controlling terminal. `TIOCSCTTY` fails just where an open would not have given one.
fn take_terminal(call: &Call, fd: RawFd, was_tried: Arc<AtomicBool>) -> SysResult<Reply> {
    if was_tried.load(Relaxed) {
        // This puts the path into the audit log.
        _ = call.descriptor(fd);
        return Ok(Reply::Value(fd.into()));
    }
    let continuation = Continuation::Terminal(fd, Arc::clone(&was_tried));
    let epilogue: Epilogue = Box::new(move |_, _, result| {
        was_tried.store(result.is_some(), Relaxed);
        None
    });
    let args = [fd as u64, libc::TIOCSCTTY, 0, 0, 0, 0];
    let ioctl = InjectedSyscall::with_epilogue(libc::SYS_ioctl, args, epilogue);
    Ok(Reply::Restart(Restart::AfterSyscall(ioctl), continuation))
}

fn reply(call: &Call, opened: Opened, cloexec: bool) -> SysResult<Reply> {
    let pending = match opened {
        Opened::Ready(fd) if call.vfs.inotify.is_watching() => return Ok(Reply::OnlyCopy { fd, cloexec }),
        Opened::Ready(fd) => return Ok(Reply::Descriptor { fd, cloexec }),
        Opened::End(fd) => return Ok(Reply::OnlyCopy { fd, cloexec }),
        Opened::Waiting(pending) => pending,
    };
    let waker = call.new_waker();
    match pending.poll(&waker) {
        Opened::Ready(fd) | Opened::End(fd) => Ok(Reply::OnlyCopy { fd, cloexec }),
        Opened::Waiting(pending) => Ok(Reply::Restart(
            Restart::AfterSleep(Sleep { waker, deadline: None }),
            Continuation::Fifo(pending),
        )),
    }
}

pub fn memfd_create(call: &Call, name: Addr, flags: u32) -> SysResult<Reply> {
    // Huge pages come from a pool of the host's that no limit here covers.
    if flags & !(libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING | libc::MFD_EXEC | libc::MFD_NOEXEC_SEAL) != 0 {
        return Err(Fail::unimplemented_if(flags & libc::MFD_HUGETLB != 0, Errno::EINVAL));
    }
    let name = name.read_string(call.memory, MEMFD_NAME_LIMIT, Errno::EINVAL)?;
    let fd = vfs::create_memfd(&call.caller, &name, flags)?;
    Ok(Reply::Descriptor { fd, cloexec: flags & libc::MFD_CLOEXEC != 0 })
}
