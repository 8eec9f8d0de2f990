//! The emulated calls: a function for each, named and typed as in the kernel.
//!
//! Older forms, such as `open` for `openat`, are aliases in the table.

mod attributes;
mod call;
mod clocks;
mod control;
mod directories;
mod futex;
mod identity;
mod ipc;
mod locks;
mod memory;
mod names;
mod open;
mod processes;
mod scheduling;
mod signals;
mod sockets;
mod stat;
mod system;
mod unimplemented;
mod watch;
#[cfg(target_arch = "x86_64")]
mod x86_64;
mod xattr;

pub use call::{Call, Kernel, LOOKUP_FLAGS, Notes, Reply, at_flags};
pub use memory::MOST_BYTES;
pub use signals::{mend_signal_info, proxied};

use crate::kernel::abi::{Cause, Errno, PathPtr, Ptr, SysResult, with_retries};
use crate::kernel::task::{Continuation, Restart};

/// Runs the handler of an emulated call.
pub fn handle(call: &Call, number: u64, args: &[u64; 6]) -> SysResult<Reply> {
    let result = with_retries(|| {
        // Only the last attempt's paths count.
        call.take_notes();
        dispatch(call, number, args).unwrap_or(Err(Errno::ENOSYS.into()))
    });
    match result {
        Err(fail) if fail.cause == Cause::Restart => Ok(Reply::Restart(Restart::Now, Continuation::None)),
        result => result,
    }
}

/// Made from the table, so an emulated row without a handler does not compile.
fn dispatch(call: &Call, nr: u64, args: &[u64; 6]) -> Option<SysResult<Reply>> {
    #[cfg(target_arch = "x86_64")]
    use self::x86_64::*;
    use self::{
        attributes::*, clocks::*, control::*, directories::*, futex::*, identity::*, ipc::*, locks::*,
        memory::*, names::*, open::*, processes::*, scheduling::*, signals::*, sockets::*, stat::*,
        system::*, watch::*, xattr::*,
    };
    include!(concat!(env!("OUT_DIR"), "/dispatch.rs"))
}

fn arg<T: FromRegister>(register: u64) -> T {
    T::from_register(register)
}

trait FromRegister {
    fn from_register(register: u64) -> Self;
}

/// The kernel ignores the upper half of a register that holds an int, and so do these.
macro_rules! truncating {
    ($($number:ty)*) => {$(
        impl FromRegister for $number {
            fn from_register(register: u64) -> Self {
                register as Self
            }
        }
    )*};
}

truncating!(i32 u32 i64 u64 usize);

impl<T> FromRegister for Ptr<T> {
    fn from_register(register: u64) -> Self {
        Self::new(register)
    }
}

impl FromRegister for PathPtr {
    fn from_register(register: u64) -> Self {
        Self(register)
    }
}
