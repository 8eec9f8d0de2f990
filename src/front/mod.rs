//! The side of a sandbox that stays with its caller: streams, clocks, results and clean-up.

mod audit;
mod companion;
pub mod console;
mod default_view;
mod environment;
pub mod hints;
mod job;
mod not_started;
pub mod record;
mod relay;
pub mod remote;
mod saver;
mod session;
mod settings;
pub mod site;
mod status;
mod streams;
mod system_files;
mod tools;
mod view;
mod watch;

pub use audit::open_log;
#[cfg(feature = "mcp")]
pub use session::DEFAULT_MAX_CAPTURED;
pub use session::Launch;
pub use status::{Outcome, Output, Status};
pub use streams::{Destination, Source, Wiring};
pub use watch::can_write;

/// The guest's working directory, unless the policy names another.
const WORK: &str = "/work";
