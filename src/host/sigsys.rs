//! Ends a supervisor that steps outside its own seccomp allowlist, naming the call.

use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};

use nix::sys::signal::{SIGSYS, SaFlags, SigAction, SigHandler, SigSet, sigaction};
use syscalls::Sysno;

use super::reexec::GAVE_UP;

/// The start of a `siginfo_t` for SIGSYS.
#[repr(C)]
struct Trap {
    header: [c_int; 4],
    address: usize,
    number: c_int,
}

/// Makes `SECCOMP_RET_TRAP` fatal and loud. In a thread that blocks SIGSYS it is fatal and silent.
pub fn report_and_exit_on_trap() -> nix::Result<()> {
    let action = SigAction::new(SigHandler::SigAction(report), SaFlags::SA_SIGINFO, SigSet::all());
    // SAFETY: the handler takes no lock, allocates nothing and never returns.
    unsafe { sigaction(SIGSYS, &action) }.map(drop)
}

extern "C" fn report(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`, which is larger than `Trap`.
    let number = unsafe { (*info.cast::<Trap>()).number };
    let name = Sysno::new(number as usize).map_or("an unknown call", |call| call.name());
    let mut line = Cursor::new([0; 160]);
    _ = writeln!(
        line,
        "fumehood: the supervisor's own filter forbids {name} ({number}); please report this bug"
    );
    // SAFETY: writes the filled part of the buffer, and ends the process.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize);
        libc::_exit(GAVE_UP)
    }
}
