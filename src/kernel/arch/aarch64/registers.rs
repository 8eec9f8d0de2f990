//! The arm64 registers of a stopped thread, named by their part in a syscall.
//!
//! Here x0 is first an argument and then the result, and the kernel keeps the call's number and first argument apart
//! from the registers. Before a signal's stop it has already rewound an interrupted call, and forgotten its number.
//! [`Registers`] undoes all that, so that a thread on its way out of a call looks the same at every stop.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::kernel::arch::structs::SigInfo;
use crate::kernel::arch::{ERESTARTNOINTR, is_restart_code};

/// The kernel settles before a signal's stop whether a handler makes the call fail, and does not show it.
pub const DECIDES_RESTART_EARLY: bool = true;

/// `svc #0`.
pub const SYSCALL_INSTRUCTION: [u8; 4] = 0xd400_0001u32.to_le_bytes();
const SYSCALL_LENGTH: u64 = SYSCALL_INSTRUCTION.len() as u64;

pub const NT_PRSTATUS: u32 = 1;
pub const NT_ARM_SYSTEM_CALL: u32 = 0x404;
/// The register sets that a debugger may use: those two, the floating-point and vector registers, the thread pointer,
/// breakpoints, watchpoints, and the masks of pointer authentication.
pub const REGISTER_SETS: &[u32] = &[NT_PRSTATUS, NT_ARM_SYSTEM_CALL, 2, 0x405, 0x401, 0x402, 0x403, 0x406];
pub const WHOLE_SET_REQUESTS: &[([u32; 2], u32, usize)] = &[];

/// `struct user_pt_regs`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RawRegisters {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

/// A call as the kernel has it, apart from the registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeptCall {
    /// Negative for none.
    pub number: i32,
    pub first_arg: u64,
}

/// Where a stop is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Entering(KeptCall),
    /// In a call or at its end, before the kernel has looked for signals.
    Leaving(KeptCall),
    /// Before a syscall instruction, which the kernel may have gone back to.
    Before,
    /// Just past one, whose first argument was this.
    After(u64),
    Elsewhere,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    args: [u64; 6],
    result: u64,
    x8: u64,
    /// Of the call that it is in.
    number: Option<u32>,
    pc: u64,
    sp: u64,
    /// Which of the restart codes it has is unknown.
    is_rewound: bool,
    is_first_arg_new: bool,
    /// What is to be written at the stack pointer.
    pub pushed: Option<[u64; 6]>,
}

impl Registers {
    pub fn load(raw: &RawRegisters, position: Position) -> Self {
        let ([x0, x1, x2, x3, x4, x5, _, _, x8, ..], RawRegisters { sp, pc, .. }) = (raw.x, *raw);
        let plain = Self { args: [x0, x1, x2, x3, x4, x5], result: x0, x8, pc, sp, ..Self::default() };
        let in_call = |number: i32| Self { number: number.try_into().ok(), ..plain };
        match position {
            Position::Entering(call) => {
                Self { is_first_arg_new: call.first_arg != x0, ..in_call(call.number) }
            }
            Position::Leaving(call) if call.number >= 0 => {
                in_call(call.number).with_first_arg(call.first_arg)
            }
            Position::Before => Self { is_rewound: true, ..plain.unrewound() },
            Position::After(first) => in_call(x8 as i32).with_first_arg(first),
            Position::Leaving(_) | Position::Elsewhere => plain,
        }
    }

    /// Returns the number that the kernel is to keep. A stop shows a mark in x7, so the rest of `raw` is left alone.
    pub fn store(&self, raw: &mut RawRegisters, position: Position) -> i32 {
        let is_kept = self.number.is_some()
            && match position {
                Position::Entering(_) => true,
                // The kernel would restart it with its own copy of the first argument.
                Position::Leaving(call) => !self.is_restarting() || call.first_arg == self.args[0],
                _ => false,
            };
        let own = if self.is_restarting() && !is_kept { self.rewound() } else { *self };
        raw.x[..6].copy_from_slice(&own.args);
        if !(is_kept && matches!(position, Position::Entering(_))) {
            raw.x[0] = own.result;
        }
        (raw.x[8], raw.pc, raw.sp) = (own.x8, own.pc, own.sp);
        own.number.filter(|_| is_kept).map_or(-1, |number| number as i32)
    }

    /// The call that the thread is in or on its way out of, if any.
    pub fn call_number(&self) -> Option<u64> {
        self.number.map(u64::from)
    }

    pub fn set_call_number(&mut self, number: i64) {
        self.number = number.try_into().ok();
        self.x8 = self.number.map_or(self.x8, u64::from);
    }

    pub fn args(&self) -> [u64; 6] {
        self.args
    }

    pub fn set_args(&mut self, args: [u64; 6]) {
        self.args = args;
    }

    pub fn with_first_arg(mut self, first: u64) -> Self {
        self.args[0] = first;
        self
    }

    pub fn result(&self) -> i64 {
        self.result as i64
    }

    pub fn set_result(&mut self, result: i64) {
        (self.result, self.is_rewound) = (result as u64, false);
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.pc
    }

    pub fn with_instruction_pointer(self, pc: u64) -> Self {
        Self { pc, ..self }
    }

    pub fn stack_pointer(&self) -> u64 {
        self.sp
    }

    /// Whether the kernel has the thread make its call again, unless a handler runs.
    pub fn is_restarting(&self) -> bool {
        self.number.is_some() && is_restart_code(self.result())
    }

    /// The registers with this result, if the thread is leaving a call with it, or may have been rewound for it.
    pub fn leaving_with(mut self, result: i64) -> Option<Self> {
        (self.result() == result || self.is_rewound && is_restart_code(result)).then_some(())?;
        self.set_result(result);
        Some(self)
    }

    /// At the entry into a call: whether the filter would judge other arguments than those in the registers. It reads
    /// the kernel's copy of the first, and the call itself reads x0.
    pub fn would_mislead_filter(&self) -> bool {
        self.is_first_arg_new
    }

    /// The registers of a thread that leaves the call `number`, whose instruction ends at `next`. It may have been
    /// rewound, or have lost the number because the call was skipped or finished in the loader.
    pub fn leaving_call(mut self, number: u64, next: u64) -> Self {
        if self.number.is_none()
            && (self.pc.wrapping_add(SYSCALL_LENGTH), self.x8 as u32) == (next, number as u32)
        {
            return self.unrewound();
        }
        if self.number.is_none() && self.pc == next {
            self.number = number.try_into().ok();
        }
        self
    }

    /// What Linux leaves after an exec. The loader has cleared the registers itself.
    pub fn after_exec(self) -> Self {
        Self {
            pc: self.pc.wrapping_sub(if self.is_rewound { SYSCALL_LENGTH } else { 0 }),
            sp: self.sp,
            ..Self::default()
        }
    }

    /// A step leaves no flag behind.
    pub fn without_stepping(self) -> Self {
        self
    }

    /// Sets a thread that is leaving a call to wait for a signal instead.
    ///
    /// The tracer cannot change how the kernel restarts that wait, so it has to end with `ERESTARTSYS` by itself.
    /// A futex does. The one word whose value is known is the instruction's.
    pub fn restarted_as_sleep(mut self) -> Self {
        let (word, wait) =
            (self.pc.wrapping_sub(SYSCALL_LENGTH), libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG);
        self.set_call_number(libc::SYS_futex);
        self.set_args([word, wait as u64, u32::from_le_bytes(SYSCALL_INSTRUCTION).into(), 0, 0, 0]);
        self.set_result(ERESTARTNOINTR);
        self
    }

    /// Sets a thread that is leaving a call to make it again, with no help from the kernel.
    pub fn rewound(self) -> Self {
        let pc = self.pc.wrapping_sub(SYSCALL_LENGTH);
        Self { result: self.args[0], number: None, is_rewound: false, pc, ..self }
    }

    fn unrewound(self) -> Self {
        let pc = self.pc.wrapping_add(SYSCALL_LENGTH);
        Self {
            result: ERESTARTNOINTR as u64,
            number: (self.x8 as i32).try_into().ok(),
            pc,
            ..self.with_first_arg(self.result)
        }
    }

    /// Sets a thread that is leaving a call to go on at `address`. A syscall may change only x0, so the way back goes
    /// on the stack, with the second of two more arguments.
    pub fn jumping_to(self, address: u64, [x8, last]: [u64; 2]) -> Self {
        let pushed = [self.pc, self.x8, self.args[0], self.sp, last, 0];
        let sp = self.sp.wrapping_sub(size_of_val(&pushed) as u64) & !15;
        Self { x8, number: None, pc: address, sp, pushed: Some(pushed), ..self }
    }

    /// Pops that again, in place of the call with which the loader ends.
    pub fn returning_from_loader(self, peek: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let [pc, x8, result, sp] = [0, 8, 16, 24].map(|offset| peek(self.sp.wrapping_add(offset)));
        Some(Self { pc: pc?, x8: x8?, result: result?, sp: sp?, number: None, ..self })
    }

    /// The address of a byte that holds nothing: the first below the stack.
    pub fn spare_stack_byte(&self) -> u64 {
        self.sp.wrapping_sub(1)
    }

    /// Tells a call that was restarted from another one.
    pub fn call_site(&self) -> [u64; 3] {
        [self.pc, self.sp, self.call_number().unwrap_or(u64::MAX)]
    }
}

/// For a debugger that is told of a call's end at a stop where the kernel has already left that call.
impl Registers {
    /// Turns the real bytes of a register set into what Linux would show at the earlier stop.
    pub fn show(&self, kind: u32, bytes: &mut [u8], is_exit: bool) {
        if kind == NT_ARM_SYSTEM_CALL {
            overwrite(bytes, self.number.unwrap_or(u32::MAX).as_bytes());
        } else if kind == NT_PRSTATUS {
            let mut raw = RawRegisters::default();
            overwrite(raw.as_mut_bytes(), bytes);
            (raw.x[0], raw.x[7], raw.pc) = (self.result, if is_exit { 1 } else { raw.x[7] }, self.pc);
            overwrite(bytes, raw.as_bytes());
        }
    }

    /// The reverse, for the bytes that it writes in place of the `real` ones.
    pub fn accept(&mut self, kind: u32, bytes: &mut [u8], real: &[u8], is_exit: bool) {
        if kind != NT_PRSTATUS {
            return;
        }
        let mut raw = RawRegisters { pc: self.pc, ..RawRegisters::default() };
        overwrite(raw.as_mut_bytes(), real);
        let x7 = raw.x[7];
        overwrite(raw.as_mut_bytes(), bytes);
        (self.result, self.pc, raw.x[7]) = (raw.x[0], raw.pc, if is_exit { x7 } else { raw.x[7] });
        let own = if self.is_restarting() { self.rewound() } else { *self };
        (raw.x[0], raw.pc) = (own.result, own.pc);
        overwrite(bytes, raw.as_bytes());
    }
}

/// As far as both reach.
fn overwrite(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
}

/// The signal of a single step that has passed over a call.
pub fn step_over_call(_: &Registers) -> SigInfo {
    SigInfo { signal: libc::SIGTRAP, code: libc::SI_USER, ..SigInfo::default() }
}

/// This processor has no stub, so the tracer never finds a thread there.
impl Registers {
    pub fn leaving_site(self, _site: u64, _number: u64, _args: [u64; 6]) -> Self {
        self
    }

    pub fn leaving_stub(self) -> Self {
        self
    }

    pub fn has_found_lock_taken(&self) -> bool {
        false
    }
}
