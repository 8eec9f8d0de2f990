//! Registers, restart rules, structures and numbers that depend on the processor.

pub mod ipc;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;
pub mod structs;

pub use native::*;

// The kernel's own results for an interrupted call, negated as in the register. A program never sees them.
/// Restart unless a handler without `SA_RESTART` runs.
pub const ERESTARTSYS: i64 = -512;
/// Always restart.
pub const ERESTARTNOINTR: i64 = -513;
/// Restart unless any handler runs.
pub const ERESTARTNOHAND: i64 = -514;
/// The same, through `restart_syscall`.
const ERESTART_RESTARTBLOCK: i64 = -516;

fn is_restart_code(result: i64) -> bool {
    matches!(result, ERESTARTNOHAND..=ERESTARTSYS | ERESTART_RESTARTBLOCK)
}

pub fn is_native_call(arch: u32, number: u32) -> bool {
    arch == AUDIT_ARCH && !FOREIGN_NUMBERS.contains(&number)
}

const _: () = {
    assert!(size_of::<GuestStat>() == size_of::<libc::stat>());
    assert!(size_of::<SemStatus>() == size_of::<libc::semid_ds>());
};
