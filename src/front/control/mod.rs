//! Named sandboxes. Each listens on a Unix socket of its own, so `ps`, `exec` and `kill` need no daemon.

mod client;
mod directory;
mod exec;
mod messages;
mod server;

pub use client::{Client, list};
pub use directory::check_outside_control;
pub use exec::exec;
pub use messages::{Description, Ended};
pub use server::Control;
