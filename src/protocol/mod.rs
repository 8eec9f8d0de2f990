//! Messages between the front and the supervisor.

mod channel;
mod files;
mod messages;
mod network;
mod passed;
mod site;
mod tree;

pub use channel::Channel;
pub use files::{FileAnswer, FileRequest, Listed, MAX_LISTED_BYTES, MAX_LISTING};
pub use messages::*;
pub use network::*;
pub use passed::Passed;
pub use site::*;
pub use tree::*;
