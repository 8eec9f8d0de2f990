//! A child process, held by a descriptor so that its id cannot be reused under us.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;

#[derive(Debug)]
pub struct Child(OwnedFd);

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Child {
    pub(super) fn new(pidfd: OwnedFd) -> Self {
        Self(pidfd)
    }

    /// Sends SIGKILL. Does nothing to a child that has ended.
    pub fn kill(&self) {
        // SAFETY: takes only numbers and a null pointer.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, self.0.as_raw_fd(), libc::SIGKILL, 0usize, 0) };
    }

    /// Waits for the end. The status is lost if the program ignores SIGCHLD or reaps children that are not its own.
    pub fn wait(&self) -> Option<ExitStatus> {
        // SAFETY: all zeroes are a valid `siginfo_t`.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        let id = self.0.as_raw_fd().cast_unsigned();
        // SAFETY: the kernel writes only `info`.
        while unsafe { libc::waitid(libc::P_PIDFD, id, &mut info, libc::WEXITED) } != 0 {
            if Errno::last() != Errno::EINTR {
                return None;
            }
        }
        // SAFETY: a successful `waitid` fills in the status.
        let status = unsafe { info.si_status() };
        Some(ExitStatus::from_raw(if info.si_code == libc::CLD_EXITED { status << 8 } else { status }))
    }
}
