//! The x86-64 registers of a stopped thread, named by their part in a syscall.

/// The kernel's own results for an interrupted call, which a program never sees.
pub mod restart {
    /// Restart unless a handler without `SA_RESTART` runs.
    pub const IF_HANDLER_ALLOWS: i64 = -512;
    pub const ALWAYS: i64 = -513;
    /// Restart unless any handler runs.
    pub const IF_NO_HANDLER: i64 = -514;
}

/// `AUDIT_ARCH_X86_64`.
const NATIVE_ARCH: u32 = 0xC000_003E;
const X32_BIT: u64 = 0x4000_0000;

pub fn is_native_call(arch: u32, number: u64) -> bool {
    arch == NATIVE_ARCH && (number & X32_BIT == 0 || (number as i32) < 0)
}

#[derive(Clone, Copy)]
pub struct Registers(pub(super) libc::user_regs_struct);

impl Registers {
    /// The call that the thread is in or on its way out of, if any.
    pub fn call_number(&self) -> Option<u64> {
        (self.0.orig_rax as i32 >= 0).then_some(u64::from(self.0.orig_rax as u32))
    }

    pub fn set_call_number(&mut self, number: i64) {
        self.0.orig_rax = number as u64;
    }

    pub fn args(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub fn set_args(&mut self, args: [u64; 6]) {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9] = args;
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    /// Sets a thread that is leaving a call to make it again, with no help from the kernel.
    pub fn rewind(&mut self) {
        const SYSCALL_LENGTH: u64 = 2;
        (self.0.rax, self.0.orig_rax) = (self.0.orig_rax, u64::MAX);
        self.0.rip = self.0.rip.wrapping_sub(SYSCALL_LENGTH);
    }

    /// The address of a byte that holds nothing: the first below the stack's red zone.
    pub fn spare_stack_byte(&self) -> u64 {
        self.0.rsp.wrapping_sub(129)
    }

    /// Tells a call that was restarted from another one.
    pub fn call_site(&self) -> [u64; 3] {
        [self.0.rip, self.0.rsp, self.0.orig_rax]
    }
}
