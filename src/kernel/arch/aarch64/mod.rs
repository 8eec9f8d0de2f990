//! arm64.

mod registers;
mod structs;
#[cfg(test)]
mod tests;

use nix::unistd::{SysconfVar, sysconf};
pub use registers::*;
pub use structs::*;
use syscalls::Sysno;

pub const NAME: &str = "arm64";
/// The end of the user half of the address space.
pub const ADDRESS_LIMIT: u64 = 1 << 48;
pub const O_LARGEFILE: i32 = 0o400_000;
pub const ELF_MACHINE: u16 = libc::EM_AARCH64;
pub const SECCOMPILER_TARGET: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;
/// `AUDIT_ARCH_AARCH64`. AArch32 has another, and only an exec could enter it.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
pub const FOREIGN_NUMBERS: std::ops::Range<u32> = 0..0;

pub const LEGACY_STAT_CALLS: &[i64] = &[];
/// The epoll waits whose fourth argument is a timeout in milliseconds.
pub const EPOLL_WAIT_CALLS: &[i64] = &[libc::SYS_epoll_pwait];
pub const HAS_STUB: bool = false;
pub const STUB_CALLS: &[Sysno] = &[];
pub const LEGACY_WAITS: &[Sysno] = &[];
/// The lookups that the C library makes for fumehood itself, among the calls that other processors name otherwise.
pub const OWN_LOOKUPS: &[Sysno] = &[Sysno::fstatat];

/// 4, 16 or 64 KiB, as the kernel was built.
pub fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("the kernel tells each program") as u64
}
