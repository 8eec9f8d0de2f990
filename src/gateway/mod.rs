//! The HTTP gateway: a confined process that judges requests and adds credentials to them.
//!
//! The front makes each connection, and hands the gateway two Unix sockets: the guest's, and one that the relay
//! carries to the site. So the gateway can reach nothing by itself, and the relay's limits hold for it.
//!
//! `httparse` parses the heads. The framing is done here, because HTTP libraries repair some requests that
//! have to be refused, and hide that they did. Nothing is passed on as it came: each message is written anew.

mod authority;
mod body;
mod connection;
mod credentials;
mod decoy;
mod exchange;
mod head;
mod judge;
mod messages;
mod peer;
mod process;
#[cfg(any(test, feature = "fuzzing"))]
pub mod scripted;
mod scrubber;
mod tap;
mod terms;
#[cfg(test)]
mod tests;
mod verifier;
mod websocket;

pub use authority::{Authority, cryptography};
pub use credentials::Secret;
pub use judge::NO_RULE;
pub use messages::{Order, Report, Setup, Site};
pub use process::main;
pub use terms::Terms;
