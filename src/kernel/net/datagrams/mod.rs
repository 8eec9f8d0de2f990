//! Datagram sockets, which are packet pairs whose far ends the supervisor keeps.
//!
//! `sendto` is trapped, and delivered by writing to the far end of the receiver. No datagram ever leaves the
//! sandbox.

mod forward;
mod senders;

use std::net::SocketAddr;
use std::sync::Arc;

use self::senders::Senders;
pub use self::senders::SizeProbe;
use super::socket::State;
use super::{Address, Attempt, Family, Kind, Place, Progress, SocketId, Sockets, netlink, resolver, rules};
use crate::host::wait_queue::{WaitQueue, Waker};
use crate::kernel::abi::{Errno, Fail, SysResult};

/// What a Unix socket's default buffer takes.
pub const LONGEST_DATAGRAM: usize = 212_960;
const LONGEST_UDP: usize = 65_507;
const NO_WAY_OUT: &str = "datagrams never leave the sandbox";

#[derive(Default)]
pub struct Mailbox {
    /// Where it is connected to.
    peer: Option<Place>,
    /// The sockets that have a datagram for which this one has no room.
    pub held_up: Vec<SocketId>,
    senders: Senders,
    pub readers: WaitQueue,
    is_held_up: bool,
    /// The guest will write no more.
    has_ended: bool,
    has_sleepers: bool,
    has_been_refused: bool,
}

enum Delivery {
    Done,
    /// The receiver is full. Only Unix sockets wait for it.
    NoRoomAt(SocketId),
}

impl Sockets {
    pub(super) fn connect_datagram(
        &mut self,
        id: SocketId,
        mut to: Place,
        attempt: &mut Attempt,
    ) -> SysResult<()> {
        self.pass_on(id);
        match to.address {
            Address::Ip(address) => {
                let address = self.route(id, address)?;
                // Resolvers do this with every address that they get, only to sort them.
                attempt.destination = None;
                if self.hosts.name_of(address.ip()).is_some() {
                    return Err(rules::REFUSED.into());
                }
                self.check_local(address, attempt)?;
                self.ensure_port(id)?;
                let source = self.source_for(id, address)?;
                (self.table.get_mut(id)?.local, to.address) =
                    (Some(Address::Ip(source)), Address::Ip(address));
            }
            Address::Netlink(_) => {}
            _ => _ = self.find_for(id, &to)?,
        }
        self.set_peer(id, Some(to))
    }

    pub fn set_peer(&mut self, id: SocketId, to: Option<Place>) -> SysResult<()> {
        let socket = self.table.get_mut(id)?;
        let State::Datagrams(mailbox) = &mut socket.state else { return Err(Errno::EAFNOSUPPORT.into()) };
        (socket.peer, mailbox.peer) = (to.as_ref().map(|to| to.address.clone()), to);
        Ok(())
    }

    /// `sendto` with an address.
    pub fn send_to(
        &mut self,
        id: SocketId,
        to: &Place,
        bytes: &[u8],
        attempt: &mut Attempt,
    ) -> SysResult<Progress> {
        // What it has sent by other means comes first.
        self.pass_on(id);
        let mut to = to.clone();
        if let Some(address) = to.address.ip() {
            let address = self.route(id, address)?;
            self.check_local(address, attempt)?;
            if !self.is_bound(id)? {
                self.ensure_port(id)?;
            }
            to.address = Address::Ip(address);
        }
        // An event for each datagram would flood the log.
        attempt.destination = None;
        let Delivery::NoRoomAt(receiver) = self.deliver(id, &to, bytes)? else { return Ok(Progress::Done) };
        self.change_mailbox(receiver, |mailbox| mailbox.has_sleepers = true);
        attempt.wait_for(self.table.get(receiver)?, Errno::EAGAIN)
    }

    /// The error of a `sendto` with an address on a socket that is not for datagrams.
    pub fn addressed_send_error(&mut self, id: SocketId) -> SysResult<Errno> {
        let socket = self.up_to_date(id)?;
        Ok(match (socket.peer.is_some(), socket.shape.kind) {
            (true, _) => Errno::EISCONN,
            (false, Kind::Stream) if socket.shape.family == Family::Unix => Errno::EOPNOTSUPP,
            (false, _) => Errno::ENOTCONN,
        })
    }

    fn check_local(&self, address: SocketAddr, attempt: &mut Attempt) -> SysResult<()> {
        if self.is_local(address.ip()) {
            return Ok(());
        }
        self.describe(address, attempt);
        attempt.rule = None;
        Err(Fail::denied(rules::REFUSED, NO_WAY_OUT))
    }

    fn deliver(&mut self, id: SocketId, to: &Place, bytes: &[u8]) -> SysResult<Delivery> {
        match to.address {
            Address::Netlink(_) => self.deliver_to_kernel(id, bytes)?,
            Address::Ip(address) => self.deliver_by_udp(id, address, bytes)?,
            _ => {
                let receiver = self.find_for(id, to)?;
                let from = self.table.get(id)?.local.clone().unwrap_or(Address::Unnamed);
                match self.post(receiver, bytes, &from) {
                    Err(Errno::EAGAIN) => return Ok(Delivery::NoRoomAt(receiver)),
                    posted => posted?,
                }
            }
        }
        Ok(Delivery::Done)
    }

    fn deliver_to_kernel(&mut self, id: SocketId, bytes: &[u8]) -> SysResult<()> {
        let socket = self.table.get_mut(id)?;
        let port =
            if let Some(Address::Netlink(port)) = socket.local { port } else { socket.owner.pid as u32 };
        socket.local = Some(Address::Netlink(port));
        for reply in netlink::answer(bytes, port, &self.policy) {
            self.send_from_kernel(id, &reply);
        }
        Ok(())
    }

    /// To a netlink socket. What finds it closed or full is lost.
    pub fn send_from_kernel(&mut self, id: SocketId, bytes: &[u8]) {
        _ = self.post(id, bytes, &Address::Netlink(0));
    }

    /// What finds no receiver or no room is lost, as on Linux.
    fn deliver_by_udp(&mut self, id: SocketId, to: SocketAddr, bytes: &[u8]) -> SysResult<()> {
        if bytes.len() > LONGEST_UDP {
            return Err(Errno::EMSGSIZE.into());
        }
        let from = Address::Ip(self.source_for(id, to)?);
        if to == resolver::ADDRESS {
            let answer = self.answer(bytes, self.table.get(id)?.owner);
            _ = answer.map(|answer| self.post(id, &answer, &Address::Ip(to)));
        } else if let Some(receiver) = self.find(Kind::Datagram, &Address::Ip(to).into())
            && self.table.get(receiver)?.peer.as_ref().is_none_or(|peer| *peer == from)
        {
            _ = self.post(receiver, bytes, &from);
        }
        Ok(())
    }

    fn post(&mut self, receiver: SocketId, bytes: &[u8], from: &Address) -> Result<(), Errno> {
        let size_probe = match &mut self.size_probe {
            Some(size_probe) => size_probe,
            empty => empty.insert(SizeProbe::new()?),
        };
        let socket = self.table.get_mut(receiver)?;
        let (State::Datagrams(mailbox), Some(far)) = (&mut socket.state, &socket.far) else {
            return Err(Errno::ECONNREFUSED);
        };
        mailbox.senders.post(far, bytes, from, size_probe).inspect(|()| mailbox.readers.wake_all())
    }

    /// Whether a datagram waits; if not, `waker` is woken when one may. `None` for any other kind of socket.
    pub fn has_datagram(&mut self, id: SocketId, waker: &Arc<Waker>) -> Option<bool> {
        let socket = self.table.get_mut(id).ok()?;
        let (State::Datagrams(mailbox), Some(far)) = (&mut socket.state, &socket.far) else { return None };
        mailbox.readers.join(waker);
        Some(mailbox.senders.next(far).is_some())
    }

    /// Who sent the datagram that has just been read or peeked at. `None` if that is nobody with a name.
    pub fn sender(&mut self, id: SocketId, was_peek: bool) -> Option<Vec<u8>> {
        let socket = self.table.get_mut(id).ok()?;
        let (State::Datagrams(mailbox), Some(far)) = (&mut socket.state, &socket.far) else { return None };
        let sender = if was_peek { mailbox.senders.next(far) } else { mailbox.senders.last_read(far) };
        sender.filter(|sender| **sender != Address::Unnamed).map(|sender| sender.encode(socket.shape.family))
    }
}
