//! What is said on a control socket. A service may outlive an upgrade, so these only ever gain optional fields.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::audit::Text;
use crate::front::streams::GuestEnds;
use crate::policy::Publish;
use crate::protocol::Consumption;

/// A connection's first message. Each answer is a `Result` whose error is a line for the user.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by a [`Description`].
    Describe,
    /// Answered by `()`.
    Signal(i32),
    /// Any number of `Steer`s may follow, and closing the connection kills the command. Answered by [`Ended`].
    Exec(Exec),
}

pub type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: Option<OsString>,
    pub ends: GuestEnds,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    /// With secrets masked. Empty for an open sandbox.
    pub command: Vec<Text>,
    pub started_unix_ms: u64,
    pub max_output: Option<u64>,
    pub published: Vec<Publish>,
    pub consumption: Consumption,
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    /// What `fumehood run` would exit with.
    pub status: u8,
    /// Why it was killed, or never ran.
    pub explanation: Option<String>,
}
