//! The ptrace requests that look into a stopped thread, or change it, for a debugger in the guest.

use super::ptrace::Stopped;
use crate::kernel::abi::{Errno, SigInfo};

/// Where a word is read or written.
#[derive(Clone, Copy)]
pub enum Area {
    /// Whatever the page's protection. A write to a private mapping changes only the process's copy.
    Memory,
    /// `struct user`, which has the general and the debug registers.
    User,
}

impl Stopped {
    pub fn peek(&self, area: Area, address: u64) -> Result<u64, Errno> {
        let request = if let Area::Memory = area { libc::PTRACE_PEEKDATA } else { libc::PTRACE_PEEKUSER };
        let mut word = 0;
        // SAFETY: both requests write one word.
        unsafe { self.raw(request, address as usize, (&raw mut word) as usize) }.map(|_| word)
    }

    pub fn poke(&self, area: Area, address: u64, word: u64) -> Result<(), Errno> {
        let request = if let Area::Memory = area { libc::PTRACE_POKEDATA } else { libc::PTRACE_POKEUSER };
        // SAFETY: both requests take the word as a number.
        unsafe { self.raw(request, address as usize, word as usize) }.map(drop)
    }

    /// Reads the register set `kind` into `bytes`, or writes it from there. Returns how many bytes were used.
    pub fn register_set(&self, kind: u32, bytes: &mut [u8], is_write: bool) -> Result<usize, Errno> {
        let request = if is_write { libc::PTRACE_SETREGSET } else { libc::PTRACE_GETREGSET };
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: both requests keep within the vector, and only shorten it.
        unsafe { self.raw(request, kind as usize, (&raw mut vector) as usize) }.map(|_| vector.iov_len)
    }

    pub fn signal_mask(&self) -> Result<u64, Errno> {
        // SAFETY: this request fills a mask of the size given.
        unsafe { self.get(libc::PTRACE_GETSIGMASK, size_of::<u64>()) }
    }

    pub fn set_signal_mask(&self, mask: u64) -> Result<(), Errno> {
        // SAFETY: this request reads a mask of the size given.
        unsafe { self.raw(libc::PTRACE_SETSIGMASK, size_of::<u64>(), (&raw const mask) as usize) }.map(drop)
    }

    /// The signal at `offset` in the thread's queue, or in the process's if `flags` says so.
    pub fn pending_signal(&self, offset: u64, flags: u32) -> Result<Option<SigInfo>, Errno> {
        let (range, mut info) =
            (libc::ptrace_peeksiginfo_args { off: offset, flags, nr: 1 }, SigInfo::default());
        // SAFETY: this request reads the range, and writes at most that one `siginfo_t`.
        let count = unsafe {
            self.raw(libc::PTRACE_PEEKSIGINFO, (&raw const range) as usize, (&raw mut info) as usize)
        }?;
        Ok((count == 1).then_some(info))
    }

    /// # Safety
    /// `address` and `data` must be what `request` expects.
    unsafe fn raw(&self, request: libc::c_uint, address: usize, data: usize) -> Result<i64, Errno> {
        // SAFETY: the caller's promise. The C library's wrapper would treat the peeks otherwise.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, u64::from(request), self.tid, address, data) })
    }
}
