//! The side of a sandbox that stays with its caller: streams, clocks, results and clean-up.

mod accounts;
mod audit;
mod base;
mod companion;
pub mod console;
pub mod control;
mod default_view;
mod dispatch;
mod environment;
mod evidence;
mod gateway;
mod helper;
pub mod hints;
mod job;
mod not_started;
pub mod record;
mod relay;
pub mod remote;
mod root_files;
mod saver;
mod session;
mod settings;
mod signals;
pub mod site;
pub mod snapshot;
mod status;
mod streams;
mod system_files;
mod tools;
mod view;
pub mod watch;

pub use audit::{keep_from_guest, open_log};
pub use session::{Launch, Steer};
pub use status::{Outcome, Output, Status};
pub use streams::{Destination, Pty, Source, WindowSize, Wiring};
pub use watch::can_write;

/// The guest's working directory, unless the policy names another.
pub const WORK: &str = "/work";
