//! Datagram sockets, which are packet pairs whose far ends the supervisor keeps.
//!
//! A datagram is delivered by writing to the far end of the receiver. None ever leaves the sandbox.

mod envelope;
mod forward;
mod inbox;
mod receive;
mod udp;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::UNIX_EPOCH;

use nix::sys::socket::{setsockopt, sockopt};

use self::envelope::{Envelope, Header};
pub use self::envelope::{Extras, Report};
use self::inbox::Inbox;
pub use self::inbox::SizeProbe;
pub use self::receive::Arrivals;
use super::socket::{Socket, State};
use super::{Address, Attempt, Family, Kind, Place, Progress, SocketId, Sockets, netlink, rules};
use crate::host::wait_queue::WaitQueue;
use crate::kernel::abi::{Errno, SysResult, Ucred};

/// What a Unix socket's default buffer takes.
pub const LONGEST_DATAGRAM: usize = 212_960;

#[derive(Default)]
pub struct Mailbox {
    /// Where it is connected to.
    peer: Option<Place>,
    /// The address that it had before it was connected.
    unconnected: Option<Address>,
    /// Where the next datagram with descriptors is to go, and who sends it.
    announced: Option<(Place, Ucred)>,
    /// The sockets that have a datagram for which this one has no room.
    pub held_up: Vec<SocketId>,
    inbox: Inbox,
    pub readers: WaitQueue,
    reader: Exclusive,
    announcer: Exclusive,
    is_held_up: bool,
    /// The guest will write no more.
    has_ended: bool,
    is_shut_for_reading: bool,
    has_sleepers: bool,
    has_been_refused: bool,
}

pub struct Datagram<'a> {
    pub bytes: &'a [u8],
    pub descriptors: &'a [OwnedFd],
    pub extras: Extras,
    pub sender: Ucred,
}

/// Lets one thread at a time make an injected call on a socket. It is free again once the `Claim` is dropped.
#[derive(Default)]
struct Exclusive(Weak<()>);

pub type Claim = Arc<()>;

enum Delivery {
    Done,
    /// The receiver is full. Only Unix sockets wait for it.
    NoRoomAt(SocketId),
}

impl Exclusive {
    fn claim(&mut self) -> Option<Claim> {
        (self.0.strong_count() == 0).then(Claim::default).inspect(|claim| self.0 = Arc::downgrade(claim))
    }
}

impl Sockets {
    /// Fails for an end of a `socketpair` too, whose datagrams do not pass through here.
    fn mailbox(&mut self, id: SocketId) -> Result<&mut Mailbox, Errno> {
        match &mut self.table.get_mut(id)?.state {
            State::Datagrams(mailbox) => Ok(mailbox),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }

    pub fn has_mailbox(&mut self, id: SocketId) -> bool {
        self.mailbox(id).is_ok()
    }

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
                if self.hosts.name_of(address.ip()).is_some() && !self.policy.rules.has_decoy {
                    return Err(rules::REFUSED.into());
                }
                self.check_local(id, address, attempt)?;
                if self.mailbox(id)?.peer.is_none() {
                    self.mailbox(id)?.unconnected = self.table.get(id)?.local.clone();
                }
                self.ensure_port(id)?;
                let source = self.udp_source(id, address)?;
                (self.table.get_mut(id)?.local, to.address) =
                    (Some(Address::Ip(source)), Address::Ip(address));
            }
            Address::Netlink(_) => {}
            _ => {
                let receiver = self.unix_receiver(id, &to)?;
                let wants_credentials = self.table.get(receiver)?.options.is_set(libc::SO_PASSCRED);
                let socket = self.table.get_mut(id)?;
                socket.owner = attempt.by;
                // Only the host kernel knows which process makes a plain `write`.
                if let Some(far) = socket.far.as_ref().filter(|_| wants_credentials) {
                    setsockopt(far, sockopt::PassCred, &true)?;
                }
            }
        }
        self.set_peer(id, Some(to))
    }

    pub fn set_peer(&mut self, id: SocketId, to: Option<Place>) -> SysResult<()> {
        self.pass_on(id);
        let socket = self.table.get_mut(id)?;
        let State::Datagrams(mailbox) = &mut socket.state else { return Err(Errno::EAFNOSUPPORT.into()) };
        if socket.shape.family.is_ip() && mailbox.peer.is_some() && to.is_none() {
            socket.local = mailbox.unconnected.take();
        }
        (socket.peer, mailbox.peer) = (to.as_ref().map(|to| to.address.clone()), to);
        if socket.local.is_none() {
            self.unbind(id);
        }
        Ok(())
    }

    /// Sends to the socket's peer unless there is `to`.
    pub fn send_to(
        &mut self,
        id: SocketId,
        to: Option<Place>,
        datagram: &Datagram,
        attempt: &mut Attempt,
    ) -> SysResult<Progress> {
        let mut to = self.prepare_send(id, to)?;
        if let Some(address) = to.address.ip() {
            if address.port() == 0 {
                return Err(Errno::EINVAL.into());
            }
            let address = self.route(id, address)?;
            self.check_local(id, address, attempt)?;
            if !self.is_bound(id)? {
                self.ensure_port(id)?;
            }
            to.address = Address::Ip(address);
        }
        // An event for each datagram would flood the log.
        attempt.destination = None;
        self.take_refusal(id)?;
        let Delivery::NoRoomAt(receiver) = self.deliver(id, &to, datagram)? else {
            return Ok(Progress::Done);
        };
        self.change_mailbox(receiver, |mailbox| mailbox.has_sleepers = true);
        attempt.wait_for(self.table.get(receiver)?, Errno::EAGAIN)
    }

    /// Only the guest can send its descriptors, so such a datagram comes by way of the far end. This notes where it
    /// is to go from there. `claim` stays empty while another thread is at it.
    pub fn announce_descriptors(
        &mut self,
        id: SocketId,
        (to, sender): (Option<Place>, Ucred),
        claim: &mut Option<Claim>,
        attempt: &mut Attempt,
    ) -> SysResult<Progress> {
        attempt.destination = None;
        let to = self.prepare_send(id, to)?;
        self.unix_receiver(id, &to)?;
        let socket = self.table.get(id)?;
        if socket.has_unsent_datagrams() {
            return attempt.wait_for(socket, Errno::EAGAIN);
        }
        let mailbox = self.mailbox(id)?;
        *claim = mailbox.announcer.claim().inspect(|_| mailbox.announced = Some((to, sender)));
        Ok(Progress::Done)
    }

    /// Returns the destination.
    fn prepare_send(&mut self, id: SocketId, to: Option<Place>) -> SysResult<Place> {
        // What it has sent by other means comes first.
        self.pass_on(id);
        let socket = self.table.get(id)?;
        let nowhere = if socket.shape.family.is_ip() { Errno::EDESTADDRREQ } else { Errno::ENOTCONN };
        match &socket.state {
            State::Datagrams(mailbox) if mailbox.has_ended => Err(Errno::EPIPE.into()),
            _ => Ok(to.or_else(|| socket.default_destination()).ok_or(nowhere)?),
        }
    }

    /// Whether a socket that is not for datagrams ignores the address that it is to send to, or has an error for it.
    pub fn check_addressed_send(&mut self, id: SocketId) -> SysResult<()> {
        let socket = self.up_to_date(id)?;
        let is_unix_stream = (socket.shape.family, socket.shape.kind) == (Family::Unix, Kind::Stream);
        match (socket.peer.is_some(), is_unix_stream) {
            (true, false) => Ok(()),
            (true, true) => Err(Errno::EISCONN.into()),
            (false, true) => Err(Errno::EOPNOTSUPP.into()),
            (false, false) => Err(Errno::ENOTCONN.into()),
        }
    }

    /// Fails once after a connected UDP socket has sent to a port where nobody listens.
    fn take_refusal(&mut self, id: SocketId) -> Result<(), Errno> {
        let Socket { error, shape, .. } = self.table.get_mut(id)?;
        error.take_if(|errno| *errno == Errno::ECONNREFUSED && shape.family.is_ip()).map_or(Ok(()), Err)
    }

    /// A receiver that is connected takes datagrams from its peer only.
    fn unix_receiver(&mut self, id: SocketId, to: &Place) -> SysResult<SocketId> {
        let socket = self.table.get(id)?;
        if socket.local.is_none() && socket.options.is_set(libc::SO_PASSCRED) {
            self.bind(id, Address::Unnamed.into())?;
        }
        let receiver = self.find_for(id, to)?;
        let its_peer = self.mailbox(receiver)?.peer.clone().and_then(|peer| self.find(Kind::Datagram, &peer));
        // A sender that has been closed has lost its name, and may still have datagrams to deliver.
        let is_unwanted = its_peer.is_some_and(|peer| peer != id);
        if is_unwanted { Err(Errno::EPERM.into()) } else { Ok(receiver) }
    }

    fn deliver(&mut self, id: SocketId, to: &Place, datagram: &Datagram) -> SysResult<Delivery> {
        match to.address {
            Address::Netlink(_) => self.deliver_to_kernel(id, datagram.bytes)?,
            Address::Ip(address) => self.deliver_by_udp(id, address, datagram)?,
            _ => {
                let receiver = self.unix_receiver(id, to)?;
                let from = self.table.get(id)?.local.clone().unwrap_or(Address::Unnamed);
                let header = Header::Local(datagram.sender);
                match self.post(receiver, datagram.bytes, datagram.descriptors, from, header) {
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
        _ = self.post(id, bytes, &[], Address::Netlink(0), Header::Local(Ucred::default()));
    }

    fn post(
        &mut self,
        receiver: SocketId,
        bytes: &[u8],
        descriptors: &[OwnedFd],
        from: Address,
        header: Header,
    ) -> Result<(), Errno> {
        let size_probe = match &mut self.size_probe {
            Some(size_probe) => size_probe,
            empty => empty.insert(SizeProbe::new()?),
        };
        let socket = self.table.get_mut(receiver)?;
        let (State::Datagrams(mailbox), Some(far)) = (&mut socket.state, &socket.far) else {
            return Err(Errno::ECONNREFUSED);
        };
        let envelope = Envelope { from, header, time: UNIX_EPOCH.elapsed().unwrap_or_default() };
        mailbox
            .inbox
            .post(far, bytes, descriptors, envelope, size_probe)
            .inspect(|()| mailbox.readers.wake_all())
    }
}
