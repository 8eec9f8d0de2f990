//! What the supervisor tells the loader. Both sides compile this file.

const fn number(on_x86_64: u8, on_arm64: u8) -> u8 {
    if cfg!(target_arch = "x86_64") { on_x86_64 } else { on_arm64 }
}

/// The loader talks to the supervisor through `sync`, which is always emulated and takes no
/// arguments. A number of its own would not get past a container's seccomp profile.
pub const LOADER_CALL: u64 = number(162, 81) as u64;
/// First argument: write a `Plan` to the second, and its segments to the third, which has room for as
/// many as the fourth says. Returns the program's descriptor, or `NO_ROOM`.
pub const GET_PLAN: u64 = 1;
pub const NO_ROOM: u64 = 1 << 32;
/// First argument: the next call is the program's own.
pub const DONE: u64 = 2;
/// First argument, long after the program has started: give the descriptor of a new call buffer. No program passes
/// this by accident.
pub const GET_BUFFER: u64 = u64::from_be_bytes(*b"fh:calls");
/// Added to that descriptor, since a plain `sync` returns 0.
pub const BUFFER_FD_BIAS: u64 = 1;
/// First argument: give the descriptor of the file that the poller is opening, or the open's error, or `NOT_OPENED`.
pub const GET_DESCRIPTOR: u64 = u64::from_be_bytes(*b"fh:opens");
/// The open has to trap after all.
pub const NOT_OPENED: i64 = -4096;

/// The path by which a guest executes the loader again. It ends just before the entry point.
pub const SELF_PATH: &[u8; 22] = b"/proc/thread-self/exe\0";
/// How far after the entry point a thread is sent to finish one of the calls below.
pub const FINISH_ENTRY: u64 = 16;
pub const SHMAT: u8 = number(30, 196);
pub const SHMDT: u8 = number(67, 197);
#[cfg(not(loader))]
pub const FUTEX: u8 = number(202, 98);
pub const MQ_GETSETATTR: u8 = number(245, 185);
/// In place of a call's number: the thread installs the stub, and then makes its call again.
pub const INSTALL_STUB: u8 = 0;
/// A request of `ptrace` that takes a thread back from there, on a processor where no register is free for the jump.
#[cfg(any(not(loader), target_arch = "aarch64"))]
pub const RETURN: u64 = u64::from_be_bytes(*b"fh:retrn");
/// Added to the length of a range that `shmdt` is to unmap, unless that is the last.
pub const MORE_PIECES: u64 = 1;

/// The signal mask of a thread that installs the stub, or that the tracer takes through the loader. It lacks the
/// faults, whose handlers the kernel would reset if they were blocked, and the two that cannot be.
pub const HELD_SIGNALS: u64 = !(1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 10 | 1 << 18);

/// Where in the loader the stub's three phases are listed, each as 16 bits that count from its entry.
pub const STUB_PHASES: usize = 4096;
pub const STUB_ENTRY: usize = STUB_PHASES + 16;

/// Linux's limit on the program headers of one file, which fill at most 64 KiB.
pub const MAX_SEGMENTS: usize = 1170;
/// Linux follows this many `#!` lines, and each adds at most two words.
pub const MAX_SCRIPT_DEPTH: usize = 5;
/// A path, its `/dev/fd/N/` prefix, and the words of every `#!` line.
pub const STRINGS_SIZE: usize = 4096 + 32 + MAX_SCRIPT_DEPTH * 256;

macro_rules! shared_structs {
    ($($item:item)*) => {$(
        #[cfg_attr(not(loader), derive(Clone, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
        #[repr(C)]
        $item
    )*};
}

shared_structs! {
    pub struct Segment {
        pub address: u64,
        pub offset: u64,
        pub file_size: u64,
        pub memory_size: u64,
        pub protection: u64,
    }

    /// An ELF file. Addresses are as it was linked.
    pub struct Image {
        /// Whether it must be mapped where it was linked.
        pub is_fixed: u64,
        /// The page-aligned range that holds every segment.
        pub low: u64,
        pub high: u64,
        pub align: u64,
        pub entry: u64,
        pub headers: u64,
        pub header_count: u64,
        pub segment_count: u64,
    }

    /// The segments are sent separately: the program's, and then the interpreter's.
    pub struct Plan {
        pub program: Image,
        /// Has no segments if the program is static.
        pub interpreter: Image,
        pub interpreter_fd: u64,
        /// The values of `AT_UID`, `AT_EUID`, `AT_GID` and `AT_EGID`.
        pub ids: [u64; 4],
        pub page_size: u64,
        pub executable_stack: u64,
        /// Whether the supervisor waits for `DONE`.
        pub report_done: u64,
        pub name: [u8; 16],
        /// How many of the strings take the place of `argv[0]`: none, or all of them for a script.
        pub script_words: u64,
        /// Where the last string starts, which is the path that was executed.
        pub path_offset: u64,
        pub strings_length: u64,
        pub strings: [u8; STRINGS_SIZE],
    }
}
