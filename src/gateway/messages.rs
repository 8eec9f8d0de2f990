//! What the front and the gateway say to each other.

use serde::{Deserialize, Serialize};

use super::{Authority, Secret, Terms};
use crate::protocol::{Event, Passed, Target};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub authority: Authority,
    /// The certificates by which sites are verified, in DER.
    pub roots: Vec<Vec<u8>>,
    pub secrets: Vec<Secret>,
    /// A refusal ends the run, so the guest gets no answer on which it could act first.
    pub kill_on_deny: bool,
    /// Whether it hands over the requests for real sites too, and not only those for the decoy.
    pub shows_all: bool,
    /// A channel for [`Report`]s.
    pub reports: Passed,
}

/// A connection to serve. Its sockets are non-blocking.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// What the events of all its requests have in common.
    pub event: Event,
    pub guest: Passed,
    pub site: Site,
}

#[derive(Serialize, Deserialize)]
pub enum Site {
    Real(Terms, Passed),
    /// The gateway answers for the place that the guest named.
    Decoy(Target),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A denial is answered with `()` once it has been passed on.
    Request(Event),
    /// Some of what the guest has sent, in base64.
    Sent(Event, String),
}
