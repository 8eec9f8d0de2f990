//! A sandbox for untrusted programs.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("fumehood runs on x86-64 Linux only");

mod abi;
mod api;
mod audit;
#[doc(hidden)]
pub mod cli;
mod error;
mod filter;
mod front;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod lab;
mod logging;
mod policy;
mod supervisor;
mod table;
mod wire;

pub use api::{Child, Command, Sandbox, Stdio};
pub use audit::{Event, EventKind, FileAccess, Level, Text, Verdict};
pub use error::{Error, ErrorKind, Result};
pub use front::{Outcome, Output, Status};
pub use policy::{Net, OnDeny, Policy, Trap, Walls};

host::reexec::supervisor_entry!(supervisor::main);
