//! x86-64.

mod registers;
mod structs;

pub use registers::*;
pub use structs::*;
use syscalls::Sysno;

pub const NAME: &str = "x86-64";
/// The end of the user half of the address space.
pub const ADDRESS_LIMIT: u64 = 1 << 47;
pub const O_LARGEFILE: i32 = 0o100_000;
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
pub const HAS_STUB: bool = true;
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
/// The older forms of the calls that wait, which the C library makes for fumehood itself.
pub const LEGACY_WAITS: &[Sysno] = &[Sysno::poll, Sysno::epoll_wait, Sysno::pause];
/// The lookups that it makes, among the calls that other processors lack or name otherwise.
pub const OWN_LOOKUPS: &[Sysno] = &[Sysno::newfstatat, Sysno::readlink];

pub fn page_size() -> u64 {
    4096
}
