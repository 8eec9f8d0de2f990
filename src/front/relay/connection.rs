//! How a client's connection begins, and what is recorded of any connection with the outside.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};

use super::hub::Hub;
use super::meter::{Direction, Limit};
use super::outgoing::Route;
use super::port::Port;
use super::pump::Carried;
use super::traffic::Place;
use crate::audit::{Event, EventKind, Text, Verdict};
use crate::host::files::errno_of;
use crate::kernel::net::sentinel::Sentinel;
use crate::protocol::{FromRelay, Passed, now_ns};

/// What is kept of a connection until it has ended.
pub struct Connection {
    /// Who made it, to where and under which rule.
    pub event: Event,
    /// Where an outgoing one leads.
    pub route: Option<Route>,
    pub _place: Place,
}

impl Hub {
    pub fn admit(&self, direction: Direction) -> Result<Place, Limit> {
        self.traffic.admit(direction).inspect_err(|limit| self.reached(*limit))
    }

    /// Returns whether the client has been handed to the supervisor.
    pub fn come_in(&self, stream: TcpStream, peer: SocketAddr, port: &Port) -> bool {
        let (syscall, address) = (Some("accept".into()), Some(Text::from(peer.to_string())));
        let arrival = Event { syscall, address: address.clone(), ..Event::now(EventKind::Call, 0) };
        let place = match self.admit(Direction::Incoming) {
            Ok(place) => place,
            Err(limit) => {
                self.trail.record([Event {
                    verdict: Verdict::Deny,
                    rule: Some(limit.rule().into()),
                    ..arrival
                }]);
                return false;
            }
        };
        let rule = Some(Text::from(format!("--publish {}", port.publish)));
        self.trail.record([Event { rule: rule.clone(), ..arrival }]);
        let event = Event { address, rule, ..Event::default() };
        let connection = Connection { event, route: None, _place: place };
        match pair_with_sentinel() {
            Ok((ours, theirs)) => {
                self.carry(connection, ours.into(), stream.into());
                let (guest_port, index, socket) =
                    (port.publish.guest_port, port.index, Passed(theirs.into()));
                self.tell(&FromRelay::Incoming { guest_port, index, peer, socket })
            }
            Err(error) => {
                self.ended(connection, &Carried::nothing(errno_of(&error)));
                false
            }
        }
    }

    /// Precondition: the next byte in `guest` is a sentinel.
    pub fn carry(&self, connection: Connection, guest: OwnedFd, outside: OwnedFd) {
        // The guest's own setting is not known here, and waiting for more to send only adds delay.
        _ = setsockopt(&outside, sockopt::TcpNoDelay, &true);
        self.carriers.carry(connection, [guest, outside]).into_iter().for_each(|(connection, errno)| {
            self.ended(connection, &Carried::nothing(errno));
        });
    }

    pub fn ended(&self, connection: Connection, carried: &Carried) {
        if carried.ran_out_of_bytes {
            self.reached(Limit::Bytes);
        }
        let failure = carried.failure.or(carried.ran_out_of_bytes.then_some(Errno::EDQUOT));
        self.trail.record([Event {
            errno: failure.map(|errno| format!("{errno:?}").into()),
            bytes_sent: Some(carried.sent),
            bytes_received: Some(carried.received),
            kind: EventKind::Connection,
            time_ns: now_ns(),
            ..connection.event
        }]);
    }
}

/// The second end is the guest's, or the gateway's.
pub fn pair_with_sentinel() -> io::Result<(UnixStream, UnixStream)> {
    let (far, near) = UnixStream::pair()?;
    Sentinel::place(&near)?;
    Ok((far, near))
}
