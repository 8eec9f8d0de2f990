//! x86-64.

pub mod ipc;
mod registers;
pub mod structs;

pub use registers::*;
use syscalls::Sysno;

pub const PAGE_SIZE: u64 = 4096;
pub const ELF_MACHINE: u16 = libc::EM_X86_64;
pub const SECCOMPILER_TARGET: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;
/// `AUDIT_ARCH_X86_64`.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// The numbers of the x32 ABI, which has the same audit arch. Those above are negative, and simply unknown.
pub const FOREIGN_NUMBERS: std::ops::Range<u32> = 0x4000_0000..0x8000_0000;

/// The forerunners of `newfstatat` and `faccessat`, which newer architectures lack.
pub const LEGACY_STAT_CALLS: &[i64] = &[libc::SYS_stat, libc::SYS_lstat, libc::SYS_access];
/// The epoll waits whose fourth argument is a timeout in milliseconds.
pub const EPOLL_WAIT_CALLS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait];
/// The direct calls that the stub makes, or that install it.
pub const STUB_CALLS: &[Sysno] = &[
    Sysno::gettid,
    Sysno::lseek,
    Sysno::nanosleep,
    Sysno::rt_sigprocmask,
    Sysno::mmap,
    Sysno::munmap,
    Sysno::mprotect,
    Sysno::madvise,
    Sysno::close,
];
/// The legacy calls that the C library makes for the supervisor.
pub const LEGACY_LIBC_CALLS: &[Sysno] = &[Sysno::readlink, Sysno::poll, Sysno::epoll_wait, Sysno::pause];

pub fn is_native_call(arch: u32, number: u32) -> bool {
    arch == AUDIT_ARCH && !FOREIGN_NUMBERS.contains(&number)
}
