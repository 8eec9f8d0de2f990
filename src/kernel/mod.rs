//! The guest's kernel: all that runs in the supervisor.

pub mod abi;
pub mod arch;
pub mod counter;
pub mod decode;
pub mod filter;
pub mod fs;
pub mod ipc;
pub mod liveness;
pub mod logging;
pub mod net;
pub mod placement;
pub mod rules;
pub mod start;
pub mod supervisor;
pub mod sync;
pub mod syscalls;
pub mod table;
pub mod task;
pub mod tracer;
pub mod vfs;
