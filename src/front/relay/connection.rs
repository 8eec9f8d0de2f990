//! How a connection with the outside begins, and what is recorded of it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;

use super::addresses::{Way, confirm, refusal, way_to};
use super::hub::{Hub, Rules};
use super::meter::{Direction, Limit};
use super::port::Port;
use super::pump::Carried;
use super::traffic::Place;
use super::{dial, proxy};
use crate::audit::{Event, EventKind, Text, Verdict};
use crate::gateway::Terms;
use crate::host::files::errno_of;
use crate::host::sockets;
use crate::kernel::net::rules;
use crate::kernel::net::sentinel::Sentinel;
use crate::policy::Network;
use crate::protocol::{Dial, DialFailure, FromRelay, JobId, PADDING, Passed, Target};

/// What is kept of a connection until it has ended.
pub struct Connection {
    pid: i32,
    job: JobId,
    host: Option<Text>,
    address: Option<Text>,
    rule: Option<Text>,
    /// Where an outgoing one leads.
    route: Option<Route>,
    failure: Option<Text>,
    _place: Place,
}

struct Route {
    /// As the guest named it.
    target: Target,
    /// As it was found. `None` if a proxy was left to find it.
    address: Option<SocketAddr>,
    /// Set if it goes through the gateway.
    terms: Option<Terms>,
}

/// Why there is no connection, with what its errno cannot say.
type Unreached = (DialFailure, Option<String>);

impl Route {
    /// Fails unless the rules allow it.
    fn new(rules: &Rules, target: Target, address: Option<SocketAddr>) -> Result<Self, DialFailure> {
        confirm(&rules.net, &target, address)?;
        let is_loopback = address.map_or(target.is_loopback(), |address| address.ip().is_loopback());
        Ok(Self { terms: Terms::of(&rules.policy, &target, is_loopback), target, address })
    }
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

    fn dial(self: &Arc<Self>, Dial { id, target, pid, job, socket }: Dial, place: Place) {
        let text = Some(target.to_string().into());
        let (host, address) = if matches!(target, Target::Name(..)) { (text, None) } else { (None, text) };
        let rules = Arc::clone(&self.rules.read());
        let rule = rules::judge(&rules.net, &target).ok().map(Text::from);
        let connection =
            Connection { pid, job, host, address, rule, route: None, failure: None, _place: place };

        let reached = self.reach(&rules, &target, socket.as_fd());
        // They may have changed meanwhile.
        let rules = self.rules.read();
        let reached = reached.and_then(|(stream, address)| {
            Ok((stream, Route::new(&rules, target, address).map_err(|failure| (failure, None))?))
        });
        self.tell(&FromRelay::Dialed { id, failure: reached.as_ref().err().map(|(it, _)| it.clone()) });
        match reached {
            Ok((stream, route)) => {
                _ = sockets::receive(&socket, &mut vec![0; PADDING]);
                let (terms, address) = (route.terms.clone(), route.address.map(|it| it.to_string().into()));
                let event = connection.event(EventKind::Request);
                let connection = Connection { address, route: Some(route), ..connection };
                let Some(terms) = terms else { return self.carry(connection, socket.0, stream) };
                match pair_with_sentinel() {
                    Ok((ours, gateways)) => {
                        self.carry(connection, ours.into(), stream);
                        // The gateway may have to start first, and a change of rules must not wait for that.
                        drop(rules);
                        self.hand_to_gateway(terms, event, socket.0.into(), gateways);
                    }
                    Err(error) => self.ended(connection, &Carried::nothing(errno_of(&error))),
                }
            }
            // The supervisor records a refusal, since it also has to count it.
            Err((DialFailure { rule: Some(_), .. }, _)) => {}
            Err((DialFailure { errno, .. }, why)) => {
                let connection = Connection { failure: why.map(Text::from), ..connection };
                self.ended(connection, &Carried::nothing(Errno::from_raw(errno)));
            }
        }
    }

    /// The address is `None` if a proxy has looked it up.
    fn reach(
        &self,
        rules: &Rules,
        target: &Target,
        guest: BorrowedFd,
    ) -> Result<(TcpStream, Option<SocketAddr>), Unreached> {
        let (proxy, cancels) = (rules.policy.proxy.as_ref(), [guest, self.stop.as_fd()]);
        match way_to(&rules.net, proxy, target, dial::resolve).map_err(|failure| (failure, None))? {
            Way::Direct(addresses) => dial::connect(&addresses, cancels)
                .map(|(stream, address)| (stream, Some(address)))
                .map_err(|errno| (rules::failure(errno), None)),
            Way::Proxy(proxy, address) => {
                let asked = address.map_or(target.clone(), Target::Address);
                let tunnel = proxy::connect(proxy, &asked, cancels);
                tunnel
                    .map(|stream| (stream, address))
                    .map_err(|(errno, why)| (rules::failure(errno), Some(why)))
            }
        }
    }

    /// Closes the connections that the new rules would not allow, or whose requests they would judge otherwise.
    pub fn set_rules(&self, new: &Network) {
        let mut rules = self.rules.write();
        *rules = Rules::of(new);
        let stays = |old: &Route| {
            Route::new(&rules, old.target.clone(), old.address).is_ok_and(|new| new.terms == old.terms)
        };
        self.carriers.close(|connection| !connection.route.as_ref().is_none_or(stays));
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
        let connection = Connection {
            pid: 0,
            job: 0,
            host: None,
            address,
            rule,
            route: None,
            failure: None,
            _place: place,
        };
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
        self.trail.record([Event {
            errno: failure.map(|errno| format!("{errno:?}").into()),
            bytes_sent: Some(carried.sent),
            bytes_received: Some(carried.received),
            ..connection.event(EventKind::Connection)
        }]);
    }
}

impl Connection {
    fn event(&self, kind: EventKind) -> Event {
        let [host, address, rule, failure] =
            [&self.host, &self.address, &self.rule, &self.failure].map(Clone::clone);
        Event { job: self.job, host, address, rule, failure, ..Event::now(kind, self.pid) }
    }
}

/// The second end is the guest's, or the gateway's.
fn pair_with_sentinel() -> io::Result<(UnixStream, UnixStream)> {
    let (far, near) = UnixStream::pair()?;
    Sentinel::place(&near)?;
    Ok((far, near))
}
