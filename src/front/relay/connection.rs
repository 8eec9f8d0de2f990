//! How a connection with the outside begins, and what is recorded of it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;

use super::addresses::{addresses_for, confirm, refusal};
use super::dial;
use super::hub::Hub;
use super::meter::{Direction, Limit};
use super::port::Port;
use super::pump::Carried;
use super::traffic::Place;
use crate::audit::{Event, EventKind, Text, Verdict};
use crate::host::files::errno_of;
use crate::host::sockets;
use crate::kernel::net::rules;
use crate::kernel::net::sentinel::Sentinel;
use crate::protocol::{Dial, DialFailure, FromRelay, JobId, NetRules, PADDING, Passed, Target};

/// What is kept of a connection until it has ended.
pub struct Connection {
    pid: i32,
    job: JobId,
    host: Option<Text>,
    address: Option<Text>,
    rule: Option<Text>,
    /// Where an outgoing one leads, as the guest named it and as it was found.
    route: Option<(Target, SocketAddr)>,
    _place: Place,
}

impl Hub {
    fn admit(&self, direction: Direction) -> Result<Place, Limit> {
        self.traffic.admit(direction).inspect_err(|limit| self.reached(*limit))
    }

    pub fn go_out(self: &Arc<Self>, request: Dial) {
        let (id, hub) = (request.id, Arc::clone(self));
        // The guest must not see its socket close before the supervisor can know why.
        let _open = request.socket.0.try_clone();
        let started =
            self.admit(Direction::Outgoing).map_err(|limit| refusal(limit.rule())).and_then(|place| {
                let thread = std::thread::Builder::new().name("dial".into());
                thread.spawn(move || hub.dial(request, place)).map_err(|_| rules::failure(Errno::ENOBUFS))
            });
        if let Err(failure) = started {
            self.tell(&FromRelay::Dialed { id, failure: Some(failure) });
        }
    }

    fn dial(&self, Dial { id, target, pid, job, socket }: Dial, place: Place) {
        let text = Some(target.to_string().into());
        let (host, address) = if matches!(target, Target::Name(..)) { (text, None) } else { (None, text) };
        let rule = rules::judge(&self.rules.read(), &target).ok().map(|rule| rules::describe(rule).into());
        let connection = Connection { pid, job, host, address, rule, route: None, _place: place };

        let reached = self.reach(&target, socket.as_fd());
        // They may have changed meanwhile.
        let rules = self.rules.read();
        let reached = reached.and_then(|reached| confirm(&rules, &target, reached.1).map(|()| reached));
        self.tell(&FromRelay::Dialed { id, failure: reached.as_ref().err().cloned() });
        match reached {
            Ok((stream, address)) => {
                _ = sockets::receive(&socket, &mut vec![0; PADDING]);
                self.carry(
                    Connection {
                        address: Some(address.to_string().into()),
                        route: Some((target, address)),
                        ..connection
                    },
                    socket.0,
                    stream,
                );
            }
            // The supervisor records a refusal, since it also has to count it.
            Err(DialFailure { rule: Some(_), .. }) => {}
            Err(DialFailure { errno, .. }) => {
                self.ended(connection, &Carried::nothing(Errno::from_raw(errno)))
            }
        }
    }

    fn reach(&self, target: &Target, guest: BorrowedFd) -> Result<(TcpStream, SocketAddr), DialFailure> {
        let rules = self.rules.read().clone();
        let addresses = addresses_for(&rules, target, dial::resolve)?;
        dial::connect(&addresses, [guest, self.stop.as_fd()]).map_err(rules::failure)
    }

    /// Closes the connections that the new rules would not allow.
    pub fn set_rules(&self, new: &NetRules) {
        let mut rules = self.rules.write();
        rules.clone_from(new);
        let is_refused =
            |(target, address): &(Target, SocketAddr)| confirm(&rules, target, *address).is_err();
        self.carriers.close(|connection| connection.route.as_ref().is_some_and(is_refused));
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
        let connection = Connection { pid: 0, job: 0, host: None, address, rule, route: None, _place: place };
        match pair_with_sentinel() {
            Ok((ours, theirs)) => {
                self.carry(connection, ours.into(), stream);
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

    fn carry(&self, connection: Connection, guest: OwnedFd, outside: TcpStream) {
        // The guest's own setting is not known here, and waiting for more to send only adds delay.
        _ = outside.set_nodelay(true);
        self.carriers.carry(connection, [guest, outside.into()]).into_iter().for_each(
            |(connection, errno)| {
                self.ended(connection, &Carried::nothing(errno));
            },
        );
    }

    pub fn ended(&self, connection: Connection, carried: &Carried) {
        if carried.ran_out_of_bytes {
            self.reached(Limit::Bytes);
        }
        let failure = carried.failure.or(carried.ran_out_of_bytes.then_some(Errno::EDQUOT));
        let Connection { pid, job, host, address, rule, _place, .. } = connection;
        self.trail.record([Event {
            job,
            host,
            address,
            rule,
            errno: failure.map(|errno| format!("{errno:?}").into()),
            bytes_sent: Some(carried.sent),
            bytes_received: Some(carried.received),
            ..Event::now(EventKind::Connection, pid)
        }]);
    }
}

/// The second end is the guest's.
fn pair_with_sentinel() -> io::Result<(UnixStream, UnixStream)> {
    let (far, near) = UnixStream::pair()?;
    Sentinel::place(&near)?;
    Ok((far, near))
}
