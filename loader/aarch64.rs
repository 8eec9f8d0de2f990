//! The loader's entry points and instructions on arm64.

use core::arch::{asm, global_asm};

pub const SYSCALL_LENGTH: u64 = 4;

pub const FCNTL: u64 = 25;
pub const CLOSE: u64 = 57;
pub const FUTEX: u64 = 98;
const PTRACE: u64 = 117;
pub const PRCTL: u64 = 167;
pub const MUNMAP: u64 = 215;
pub const MMAP: u64 = 222;
pub const MPROTECT: u64 = 226;

global_asm!(
    ".section .entry, \"ax\"",
    ".balign 4",
    ".global _start",
    "_start:",
    "mov x0, sp",
    // The new stack grows into this gap, clear of the loader's own frames.
    "mov x1, {gap}; sub sp, sp, x1",
    "bl {load}",
    // A thread comes here in place of a syscall, with one more argument in x8. The tracer has pushed the way back,
    // its x8, its x0, its stack pointer and the last argument. A syscall changes only x0, so all else is saved.
    ".org _start + {finish_entry}",
    ".macro each_register pair, vectors",
    r"\pair x1, x2, [sp]; \pair x3, x4, [sp, 16]; \pair x5, x6, [sp, 32]; \pair x7, x9, [sp, 48]",
    r"\pair x10, x11, [sp, 64]; \pair x12, x13, [sp, 80]; \pair x14, x15, [sp, 96]; \pair x16, x17, [sp, 112]",
    r"\pair x18, x30, [sp, 128]; add x0, sp, 160",
    r"\vectors {{v0.2d-v3.2d}}, [x0], 64; \vectors {{v4.2d-v7.2d}}, [x0], 64",
    r"\vectors {{v8.2d-v11.2d}}, [x0], 64; \vectors {{v12.2d-v15.2d}}, [x0], 64",
    r"\vectors {{v16.2d-v19.2d}}, [x0], 64; \vectors {{v20.2d-v23.2d}}, [x0], 64",
    r"\vectors {{v24.2d-v27.2d}}, [x0], 64; \vectors {{v28.2d-v31.2d}}, [x0], 64",
    ".endm",
    "sub sp, sp, {saved}; each_register stp, st1; mrs x0, nzcv; str x0, [sp, 144]",
    "ldr x0, [sp, {saved} + 16]; mov x3, x8; ldr x4, [sp, {saved} + 32]",
    "bl {finish}",
    "ldr x2, [sp, {saved}]; sub x2, x2, x1; str x2, [sp, {saved}]",
    "cbnz x1, 2f; str x0, [sp, {saved} + 16]",
    "2: ldr x0, [sp, 144]; msr nzcv, x0; each_register ldp, ld1; add sp, sp, {saved}",
    // The tracer pops the rest.
    "ldr x0, 3f; mov x8, {PTRACE}; svc 0; udf 0",
    "3: .quad {RETURN}",
    gap = const crate::stack::GROWTH_LIMIT,
    load = sym crate::load,
    finish_entry = const crate::plan::FINISH_ENTRY,
    finish = sym crate::finish,
    saved = const 160 + 32 * 16,
    PTRACE = const PTRACE,
    RETURN = const crate::plan::RETURN,
);

/// Makes a syscall. A failure is a negated errno.
///
/// # Safety
/// The call must not disturb memory that the loader is using.
#[inline(always)]
pub unsafe fn call(number: u64, args: [u64; 6]) -> i64 {
    let result: i64;
    // SAFETY: the kernel changes only x0; the rest is the caller's promise.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number, inlateout("x0") args[0] => result,
            in("x1") args[1], in("x2") args[2], in("x3") args[3], in("x4") args[4], in("x5") args[5],
            options(nostack),
        );
    }
    result
}

/// Ends with `SIGSEGV`, as Linux ends an exec that fails past the point of no return.
pub fn die() -> ! {
    // SAFETY: a write to the kernel's half always faults, and a fresh process has no handlers.
    unsafe { asm!("2: strb wzr, [{}]; b 2b", in(reg) u64::MAX, options(noreturn)) }
}

/// # Safety
/// `entry` and `stack` must be ready for a program to start on.
pub unsafe fn jump(entry: u64, stack: *mut u64) -> ! {
    // SAFETY: nothing returns here. A zero in x0 means that there is no exit handler to register.
    unsafe {
        asm!(
            "mov sp, x0",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
            r"mov x\n, xzr",
            ".endr",
            "br x16",
            in("x0") stack, in("x16") entry, options(noreturn),
        )
    }
}

/// The compiler's own copy and fill would be calls to the C library.
///
/// # Safety
/// `to` has room for `from`, and they do not overlap.
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller's promise.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(from.add(index).read()) });
}

/// # Safety
/// `length` bytes at `to` are writable.
pub unsafe fn clear(to: *mut u8, length: usize) {
    // SAFETY: the caller's promise.
    (0..length).for_each(|index| unsafe { to.add(index).write_volatile(0) });
}
