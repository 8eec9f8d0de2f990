//! The Linux ABI as the guest sees it: errors, structures, pointers and paths. No I/O.

pub mod ancillary;
#[path = "../../../loader/buffer.rs"]
pub mod buffer;
pub mod elf;
mod error;
mod flags;
mod memory;
pub mod path;
#[path = "../../../loader/plan.rs"]
pub mod plan;
pub mod shebang;

pub use error::{Cause, Errno, Fail, SysResult, with_retries};
pub use flags::{AtFlags, OpenFlags, Permission, RenameFlags, ResolveFlags};
pub use memory::{Addr, GuestMemory, PathPtr, Ptr};

pub use crate::kernel::arch::{GuestStat, SemStatus, ipc::*, page_size, structs::*};

/// Memory that is read in pieces of this size never straddles two pages, whatever their size.
pub const SMALLEST_PAGE: u64 = 4096;

/// A process or thread id, which is the same for the guest and the supervisor.
pub type Pid = i32;

pub const LAST_SIGNAL: i32 = 64;

/// With this flag, `sendmsg`, `recvmsg` and their forms for many messages are not trapped. Linux ignores it.
pub const MSG_DIRECT: i32 = libc::MSG_SYN;

/// Stands for every parent outside the sandbox. It appears to exist and to belong to another user.
pub const INIT: Pid = 1;
