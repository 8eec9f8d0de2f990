//! Reads and writes the registers of a stopped thread on arm64, and finds out where the stop is.

use zerocopy::{FromBytes, IntoBytes};

use super::inspection::Area;
use super::ptrace::Stopped;
use crate::kernel::abi::{Errno, SigInfo};
use crate::kernel::arch::{
    KeptCall, NT_ARM_SYSTEM_CALL, NT_PRSTATUS, Position, RawRegisters, Registers, SYSCALL_INSTRUCTION,
};

impl Stopped {
    pub fn registers(&self) -> Result<Registers, Errno> {
        let raw: RawRegisters = self.read_set(NT_PRSTATUS)?;
        let position = match self.position_in_call()? {
            Some(position) => position,
            None if self.is_syscall_at(raw.pc) => Position::Before,
            None if self.is_syscall_at(raw.pc.wrapping_sub(4)) => Position::After(self.kept_first_arg()?),
            None => Position::Elsewhere,
        };
        Ok(Registers::load(&raw, position))
    }

    pub fn set_registers(&self, registers: &Registers) -> Result<(), Errno> {
        let mut raw: RawRegisters = self.read_set(NT_PRSTATUS)?;
        let mut number = registers.store(&mut raw, self.position_in_call()?.unwrap_or(Position::Elsewhere));
        for (offset, word) in (0..).step_by(8).zip(registers.pushed.into_iter().flatten()) {
            // On a bad stack the thread faults by itself.
            _ = self.poke(Area::Memory, raw.sp.wrapping_add(offset), word);
        }
        self.register_set(NT_PRSTATUS, raw.as_mut_bytes(), true)?;
        self.register_set(NT_ARM_SYSTEM_CALL, number.as_mut_bytes(), true).map(drop)
    }

    fn read_set<T: FromBytes + IntoBytes>(&self, kind: u32) -> Result<T, Errno> {
        let mut set = T::new_zeroed();
        self.register_set(kind, set.as_mut_bytes(), false).map(|_| set)
    }

    /// `None` at the stops on the way back to the program, for which the kernel has forgotten the call.
    fn position_in_call(&self) -> Result<Option<Position>, Errno> {
        let (operation, number) = (self.syscall_stop()?, self.read_set(NT_ARM_SYSTEM_CALL)?);
        Ok(match operation {
            libc::PTRACE_SYSCALL_INFO_ENTRY | libc::PTRACE_SYSCALL_INFO_SECCOMP => {
                Some(Position::Entering(KeptCall { number, first_arg: self.entry()?.args[0] }))
            }
            libc::PTRACE_SYSCALL_INFO_NONE if number < 0 => None,
            _ => Some(Position::Leaving(KeptCall { number, first_arg: self.kept_first_arg()? })),
        })
    }

    /// The kernel shows its copy only at the entry into a call, which it tells by the stop's `siginfo_t`.
    fn kept_first_arg(&self) -> Result<u64, Errno> {
        let (own, code) = (self.signal_info()?, libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8);
        self.set_signal_info(&SigInfo { signal: libc::SIGTRAP, code, ..SigInfo::default() })?;
        let entry = self.entry();
        self.set_signal_info(&own)?;
        Ok(entry?.args[0])
    }

    fn is_syscall_at(&self, address: u64) -> bool {
        // An aligned word lies within one page.
        let word = self.peek(Area::Memory, address & !7).unwrap_or(0);
        ((word >> (8 * (address & 7))) as u32).to_le_bytes() == SYSCALL_INSTRUCTION
    }
}
