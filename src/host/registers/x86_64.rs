//! Reads and writes the registers of a stopped thread on x86-64.

use super::ptrace::Stopped;
use crate::kernel::abi::Errno;
use crate::kernel::arch::Registers;

impl Stopped {
    pub fn registers(&self) -> Result<Registers, Errno> {
        // SAFETY: this request fills a `user_regs_struct`, and `Registers` is plain integers of that size.
        unsafe { self.get(libc::PTRACE_GETREGS, 0) }
    }

    pub fn set_registers(&self, registers: &Registers) -> Result<(), Errno> {
        // SAFETY: this request reads a `user_regs_struct`.
        unsafe { self.set(libc::PTRACE_SETREGS, registers) }
    }
}
