//! What the supervisor and the front's relay say to each other, on a channel of their own.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Event, JobId, Passed};

/// How many bytes lie at the start of a dialing socket, to keep it from polling as writable. The relay
/// discards them once it has sent its answer.
pub const PADDING: usize = 52 << 10;
/// The most outgoing connections at once. Each takes a thread of the front's while it is being made.
pub const MAX_OUTGOING: usize = 256;

/// The supervisor's ends of what it shares with the relay.
#[derive(Debug, Serialize, Deserialize)]
pub struct RelayEnds {
    pub channel: Passed,
    /// A pipe for each published port, which takes a byte whenever the guest has accepted or lost a client.
    /// The relay sends few clients ahead of that, so the pipe never fills.
    pub receipts: Vec<Passed>,
}

/// A place outside the sandbox, as the guest named it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Address(SocketAddr),
    Name(String, u16),
}

/// Asks the relay for a connection. Answered by [`FromRelay::Dialed`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Dial {
    pub id: u64,
    pub target: Target,
    pub pid: i32,
    pub job: JobId,
    /// The far end of the guest's socket.
    pub socket: Passed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromRelay {
    Dialed {
        id: u64,
        failure: Option<DialFailure>,
    },
    /// Somebody has connected to a published port.
    Incoming {
        guest_port: u16,
        /// Its place among [`RelayEnds::receipts`].
        index: usize,
        peer: SocketAddr,
        socket: Passed,
    },
    /// The gateway has refused a request, which counts as any other denial.
    Refused {
        event: Box<Event>,
        /// A pipe that is closed once it has been counted.
        receipt: Passed,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DialFailure {
    pub errno: i32,
    /// Set if the sandbox refused, and not the network.
    pub rule: Option<String>,
    /// What a name resolved to, if that was the reason.
    pub address: Option<SocketAddr>,
}

impl Target {
    pub fn port(&self) -> u16 {
        match self {
            Self::Address(address) => address.port(),
            Self::Name(_, port) => *port,
        }
    }

    /// Without the port, and without brackets.
    pub fn host(&self) -> String {
        match self {
            Self::Address(address) => address.ip().to_canonical().to_string(),
            Self::Name(name, _) => name.to_ascii_lowercase(),
        }
    }

    /// Whether it is this machine, whatever a resolver might say.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Address(address) => address.ip().to_canonical().is_loopback(),
            Self::Name(name, _) => super::is_localhost(name),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}
