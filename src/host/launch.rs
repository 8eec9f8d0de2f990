//! The steps by which the launcher becomes a guest process.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::ForkResult;

use crate::kernel::abi::{Errno, Pid};

/// Runs `child` in a copy of this process, which exits with what it returns. Returns the copy's id.
///
/// Precondition: this process has one thread. The supervisor and the launcher are freshly started,
/// and call this before they start any.
pub fn fork(child: impl FnOnce() -> i32) -> Result<Pid, Errno> {
    // SAFETY: with one thread, no lock can be held by a thread that the copy lacks.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child.as_raw()),
        ForkResult::Child => exit(child()),
    }
}

/// Ends the process at once, without running destructors or exit handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: touches no memory.
    unsafe { libc::_exit(status) }
}

pub fn ignore_signal(signal: Signal, ignore: bool) -> Result<(), Errno> {
    let handler = if ignore { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs any code.
    unsafe { nix::sys::signal::signal(signal, handler) }.map(drop)
}

/// Makes standard input the controlling terminal of this session.
pub fn take_terminal() -> Result<(), Errno> {
    // SAFETY: the argument is passed by value.
    Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) }).map(drop)
}

/// Executes `program` with no descriptor but the standard streams. Returns only if that fails.
/// The kernel ignores `tag`, which a tracer finds in the call's sixth argument.
pub fn execute(program: BorrowedFd, argv: &[CString], env: &[CString], tag: u64) -> Errno {
    // SAFETY: only marks descriptors, so their owners are not disturbed.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0 {
        return Errno::last();
    }
    let pointers = |strings: &[CString]| -> Vec<_> {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (argv, env) = (pointers(argv), pointers(env));
    // SAFETY: both lists end in a null pointer, and their strings outlive the call.
    unsafe {
        libc::syscall(
            libc::SYS_execveat,
            program.as_raw_fd(),
            c"".as_ptr(),
            argv.as_ptr(),
            env.as_ptr(),
            libc::AT_EMPTY_PATH,
            tag,
        )
    };
    Errno::last()
}

/// Grows the table of descriptors now. Once a second thread shares it, each growth waits for milliseconds.
pub fn make_room_for_descriptors(any: BorrowedFd) {
    if let Ok(high) = nix::fcntl::fcntl(any, nix::fcntl::FcntlArg::F_DUPFD_CLOEXEC(255)) {
        // SAFETY: the descriptor is new, and nothing else owns it.
        drop(unsafe { OwnedFd::from_raw_fd(high) });
    }
}

/// Limits how many heaps the threads set up between them. Each shows in the time to start.
pub fn limit_heaps(count: usize) {
    #[cfg(target_env = "gnu")]
    // SAFETY: only tunes the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, count as libc::c_int)
    };
}
