//! Messages between the front and the supervisor.

mod messages;

pub use messages::*;

/// A descriptor that travels inside a message.
#[derive(Debug)]
pub struct Passed(pub std::os::fd::OwnedFd);
