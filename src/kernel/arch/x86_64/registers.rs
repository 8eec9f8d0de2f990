//! The x86-64 registers of a stopped thread, named by their part in a syscall.

// The kernel's own results for an interrupted call, negated as in the register. A program never sees them.
/// Restart unless a handler without `SA_RESTART` runs.
pub const ERESTARTSYS: i64 = -512;
/// Always restart.
pub const ERESTARTNOINTR: i64 = -513;
/// Restart unless any handler runs.
pub const ERESTARTNOHAND: i64 = -514;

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
    cs_and_flags: [u64; 2],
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

    pub fn result(&self) -> i64 {
        self.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.rax = result as u64;
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.rip
    }

    /// Sets a thread that is leaving a call to wait for a signal instead.
    pub fn restarted_as_pause(mut self) -> Self {
        self.set_call_number(libc::SYS_pause);
        self.set_result(ERESTARTNOINTR);
        self
    }

    /// Sets a thread that is leaving a call to make it again, with no help from the kernel.
    pub fn rewound(mut self) -> Self {
        const SYSCALL_LENGTH: u64 = 2;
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

    /// The address of a byte that holds nothing: the first below the stack's red zone.
    pub fn spare_stack_byte(&self) -> u64 {
        self.rsp.wrapping_sub(129)
    }

    /// Tells a call that was restarted from another one.
    pub fn call_site(&self) -> [u64; 3] {
        [self.rip, self.rsp, self.orig_rax]
    }
}
