//! What the front and the supervisor share: the supervisor's configuration, the messages and the events.

mod calls;
mod channel;
mod config;
mod destinations;
mod errno;
mod event;
mod fault;
mod files;
mod globs;
mod host_setup;
mod messages;
mod network;
mod passed;
mod recorder;
mod secrets;
mod settings;
mod text;
mod tree;

pub use calls::{CallRule, Condition, Fallback, Operator, Syscalls};
pub use channel::Channel;
pub use config::{Access, Config, Limits, User};
pub use destinations::*;
pub use event::*;
pub use fault::Fault;
pub use files::{FileAnswer, FileRequest, Listed, MAX_LISTED_BYTES, MAX_LISTING};
pub use globs::Globs;
pub use host_setup::*;
pub use messages::*;
pub use network::*;
pub use passed::Passed;
pub use recorder::Recorder;
pub use secrets::Secrets;
pub use settings::*;
pub use text::{Text, escape, is_unprintable, printable};
pub use tree::*;
