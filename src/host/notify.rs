//! Seccomp user notification: installing the guest's filter, and answering the calls that it traps.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use super::memory::Memory;
use super::{files, kernel_fixes};
use crate::kernel::abi::{Errno, GuestMemory, Pid, SysResult};

/// Hands the processor straight from guest to worker and back.
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// Installs `program` on the calling thread and returns the descriptor on which its traps arrive.
pub fn install_filter(program: &[libc::sock_filter]) -> Result<OwnedFd, Errno> {
    let length = u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len: length, filter: program.as_ptr().cast_mut() };
    // Once a call is received, only a fatal signal may take it back; otherwise it could run twice.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads the program, which outlives the call.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub struct Listener {
    fd: OwnedFd,
    /// Whether a thread should not be resumed on this processor. Absent if the kernel cannot hand one over.
    is_processor_taken: Option<fn(Pid) -> bool>,
    /// Whether one request may both install a descriptor and answer with it.
    may_send_with_addfd: bool,
    /// An empty file for `secure_answer`, on a kernel that needs that.
    decoy: Option<OwnedFd>,
}

/// A trapped call. Its thread waits until an answer uses this up.
#[must_use]
pub struct Notification {
    id: u64,
    pub tid: Pid,
    pub number: u64,
    pub args: [u64; 6],
    pub instruction_pointer: u64,
    /// Whether a signal must not be allowed to take the answer back, and still could.
    needs_securing: Cell<bool>,
}

impl Notification {
    /// Says that no harm is done if the answer is lost and the call is made again, which saves time on older kernels.
    pub fn allow_repeat(&self) {
        self.needs_securing.set(false);
    }
}

impl Listener {
    pub fn new(fd: OwnedFd, is_processor_taken: fn(Pid) -> bool) -> Result<Self, Errno> {
        let may_send_with_addfd = kernel_fixes::INTERRUPTED_ADDFD_IS_UNDONE.is_present();
        let keeps_answers = kernel_fixes::SENT_ANSWER_IS_KEPT.is_present();
        let decoy = (!keeps_answers).then(|| files::sealed_file("decoy", b"")).transpose()?;
        let listener = Self { fd, is_processor_taken: None, may_send_with_addfd, decoy };
        Ok(Self {
            is_processor_taken: listener.set_flags(SYNC_WAKE_UP).then_some(is_processor_taken),
            ..listener
        })
    }

    /// Waits for a call. `ENOENT` means that one was withdrawn, or that no guest is left.
    pub fn receive(&self) -> Result<Notification, Errno> {
        let mut raw = MaybeUninit::<libc::seccomp_notif>::zeroed();
        // SAFETY: this request fills a `seccomp_notif`, which is valid for any bit pattern.
        let raw = unsafe {
            self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, raw.as_mut_ptr())?;
            raw.assume_init()
        };
        Ok(Notification {
            id: raw.id,
            tid: raw.pid as Pid,
            number: u64::from(raw.data.nr as u32),
            args: raw.data.args,
            instruction_pointer: raw.data.instruction_pointer,
            needs_securing: Cell::new(true),
        })
    }

    /// Whether every process that had the filter is gone.
    pub fn is_deserted(&self) -> bool {
        use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
        let mut polled = [PollFd::new(self.fd.as_fd(), PollFlags::empty())];
        poll(&mut polled, PollTimeout::ZERO) == Ok(1)
            && polled[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP))
    }

    /// Makes the call return `result`, which is a negated errno on failure.
    pub fn answer(&self, call: Notification, result: i64) {
        self.secure_answer(&call);
        let error = if (-4095..0).contains(&result) { result as i32 } else { 0 };
        self.send(call.tid, libc::seccomp_notif_resp { id: call.id, val: result, error, flags: 0 });
    }

    /// Lets the host kernel run the call. Precondition: that was decided on register values alone.
    pub fn let_through(&self, call: Notification) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(call.tid, libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags });
    }

    /// Makes the call return a copy of `fd`, or the reason why the guest cannot take it.
    pub fn answer_with_descriptor(
        &self,
        call: Notification,
        fd: BorrowedFd,
        cloexec: bool,
    ) -> Result<RawFd, Errno> {
        let flags = if self.may_send_with_addfd { libc::SECCOMP_ADDFD_FLAG_SEND } else { 0 };
        let added = self.add_descriptor(&call, fd, flags, 0, cloexec);
        match added {
            Ok(_) if self.may_send_with_addfd => {}
            Ok(number) => self.answer(call, number.into()),
            Err(errno) => self.answer(call, -(errno as i64)),
        }
        added
    }

    /// Like `answer_with_descriptor`, and in one step on any kernel. On a failure the call returns 0, so the caller
    /// must be one that then asks again.
    pub fn answer_with_descriptor_or_zero(
        &self,
        call: Notification,
        fd: BorrowedFd,
        cloexec: bool,
    ) -> Option<RawFd> {
        let added = self.add_descriptor(&call, fd, libc::SECCOMP_ADDFD_FLAG_SEND, 0, cloexec);
        added.inspect_err(|_| self.answer(call, 0)).ok()
    }

    /// Gives the caller a copy of `fd`, in place of its descriptor `at` if that is given.
    pub fn install(
        &self,
        call: &Notification,
        fd: BorrowedFd,
        at: Option<RawFd>,
        cloexec: bool,
    ) -> Result<RawFd, Errno> {
        let flags = if at.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD } else { 0 };
        self.add_descriptor(call, fd, flags, at.unwrap_or(0), cloexec)
    }

    pub fn memory<'a>(&'a self, call: &'a Notification) -> CallerMemory<'a> {
        CallerMemory { listener: self, call }
    }

    /// A caller starts its wait interruptibly, and older kernels drop an answer that comes just after a
    /// signal. Any request for a descriptor makes it start again, killably. This one can only fail.
    fn secure_answer(&self, call: &Notification) {
        if let Some(decoy) = self.decoy.as_ref().filter(|_| call.needs_securing.get()) {
            _ = self.install(call, decoy.as_fd(), Some(RawFd::MAX), true);
        }
    }

    fn add_descriptor(
        &self,
        call: &Notification,
        fd: BorrowedFd,
        flags: u64,
        at: RawFd,
        cloexec: bool,
    ) -> Result<RawFd, Errno> {
        let mut request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: flags as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: at as u32,
            newfd_flags: if cloexec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        call.needs_securing.set(false);
        // SAFETY: this request reads a `seccomp_notif_addfd`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw mut request) }
    }

    fn send(&self, tid: Pid, mut response: libc::seccomp_notif_resp) {
        // The flag is for all calls. A call that is trapped while it is clear is only slower.
        let lets_scheduler_choose =
            self.is_processor_taken.is_some_and(|is_taken| is_taken(tid)) && self.set_flags(0);
        // The only other failure is that the caller has been killed, which needs nothing more.
        // SAFETY: this request reads a `seccomp_notif_resp`.
        while unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) } == Err(Errno::EINTR)
        {
        }
        if lets_scheduler_choose {
            self.set_flags(SYNC_WAKE_UP);
        }
    }

    /// Kernels before 6.6 refuse.
    fn set_flags(&self, flags: libc::c_ulong) -> bool {
        // SAFETY: the argument is passed by value.
        unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) == 0 }
    }

    /// # Safety
    /// `argument` must point to what `request` expects.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: *mut T) -> Result<i32, Errno> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::ioctl(self.fd.as_raw_fd(), request, argument) })
    }
}

/// The memory of the thread that made a call. A read only counts if the call is still waiting after it.
pub struct CallerMemory<'a> {
    listener: &'a Listener,
    call: &'a Notification,
}

impl GuestMemory for CallerMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        Memory(self.call.tid).read(address, buffer)?;
        let mut id = self.call.id;
        // SAFETY: this request reads a `u64`.
        unsafe { self.listener.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw mut id) }
            .map_err(|_| Errno::ESRCH)?;
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        Memory(self.call.tid).write(address, bytes)
    }
}
