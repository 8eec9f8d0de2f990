//! The loader's few instructions that Rust cannot spell.

use core::arch::asm;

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

pub const EFAULT: i64 = -14;
pub const EINVAL: i64 = -22;

pub const SEEK_CUR: u64 = 1;
pub const MADV_POPULATE_WRITE: u64 = 23;
pub const PR_SET_NAME: u64 = 15;
pub const PROT_READ: u64 = 1;
pub const PROT_WRITE: u64 = 2;
pub const PROT_EXEC: u64 = 4;
pub const PROT_ALL: u64 = 7;
pub const PROT_GROWSDOWN: u64 = 0x0100_0000;
pub const MAP_SHARED: u64 = 0x1;
pub const MAP_PRIVATE: u64 = 0x2;
pub const MAP_FIXED: u64 = 0x10;
pub const MAP_ANONYMOUS: u64 = 0x20;
pub const MAP_FIXED_NOREPLACE: u64 = 0x10_0000;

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

/// # Safety
/// As for `call`.
#[inline(always)]
pub unsafe fn checked(number: u64, args: [u64; 6]) -> Option<u64> {
    // SAFETY: the caller's promise.
    let result = unsafe { call(number, args) };
    (!(-4095..0).contains(&result)).then_some(result as u64)
}

/// Makes a syscall, and ends the process if it fails.
///
/// # Safety
/// As for `call`.
pub unsafe fn must(number: u64, args: [u64; 6]) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { checked(number, args) }.unwrap_or_else(|| die())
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
