//! What differs between processors. `tests/guests/processor.h` is the same for the guests.

const fn either<T: Copy>(x86_64: T, aarch64: T) -> T {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

/// The dynamic linker that the system's programs name.
pub const LINKER: &str = either("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1");

/// The call that the C library's `creat` makes.
pub const CREAT: &str = either("creat", "openat");
/// The call that its `dup2` makes.
pub const DUP2: &str = either("dup2", "dup3");
/// The call that its `mkdir` makes.
pub const MKDIR: &str = either("mkdir", "mkdirat");
/// How a trace of that call reads, up to the path.
pub const MKDIR_TRACED: &str = either("mkdir(", "mkdirat(AT_FDCWD, ");
/// The call that its `pause` makes.
pub const PAUSE: &str = either("pause", "ppoll");
/// The call that its `poll` makes.
pub const POLL: &str = either("poll", "ppoll");

/// Linux has more calls than this.
pub const FEWEST_CALLS: usize = either(380, 310);
/// A call that has a number and a name, and that Linux does not implement: `tuxcall` or `nfsservctl`.
pub const ABSENT_CALL: i64 = either(184, 42);

/// A C program that needs no library, and whose only call exits with 7.
pub const BARE_PROGRAM: &str = either(
    r#"void _start(void) { __asm__("syscall" :: "a"(231), "D"(7)); }"#,
    r#"void _start(void) { __asm__("mov x8, 94; mov x0, 7; svc 0"); }"#,
);
