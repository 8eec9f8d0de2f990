//! Syscalls, and the constants that all processors share.

pub use crate::arch::*;

pub const EFAULT: i64 = -14;
pub const EINVAL: i64 = -22;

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
