//! The x86-64 registers of a stopped thread, named by their part in a syscall.

use crate::kernel::arch::structs::SigInfo;
use crate::kernel::arch::{ERESTARTNOINTR, is_restart_code};

/// The tracer sees an interrupted call's result before the kernel acts on it, and may change it.
pub const DECIDES_RESTART_EARLY: bool = false;

pub const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
const SYSCALL_LENGTH: u64 = SYSCALL_INSTRUCTION.len() as u64;
const CARRY_FLAG: u64 = 1;
const TRAP_FLAG: u64 = 0x100;

/// The register sets that a debugger may use: `NT_PRSTATUS`, `NT_PRFPREG` and `NT_X86_XSTATE`.
pub const REGISTER_SETS: &[u32] = &[1, 2, 0x202];
/// The requests that read and write a whole set, with its kind and size.
pub const WHOLE_SET_REQUESTS: &[([u32; 2], u32, usize)] = &[
    ([libc::PTRACE_GETREGS, libc::PTRACE_SETREGS], 1, size_of::<Registers>()),
    ([libc::PTRACE_GETFPREGS, libc::PTRACE_SETFPREGS], 2, size_of::<libc::user_fpregs_struct>()),
];

/// `struct user_regs_struct`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Registers {
    r15_to_rbx: [u64; 6],
    r11: u64,
    r10: u64,
    r9: u64,
    r8: u64,
    rax: u64,
    rcx: u64,
    rdx: u64,
    rsi: u64,
    rdi: u64,
    orig_rax: u64,
    rip: u64,
    cs: u64,
    flags: u64,
    rsp: u64,
    segments: [u64; 7],
}

const _: () = assert!(size_of::<Registers>() == size_of::<libc::user_regs_struct>());

impl Registers {
    /// The call that the thread is in or on its way out of, if any.
    pub fn call_number(&self) -> Option<u64> {
        (self.orig_rax as i32 >= 0).then_some(u64::from(self.orig_rax as u32))
    }

    pub fn set_call_number(&mut self, number: i64) {
        self.orig_rax = number as u64;
    }

    pub fn args(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }

    pub fn set_args(&mut self, args: [u64; 6]) {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9] = args;
    }

    pub fn with_first_arg(self, rdi: u64) -> Self {
        Self { rdi, ..self }
    }

    pub fn result(&self) -> i64 {
        self.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.rax = result as u64;
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.rip
    }

    pub fn stack_pointer(&self) -> u64 {
        self.rsp
    }

    /// Whether the kernel has the thread make its call again, unless a handler runs.
    pub fn is_restarting(&self) -> bool {
        self.call_number().is_some() && is_restart_code(self.result())
    }

    /// The same registers, if the thread is leaving a call with this result.
    pub fn leaving_with(self, result: i64) -> Option<Self> {
        (self.result() == result).then_some(self)
    }

    /// At the entry into a call: whether the filter would judge other arguments than those in the registers.
    pub fn would_mislead_filter(&self) -> bool {
        false
    }

    /// The registers of a thread that leaves the call `number`, whose instruction ends at `next`. It may have been
    /// rewound, or have lost the number because the call was skipped or finished in the loader.
    pub fn leaving_call(mut self, number: u64, next: u64) -> Self {
        if self.call_number().is_none() && (self.rip.wrapping_add(SYSCALL_LENGTH), self.rax) == (next, number)
        {
            self.rip = next;
            self.set_result(ERESTARTNOINTR);
        }
        if self.call_number().is_none() && self.rip == next {
            self.orig_rax = number;
        }
        self
    }

    /// What Linux leaves after an exec, without the loader's values.
    pub fn after_exec(self) -> Self {
        const ONLY_INTERRUPTS: u64 = 0x202;
        let Self { rip, cs, rsp, segments, .. } = self;
        Self {
            orig_rax: libc::SYS_execve as u64,
            rip,
            cs,
            flags: ONLY_INTERRUPTS,
            rsp,
            segments,
            ..Self::default()
        }
    }

    /// After a step over `popf` the kernel takes the flag for the program's own.
    pub fn without_stepping(self) -> Self {
        Self { flags: self.flags & !TRAP_FLAG, ..self }
    }

    /// Sets a thread that is leaving a call to wait for a signal instead.
    pub fn restarted_as_sleep(mut self) -> Self {
        self.set_call_number(libc::SYS_pause);
        self.set_result(ERESTARTNOINTR);
        self
    }

    /// Sets a thread that is leaving a call to make it again, with no help from the kernel.
    pub fn rewound(mut self) -> Self {
        (self.rax, self.orig_rax) = (self.orig_rax, u64::MAX);
        self.rip = self.rip.wrapping_sub(SYSCALL_LENGTH);
        self
    }

    /// Sets a thread that is leaving a call to go on at `address`. The way back and two more arguments go in
    /// the three registers that a syscall may change.
    pub fn jumping_to(mut self, address: u64, extra_args: [u64; 2]) -> Self {
        (self.rcx, self.rip, self.orig_rax) = (self.rip, address, u64::MAX);
        [self.rax, self.r11] = extra_args;
        self
    }

    /// The loader returns by itself.
    pub fn returning_from_loader(self, _peek: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        None
    }

    pub fn with_instruction_pointer(self, rip: u64) -> Self {
        Self { rip, ..self }
    }

    /// Sets a thread as if it were leaving this call, made by the instruction at `site`.
    pub fn leaving_site(mut self, site: u64, number: u64, args: [u64; 6]) -> Self {
        (self.rip, self.orig_rax) = (site.wrapping_add(SYSCALL_LENGTH), number);
        self.set_args(args);
        self
    }

    /// Takes a thread out of the stub, where it still has its own registers, or has them again.
    pub fn leaving_stub(self) -> Self {
        Self { rip: self.rcx, ..self }
    }

    /// Whether the stub's attempt at its lock, which the thread has just made, has failed.
    pub fn has_found_lock_taken(&self) -> bool {
        self.flags & CARRY_FLAG != 0
    }

    /// The address of a byte that holds nothing: the first below the stack's red zone.
    pub fn spare_stack_byte(&self) -> u64 {
        self.rsp.wrapping_sub(129)
    }

    /// Tells a call that was restarted from another one.
    pub fn call_site(&self) -> [u64; 3] {
        [self.rip, self.rsp, self.orig_rax]
    }
}

/// A debugger that is told of a call's end at a later stop needs no other registers than the real ones.
impl Registers {
    pub fn show(&self, _kind: u32, _bytes: &mut [u8], _is_exit: bool) {}

    pub fn accept(&mut self, _kind: u32, _bytes: &mut [u8], _real: &[u8], _is_exit: bool) {}
}

/// The signal of a single step that has passed over a call.
pub fn step_over_call(registers: &Registers) -> SigInfo {
    // The address lies where other signals have these two.
    let (pid, uid) = (registers.rip as i32, (registers.rip >> 32) as u32);
    SigInfo { signal: libc::SIGTRAP, code: libc::TRAP_BRKPT, pid, uid, ..SigInfo::default() }
}
