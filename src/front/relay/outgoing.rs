//! How a connection of the guest's begins: to a destination, through the gateway, or to the decoy.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;

use super::addresses::{Way, confirm, refusal, way_to};
use super::connection::{Connection, pair_with_sentinel};
use super::hub::{Hub, Rules};
use super::meter::Direction;
use super::pump::Carried;
use super::traffic::Place;
use super::{dial, proxy};
use crate::audit::{Event, EventKind, Text};
use crate::gateway::{Site, Terms};
use crate::host::files::errno_of;
use crate::host::sockets;
use crate::kernel::net::rules;
use crate::kernel::net::sentinel::Sentinel;
use crate::policy::Network;
use crate::protocol::{Dial, DialFailure, FromRelay, PADDING, Passed, Target};

#[derive(PartialEq)]
pub struct Route {
    /// As the guest named it.
    target: Target,
    /// As it was found. `None` for the decoy, or if a proxy was left to find it.
    address: Option<SocketAddr>,
    handling: Handling,
}

#[derive(Clone, PartialEq)]
enum Handling {
    Untouched,
    Judged(Terms),
    Decoy,
}

/// Why there is no connection, with what its errno cannot say.
type Unreached = (DialFailure, Option<String>);

impl Route {
    /// Fails unless the rules allow it.
    fn new(rules: &Rules, target: Target, address: Option<SocketAddr>) -> Result<Self, DialFailure> {
        if address.is_none() && rules.judge(&target).is_ok_and(|rule| rule == rules::DECOY) {
            return Ok(Self { target, address, handling: Handling::Decoy });
        }
        confirm(&rules.net, &target, address)?;
        let is_loopback = address.map_or(target.is_loopback(), |address| address.ip().is_loopback());
        let handling =
            Terms::of(&rules.policy, &target, is_loopback).map_or(Handling::Untouched, Handling::Judged);
        Ok(Self { target, address, handling })
    }
}

impl Rules {
    fn judge(&self, target: &Target) -> Result<String, String> {
        rules::or_decoy(&self.net, rules::judge(&self.net, target))
    }
}

impl Hub {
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
        let rules = Arc::clone(&self.rules.read());
        let rule = rules.judge(&target).ok().map(Text::from);
        let is_decoy = rule == Some(rules::DECOY.into());
        let event = Event { job, rule, ..Event::now(EventKind::Request, pid) }.with_target(&target);
        let mut connection = Connection { event: event.clone(), route: None, _place: place };

        let reached = if is_decoy { Ok(None) } else { self.reach(&rules, &target, socket.as_fd()).map(Some) };
        // They may have changed meanwhile.
        let rules = self.rules.read();
        let reached = reached.and_then(|reached| {
            let (stream, address) = reached.unzip();
            let route = Route::new(&rules, target, address.flatten()).map_err(|failure| (failure, None))?;
            let is_as_dialed = is_decoy == (route.handling == Handling::Decoy);
            is_as_dialed.then_some((stream, route)).ok_or((rules::failure(Errno::ECONNABORTED), None))
        });
        self.tell(&FromRelay::Dialed { id, failure: reached.as_ref().err().map(|(it, _)| it.clone()) });
        match reached {
            Ok((stream, route)) => {
                _ = sockets::receive(&socket, &mut vec![0; PADDING]);
                let _handing_over = self.handing_over.read();
                let for_gateway = self.begin(connection, route, socket.0, stream);
                // The gateway may have to start first, and a change of rules must not wait for that.
                drop(rules);
                for_gateway
                    .into_iter()
                    .for_each(|(guest, site)| self.hand_to_gateway(event.clone(), guest, site));
            }
            // The supervisor records a refusal, since it also has to count it.
            Err((DialFailure { rule: Some(_), .. }, _)) => {}
            Err((DialFailure { errno, .. }, why)) => {
                connection.event.failure = why.map(Text::from);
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
    ) -> Result<(OwnedFd, Option<SocketAddr>), Unreached> {
        let (proxy, cancels) = (rules.policy.proxy.as_ref(), [guest, self.stop.as_fd()]);
        match way_to(&rules.net, proxy, target, dial::resolve).map_err(|failure| (failure, None))? {
            Way::Direct(addresses) => dial::connect(&addresses, cancels)
                .map(|(stream, address)| (stream.into(), Some(address)))
                .map_err(|errno| (rules::failure(errno), None)),
            Way::Proxy(proxy, address) => {
                proxy::connect(proxy, &address.map_or(target.clone(), Target::Address), cancels)
                    .map(|stream| (stream.into(), address))
                    .map_err(|(errno, why)| (rules::failure(errno), Some(why)))
            }
        }
    }

    /// Has the connection carried, and returns the gateway's part in it. Only the decoy has no `outside`.
    fn begin(
        &self,
        mut connection: Connection,
        route: Route,
        guest: OwnedFd,
        outside: Option<OwnedFd>,
    ) -> Option<(UnixStream, Site)> {
        connection.event.address = route.address.map(|it| it.to_string().into()).or(connection.event.address);
        let ends = || -> io::Result<_> {
            Ok(match (route.handling.clone(), outside) {
                (Handling::Untouched, Some(outside)) => (guest, outside, None),
                (Handling::Judged(terms), Some(outside)) => {
                    let (ours, site) = pair_with_sentinel()?;
                    site.set_nonblocking(true)?;
                    // The gateway passes on no reset.
                    Sentinel { is_present: true }.discard(&guest);
                    (ours.into(), outside, Some((guest.into(), Site::Real(terms, Passed(site.into())))))
                }
                _ => {
                    let (ours, gateways) = UnixStream::pair()?;
                    (guest, ours.into(), Some((gateways, Site::Decoy(route.target.clone()))))
                }
            })
        };
        match ends() {
            Ok((inner, outer, for_gateway)) => {
                self.carry(Connection { route: Some(route), ..connection }, inner, outer);
                for_gateway
            }
            Err(error) => {
                self.ended(connection, &Carried::nothing(errno_of(&error)));
                None
            }
        }
    }

    /// Closes the connections that the new rules would not allow, or would handle otherwise.
    pub fn set_rules(&self, new: &Network) {
        let mut rules = self.rules.write();
        *rules = Rules::of(new);
        let stays =
            |old: &Route| Route::new(&rules, old.target.clone(), old.address).is_ok_and(|new| new == *old);
        self.carriers.close(|connection| !connection.route.as_ref().is_none_or(stays));
    }
}
