//! The life of one connection with the outside, on a thread of its own.

use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;

use super::addresses::addresses_for;
use super::meter::Limit;
use super::{Hub, dial, pump};
use crate::audit::{Event, EventKind, Verdict};
use crate::host::files::errno_of;
use crate::host::sockets;
use crate::kernel::net::rules;
use crate::kernel::net::sentinel::Sentinel;
use crate::policy::Publish;
use crate::protocol::{Dial, DialFailure, FromRelay, PADDING, Passed, Target};

/// A place among the open connections.
pub struct Connection(Arc<Hub>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.meter.lock().open -= 1;
        self.0.closed.notify_all();
    }
}

impl Connection {
    pub fn admit(hub: &Arc<Hub>) -> Result<Self, Limit> {
        let admitted = hub.meter.lock().admit();
        admitted.inspect_err(|limit| hub.reached(*limit)).map(|()| Self(Arc::clone(hub)))
    }

    pub fn go_out(self, request: Dial) {
        let Self(hub) = &self;
        let Dial { id, target, pid, job, socket } = request;
        let text = Some(target.to_string().into());
        let (host, address) = if matches!(target, Target::Name(..)) { (text, None) } else { (None, text) };
        let rule = rules::rule_for(&hub.rules, &target).map(|rule| rules::describe(rule).into());
        let mut event = Event { pid, job, host, address, rule, ..Event::default() };

        let reached = self.reach(&target, socket.as_fd());
        hub.tell(&FromRelay::Dialed { id, failure: reached.as_ref().err().cloned() });
        match reached {
            Ok((stream, address)) => {
                event.address = Some(address.to_string().into());
                _ = sockets::receive(&socket, &mut vec![0; PADDING]);
                self.carry(socket.as_fd(), &stream, event);
            }
            // The supervisor records a refusal, since it also has to count it.
            Err(DialFailure { rule: Some(_), .. }) => {}
            Err(DialFailure { errno, .. }) => {
                self.ended(
                    event,
                    &pump::Carried { failure: Some(Errno::from_raw(errno)), ..Default::default() },
                );
            }
        }
    }

    fn reach(&self, target: &Target, guest: BorrowedFd) -> Result<(TcpStream, SocketAddr), DialFailure> {
        let addresses = addresses_for(&self.0.rules, target, dial::resolve)?;
        dial::connect(&addresses, [guest, self.0.stop.as_fd()]).map_err(rules::failure)
    }

    pub fn come_in(self, stream: TcpStream, peer: SocketAddr, publish: Publish) {
        let event = Event { rule: Some(format!("--publish {publish}").into()), ..arrival(peer) };
        self.0.trail.record([event.clone()]);
        match pair_with_sentinel() {
            Ok((ours, theirs)) => {
                let socket = Passed(theirs.into());
                self.0.tell(&FromRelay::Incoming { guest_port: publish.guest_port, peer, socket });
                self.carry(ours.as_fd(), &stream, event);
            }
            Err(error) => {
                self.ended(event, &pump::Carried { failure: Some(errno_of(&error)), ..Default::default() })
            }
        }
    }

    fn carry(&self, guest: BorrowedFd, outside: &TcpStream, event: Event) {
        // The guest's own setting is not known here, and waiting for more to send only adds delay.
        _ = outside.set_nodelay(true);
        let carried = pump::run(guest, outside.as_fd(), &self.0.meter, self.0.stop.as_fd());
        if carried.ran_out_of_bytes {
            self.0.reached(Limit::Bytes);
        }
        self.ended(event, &carried);
    }

    fn ended(&self, about: Event, carried: &pump::Carried) {
        let failure = carried.failure.or(carried.ran_out_of_bytes.then_some(Errno::EDQUOT));
        let Event { pid, job, host, address, rule, .. } = about;
        self.0.trail.record([Event {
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
fn pair_with_sentinel() -> std::io::Result<(UnixStream, UnixStream)> {
    let (far, near) = UnixStream::pair()?;
    Sentinel::place(&near)?;
    Ok((far, near))
}

fn arrival(peer: SocketAddr) -> Event {
    Event {
        syscall: Some("accept".into()),
        address: Some(peer.to_string().into()),
        ..Event::now(EventKind::Call, 0)
    }
}

/// A connection to a published port that a limit kept out.
pub fn turned_away(peer: SocketAddr, limit: Limit) -> Event {
    Event { verdict: Verdict::Deny, rule: Some(limit.rule().into()), ..arrival(peer) }
}
