//! Messages between the front and the supervisor.

mod channel;
mod messages;
mod passed;

pub use channel::Channel;
pub use messages::*;
pub use passed::Passed;
