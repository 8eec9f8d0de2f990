//! The loader's entry points and instructions on x86-64.

pub mod patch;
mod stub;

use core::arch::{asm, global_asm};

pub const SYSCALL_LENGTH: u64 = 2;
pub const PAGE_SIZE: u64 = 4096;

pub const CLOSE: u64 = 3;
pub const LSEEK: u64 = 8;
pub const MMAP: u64 = 9;
pub const MPROTECT: u64 = 10;
pub const MUNMAP: u64 = 11;
pub const RT_SIGPROCMASK: u64 = 14;
pub const MADVISE: u64 = 28;
pub const NANOSLEEP: u64 = 35;
pub const FCNTL: u64 = 72;
pub const PRCTL: u64 = 157;
pub const GETTID: u64 = 186;
pub const FUTEX: u64 = 202;

pub const SEEK_CUR: u64 = 1;
pub const MADV_POPULATE_WRITE: u64 = 23;

global_asm!(
    ".section .entry, \"ax\"",
    ".global _start",
    "_start:",
    "mov rdi, rsp",
    // The new stack grows into this gap, clear of the loader's own frames.
    "sub rsp, {gap}",
    "call {load}",
    // A thread comes here in place of a syscall, with two more arguments in rax and r11 and the way back in
    // rcx. Like the kernel, this changes only those three, and keeps clear of the stack's red zone.
    ".org _start + {finish_entry}",
    "lea rsp, [rsp - 128]",
    "pushfq; push rcx; push rdi; push rsi; push rdx; push r8; push r9; push r10; push rbp",
    "mov rbp, rsp; sub rsp, 512; and rsp, -16; fxsave64 [rsp]",
    "mov rcx, rax; mov r8, r11",
    "call {finish}",
    "mov r11, rdx; fxrstor64 [rsp]; mov rsp, rbp",
    "pop rbp; pop r10; pop r9; pop r8; pop rdx; pop rsi; pop rdi; pop rcx",
    "sub rcx, r11; popfq",
    "lea rsp, [rsp + 128]",
    "jmp rcx",
    gap = const crate::stack::GROWTH_LIMIT,
    load = sym crate::load,
    finish_entry = const crate::plan::FINISH_ENTRY,
    finish = sym crate::finish,
);

/// Makes a syscall. A failure is a negated errno.
///
/// # Safety
/// The call must not disturb memory that the loader is using.
#[inline(always)]
pub unsafe fn call(number: u64, args: [u64; 6]) -> i64 {
    let result: i64;
    // SAFETY: the kernel changes only the registers named; the rest is the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Ends with `SIGSEGV`, as Linux ends an exec that fails past the point of no return.
pub fn die() -> ! {
    // SAFETY: a privileged instruction always faults, and a fresh process has no handlers.
    unsafe { asm!("hlt", options(noreturn)) }
}

/// # Safety
/// `entry` and `stack` must be ready for a program to start on.
pub unsafe fn jump(entry: u64, stack: *mut u64) -> ! {
    // SAFETY: nothing returns here. A zero in rdx means that there is no exit handler to register.
    unsafe {
        asm!("mov rsp, rdi", "xor ebp, ebp", "jmp rsi", in("rdi") stack, in("rsi") entry, in("rdx") 0, options(noreturn))
    }
}

/// The compiler's own copy and fill would be calls through a table that needs relocating.
///
/// # Safety
/// `to` has room for `from`, and they do not overlap.
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length => _, options(nostack))
    }
}

/// # Safety
/// `length` bytes at `to` are writable.
pub unsafe fn clear(to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("rep stosb", inout("rdi") to => _, inout("rcx") length => _, in("al") 0u8, options(nostack))
    }
}
