//! What the supervisor and the front's relay say to each other, on a channel of their own.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{JobId, Passed};

/// How many bytes lie at the start of a dialing socket, to keep it from polling as writable. The relay
/// discards them once it has sent its answer.
pub const PADDING: usize = 52 << 10;
/// The most connections with the outside at once. Each takes a thread and two descriptors of the front's.
pub const MAX_OPEN: usize = 256;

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
        peer: SocketAddr,
        socket: Passed,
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

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}
