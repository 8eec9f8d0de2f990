//! The Linux ABI as the guest sees it: errors, structures, pointers and paths. No I/O.

mod error;

pub use error::{Cause, Errno, Fail, SysResult};
