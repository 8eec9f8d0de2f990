//! What the front and the gateway say to each other.
//!
//! The gateway's channel brings one [`Setup`], which is answered with a `Result<(), String>`, and then orders.

use serde::{Deserialize, Serialize};

use super::{Authority, Secret, Terms};
use crate::protocol::{Event, Passed};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The uid and gid to change to.
    pub uid: Option<u32>,
    pub has_landlock: bool,
    pub authority: Authority,
    /// The certificates by which sites are verified, in DER.
    pub roots: Vec<Vec<u8>>,
    pub secrets: Vec<Secret>,
    /// A refusal ends the run, so the guest gets no answer on which it could act first.
    pub kill_on_deny: bool,
    /// A channel that takes an [`Event`] for each request. A denial is answered with `()` once it has been passed on.
    pub events: Passed,
}

/// A connection to serve. Both sockets are non-blocking.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub terms: Terms,
    /// What the events of all its requests have in common.
    pub event: Event,
    pub guest: Passed,
    pub site: Passed,
}
