//! Listening, connecting and accepting.
//!
//! A listener is readable while a byte, its token, lies unread in its pair. The supervisor writes it when a
//! connection arrives. Only the guest holds the end that can read it, so the thread that accepts the last
//! connection is made to read it first.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use nix::sys::socket::Shutdown;

use super::loopback::{self, End, Loopback};
use super::socket::{Socket, State};
use super::table::Held;
use super::{Address, Family, Identity, Kind, Place, SocketId, Sockets, resolver};
use crate::host::sockets;
use crate::host::wait_queue::Waker;
use crate::kernel::abi::{Errno, SysResult};
use crate::protocol::{Event, PADDING, Text};

/// Linux's default `somaxconn`.
const MAX_BACKLOG: usize = 4096;

/// One try at a call that may have to wait, and what the audit log should say of it.
pub struct Attempt {
    pub by: Identity,
    /// `None` if the socket is non-blocking.
    pub waker: Option<Arc<Waker>>,
    /// An address, or a host name and a port.
    pub destination: Option<String>,
    /// The rule that lets it leave the sandbox.
    pub rule: Option<String>,
}

pub enum Progress {
    Done,
    /// The attempt's waker has joined a queue.
    Waiting,
}

pub enum Accepted {
    Connection {
        id: SocketId,
        end: Held,
        peer: Vec<u8>,
    },
    /// The caller has to read the listener's token, and then try again.
    TokenFirst,
    Nothing,
}

impl Attempt {
    /// Arranges to wait for `socket`, or fails with `otherwise` if the caller does not wait.
    pub(super) fn wait_for(&self, socket: &Socket, otherwise: Errno) -> SysResult<Progress> {
        socket.waiters.join(self.waker.as_ref().ok_or(otherwise)?);
        Ok(Progress::Waiting)
    }
}

impl Socket {
    /// Takes the far end, with nothing in it but what the guest wrote.
    fn take_far_end(&mut self) -> Result<Held, Errno> {
        let far = self.take_far_end_with_sentinel()?;
        self.probe = None;
        if self.shape.is_tcp() {
            sockets::receive(&far, &mut [0])?;
        }
        Ok(far)
    }

    fn take_far_end_with_sentinel(&mut self) -> Result<Held, Errno> {
        let far = self.far.take().ok_or(Errno::EINVAL)?;
        if std::mem::take(&mut self.is_padded) {
            sockets::receive(&far, &mut vec![0; PADDING])?;
        }
        Ok(far)
    }

    fn make_readable(&self) {
        if let Some(far) = self.far.as_ref().filter(|far| !sockets::has_unread_output(far)) {
            _ = sockets::send(far, &[0]);
        }
    }

    /// Each connection has to wake the pollers, since the one that the last woke may never accept.
    fn announce_connection(&self) {
        match self.far.as_ref().filter(|far| sockets::has_unread_output(far)) {
            // That wakes them however often it is done, and a listener has nothing to write.
            Some(far) => sockets::shut_down(far, Shutdown::Read),
            None => self.make_readable(),
        }
    }
}

impl Sockets {
    pub fn listen(&mut self, id: SocketId, backlog: i32, by: Identity) -> SysResult<()> {
        let wanted = usize::try_from(backlog).map_or(MAX_BACKLOG, |backlog| backlog.min(MAX_BACKLOG));
        let socket = self.table.get_mut(id)?;
        match &mut socket.state {
            _ if socket.shape.kind == Kind::Datagram => return Err(Errno::EOPNOTSUPP.into()),
            State::Listening { backlog, .. } => *backlog = wanted,
            State::Fresh if socket.local.is_some() || socket.shape.family.is_ip() => {
                self.ensure_port(id)?;
                self.watch(id)?;
                let socket = self.table.get_mut(id)?;
                socket.far = Some(socket.take_far_end()?);
                socket.state = State::Listening { queue: VecDeque::new(), backlog: wanted };
            }
            _ => return Err(Errno::EINVAL.into()),
        }
        let socket = self.table.get_mut(id)?;
        socket.owner = by;
        socket.waiters.wake_all();
        Ok(())
    }

    /// If there is nothing, `waker` is woken when there may be.
    pub fn accept(&mut self, id: SocketId, waker: &Arc<Waker>, may_read_token: bool) -> SysResult<Accepted> {
        let listener = self.table.get_mut(id)?;
        let State::Listening { queue, .. } = &mut listener.state else {
            let is_datagram = listener.shape.kind == Kind::Datagram;
            return Err(if is_datagram { Errno::EOPNOTSUPP } else { Errno::EINVAL }.into());
        };
        if queue.len() <= 1 && may_read_token && listener.far.as_ref().is_some_and(sockets::has_unread_output)
        {
            return Ok(Accepted::TokenFirst);
        }
        let Some((accepted, end)) = queue.pop_front() else {
            listener.waiters.join(waker);
            return Ok(Accepted::Nothing);
        };
        if !queue.is_empty() {
            listener.make_readable();
        }
        // There is room in the backlog again.
        listener.waiters.wake_all();
        self.table.get(accepted)?.options.pass_on(&end);
        Ok(Accepted::Connection { id: accepted, end, peer: self.peer_address(accepted)? })
    }

    /// Puts back a connection that the caller of `accept` could not be given.
    pub fn put_back(&mut self, listener: SocketId, accepted: SocketId, end: Held) {
        let Ok(listener) = self.table.get_mut(listener) else { return };
        if let State::Listening { queue, .. } = &mut listener.state {
            queue.push_front((accepted, end));
            listener.make_readable();
            listener.waiters.wake_all();
        }
    }

    pub fn connect(&mut self, id: SocketId, to: Place, attempt: &mut Attempt) -> SysResult<Progress> {
        let socket = self.up_to_date(id)?;
        let is_tcp = socket.shape.is_tcp();
        match (&socket.state, to.address.ip()) {
            (State::Datagrams(_), _) => {
                return self.connect_datagram(id, to, attempt).map(|()| Progress::Done);
            }
            (State::Fresh, Some(address)) => return self.connect_by_ip(id, address, attempt),
            (State::Fresh, None) => {
                let listener = self.find_for(id, &to)?;
                return self.connect_inside(id, listener, None, attempt);
            }
            _ => {}
        }
        if is_tcp {
            self.describe_dial(id, attempt);
        }
        let socket = self.table.get_mut(id)?;
        match socket.state {
            State::Dialing => attempt.wait_for(socket, Errno::EALREADY),
            State::Spent if is_tcp => Err(socket.error.take().unwrap_or(Errno::ECONNABORTED).into()),
            State::Spent | State::Listening { .. } if !is_tcp => Err(Errno::EINVAL.into()),
            _ if std::mem::take(&mut socket.owes_success) => Ok(Progress::Done),
            _ => Err(Errno::EISCONN.into()),
        }
    }

    pub fn is_unconnected_tcp(&self, id: SocketId) -> SysResult<bool> {
        let Socket { shape, state, .. } = self.table.get(id)?;
        Ok(shape.is_tcp() && matches!(state, State::Fresh | State::Listening { .. }))
    }

    /// A TCP socket may try again after a failure. If that cost it its far end, this makes one to take its place.
    pub fn renew_if_spent(&mut self, old: SocketId) -> SysResult<Option<(SocketId, OwnedFd)>> {
        let Socket { shape, owner, options, state, error, .. } = self.table.get(old)?;
        if !(shape.is_tcp() && matches!(state, State::Spent) && error.is_none()) {
            return Ok(None);
        }
        let options = options.clone();
        let (id, end) = self.create(*shape, *owner)?;
        options.pass_on(&end);
        self.table.get_mut(id)?.options = options;
        Ok(Some((id, end)))
    }

    /// The Unix socket at `place`, if it is of the same kind as `id`.
    pub(super) fn find_for(&mut self, id: SocketId, place: &Place) -> SysResult<SocketId> {
        if place.address == Address::Unnamed {
            return Err(Errno::EINVAL.into());
        }
        let kind = self.table.get(id)?.shape.kind;
        let found = self.find(kind, place).ok_or(Errno::ECONNREFUSED)?;
        if self.table.get(found)?.shape.kind == kind { Ok(found) } else { Err(Errno::EPROTOTYPE.into()) }
    }

    fn connect_by_ip(
        &mut self,
        id: SocketId,
        address: SocketAddr,
        attempt: &mut Attempt,
    ) -> SysResult<Progress> {
        let address = self.route(id, address)?;
        let listener =
            self.is_local(address.ip()).then(|| self.find(Kind::Stream, &Address::Ip(address).into()));
        let progress = match listener {
            _ if address == resolver::ADDRESS => self.connect_to_resolver(id, attempt)?,
            Some(Some(listener)) => self.connect_inside(id, listener, Some(address), attempt)?,
            Some(None) if !self.leads_outside(address) => return self.refuse(id, attempt),
            _ => return self.dial(id, address, attempt),
        };
        if matches!(progress, Progress::Done) && attempt.waker.is_none() {
            self.table.get_mut(id)?.owes_success = true;
            return Err(Errno::EINPROGRESS.into());
        }
        Ok(progress)
    }

    /// As on Linux, a non-blocking socket learns of it by polling.
    fn refuse(&mut self, id: SocketId, attempt: &mut Attempt) -> SysResult<Progress> {
        if attempt.waker.is_some() {
            return Err(Errno::ECONNREFUSED.into());
        }
        (self.report)(Event {
            address: attempt.destination.take().map(Text::from),
            ..attempt.by.failed_connect(Errno::ECONNREFUSED)
        });
        self.retire(id);
        self.table.get_mut(id)?.error = Some(Errno::ECONNREFUSED);
        Err(Errno::EINPROGRESS.into())
    }

    fn connect_to_resolver(&mut self, id: SocketId, attempt: &mut Attempt) -> SysResult<Progress> {
        // The names that it asks for are recorded instead.
        attempt.destination = None;
        let local = self.source_for(id, resolver::ADDRESS)?;
        self.watch(id)?;
        let socket = self.table.get_mut(id)?;
        socket.far = Some(socket.take_far_end()?);
        (socket.local, socket.peer) = (Some(Address::Ip(local)), Some(Address::Ip(resolver::ADDRESS)));
        (socket.state, socket.owner) = (State::Asking(Vec::new()), attempt.by);
        Ok(Progress::Done)
    }

    /// `address` is the one that a TCP client named.
    fn connect_inside(
        &mut self,
        id: SocketId,
        listener_id: SocketId,
        address: Option<SocketAddr>,
        attempt: &Attempt,
    ) -> SysResult<Progress> {
        let listener = self.table.get(listener_id)?;
        let State::Listening { queue, backlog } = &listener.state else {
            return Err(Errno::ECONNREFUSED.into());
        };
        // TCP would keep trying in the background, which comes to the same as a longer queue.
        let room = if address.is_some() && attempt.waker.is_none() { MAX_BACKLOG } else { *backlog };
        if queue.len() > room {
            return attempt.wait_for(listener, Errno::EAGAIN);
        }
        let (server, server_owner) = (address.map(Address::Ip).or(listener.local.clone()), listener.owner);
        let source = address.map(|address| self.source_for(id, address)).transpose()?;
        self.make_room(Some(attempt.by.pid))?;
        let (end, relayed) = match self.table.get(id)?.probe {
            Some(_) => self.relay(id, listener_id)?,
            None => {
                // Nothing will show when it is closed.
                self.unbind(id);
                (self.table.get_mut(id)?.take_far_end()?, Weak::new())
            }
        };
        let client = self.table.get_mut(id)?;
        client.local = source.map(Address::Ip).or(client.local.take());
        (client.state, client.peer, client.peer_owner) =
            (State::Connected, server.clone(), Some(server_owner));
        let client_address = client.local.clone().unwrap_or(Family::Unix.unbound());
        let accepted = self.enqueue(listener_id, end, server, client_address, Some(attempt.by))?;
        self.table.get_mut(accepted)?.end = relayed;
        Ok(Progress::Done)
    }

    /// Gives the client's far end to the loopback's thread, with that of a new pair. Returns the server's ends.
    fn relay(&mut self, client: SocketId, listener: SocketId) -> SysResult<(Held, Weak<End>)> {
        let loopback = match &mut self.loopback {
            Some(loopback) => loopback,
            none => none.insert(Loopback::start().map_err(|_| Errno::ENOBUFS)?),
        };
        let Socket { shape, options, .. } = self.table.get(listener)?;
        let (near, far) = shape.pair()?;
        loopback::prepare_near(&near)?;
        let (far, probe) = (self.table.hold(far), self.table.hold(loopback::probe(&near)?));
        let server = End::new(far, probe, options.aborts_on_close)?;
        let client = self.table.get_mut(client)?;
        let (far, probe) = (client.take_far_end_with_sentinel()?, client.probe.take().ok_or(Errno::EINVAL)?);
        let end = End::new(far, probe, client.options.aborts_on_close)?;
        client.end = Arc::downgrade(&end);
        let accepted = (self.table.hold(near), Arc::downgrade(&server));
        loopback.connect(server, end)?;
        Ok(accepted)
    }

    /// Makes `end` a socket that the listener's `accept` will give.
    pub(super) fn enqueue(
        &mut self,
        listener_id: SocketId,
        end: Held,
        local: Option<Address>,
        peer: Address,
        peer_owner: Option<Identity>,
    ) -> SysResult<SocketId> {
        let Socket { shape, owner, options, .. } = self.table.get(listener_id)?;
        let fresh = Socket::new(*shape, State::Connected, *owner);
        let socket = Socket { local, peer: Some(peer), peer_owner, options: options.clone(), ..fresh };
        let id = self.table.insert(&end, socket)?;
        let listener = self.table.get_mut(listener_id)?;
        match &mut listener.state {
            State::Listening { queue, .. } if queue.len() <= MAX_BACKLOG => queue.push_back((id, end)),
            _ => return Err(Errno::ECONNREFUSED.into()),
        }
        listener.announce_connection();
        listener.waiters.wake_all();
        Ok(id)
    }
}
