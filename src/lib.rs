//! A sandbox for untrusted programs that needs no root, daemon or namespaces.
//!
//! A [`Command`] runs in a new sandbox under a [`Policy`]; a [`Sandbox`] stays open for many commands.
//!
//! ```
//! use std::time::Duration;
//! use fumehood::{Command, Policy};
//!
//! let policy = Policy::new()
//!     .read_only("examples/sales.csv", "/work/sales.csv")
//!     .memory(256 << 20)
//!     .timeout(Duration::from_secs(30));
//! let output = Command::with_policy("sh", policy).args(["-c", "ls; rm sales.csv"]).output()?;
//! assert_eq!(output.stdout, b"sales.csv\n");
//! assert!(!output.status.success());
//! # Ok::<(), fumehood::Error>(())
//! ```
//!
//! No `fumehood` binary is needed: the supervisor is this very program, started again and diverted before
//! `main`. So the crate must be linked into the executable, and not into a library that it loads.
//!
//! Every call may be made from any thread. Calls that wait do block, so in an async runtime make them
//! through its `spawn_blocking`. The crate installs no signal handler and changes no setting of the process.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("fumehood runs only on Linux, on x86-64 and arm64");

mod api;
mod audit;
mod changes;
#[doc(hidden)]
pub mod cli;
mod confinement;
mod error;
mod front;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod host;
mod image;
mod kernel;
mod lab;
mod policy;
mod protocol;
mod report;
mod searcher;

pub use api::{Cell, CellOutcome, Child, Command, DirEntry, FileKind, Image, Interpreter, Sandbox, Stdio};
pub use audit::{Event, EventKind, FileAccess, Level, Text, Verdict};
pub use changes::{Change, ChangeKind};
pub use error::{Error, ErrorKind, Result};
pub use front::{Outcome, Output, Status};
pub use policy::{Net, OnDeny, Policy, Trap, Wait, Walls};

/// Runs the example in the manual as a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;

host::reexec::entry_points!(kernel::start::main, [(GATEWAY, gateway::main), (SEARCHER, searcher::main)]);
