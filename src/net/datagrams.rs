//! Datagram sockets, which are packet pairs whose far ends the supervisor keeps.
//!
//! `sendto` is trapped and delivered at once. What the guest sends in any other way arrives at the far end,
//! and the watcher passes it on to the socket's peer. No datagram ever leaves the sandbox.

use nix::sys::epoll::EpollFlags;

use super::socket::State;
use super::{Address, Attempt, Family, Kind, Place, Progress, SocketId, Sockets, netlink, resolver, rules};
use crate::abi::{Errno, Fail, SysResult};
use crate::audit::{Event, EventKind, Verdict};
use crate::host::sockets;

/// What a Unix socket's default buffer takes.
pub const LONGEST_DATAGRAM: usize = 212_960;
const LONGEST_UDP: usize = 65_507;
/// How many of one socket's datagrams are passed on before others have a turn.
const BATCH: usize = 64;
/// More than a socket's buffer holds.
const LAST_BATCH: usize = 2048;
const NO_WAY_OUT: &str = "datagrams never leave the sandbox";

#[derive(Default)]
pub struct Mailbox {
    /// Where it is connected to.
    aim: Option<Place>,
    /// The sockets that have a datagram for which this one has no room.
    pub held_up: Vec<SocketId>,
    is_held_up: bool,
    has_sleepers: bool,
    has_been_refused: bool,
}

enum Delivery {
    Done,
    /// The receiver is full. Only Unix sockets wait for it.
    NoRoomAt(SocketId),
}

impl Sockets {
    pub(super) fn aim(&mut self, id: SocketId, mut to: Place, attempt: &mut Attempt) -> SysResult<()> {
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
        self.set_aim(id, Some(to))
    }

    pub fn set_aim(&mut self, id: SocketId, to: Option<Place>) -> SysResult<()> {
        let socket = self.table.get_mut(id)?;
        let State::Datagrams(mailbox) = &mut socket.state else { return Err(Errno::EAFNOSUPPORT.into()) };
        (socket.peer, mailbox.aim) = (to.as_ref().map(|to| to.address.clone()), to);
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
        // An event for each datagram would drown the rest.
        attempt.destination = None;
        let Delivery::NoRoomAt(receiver) = self.deliver(id, &to, bytes)? else { return Ok(Progress::Done) };
        self.change_mailbox(receiver, |mailbox| mailbox.has_sleepers = true);
        attempt.wait_for(self.table.get(receiver)?, Errno::EAGAIN)
    }

    /// The error of a `sendto` with an address on a socket that is not for datagrams.
    pub fn misdirected(&mut self, id: SocketId) -> SysResult<Errno> {
        let socket = self.up_to_date(id)?;
        Ok(match (socket.peer.is_some(), socket.shape.kind) {
            (true, _) => Errno::EISCONN,
            (false, Kind::Stream) if socket.shape.family == Family::Unix => Errno::EOPNOTSUPP,
            (false, _) => Errno::ENOTCONN,
        })
    }

    fn check_local(&self, address: std::net::SocketAddr, attempt: &mut Attempt) -> SysResult<()> {
        if self.is_local(address.ip()) {
            return Ok(());
        }
        self.describe(address, attempt);
        attempt.rule = None;
        Err(Fail::denied(rules::REFUSED, NO_WAY_OUT))
    }

    fn deliver(&mut self, id: SocketId, to: &Place, bytes: &[u8]) -> SysResult<Delivery> {
        let sender = self.table.get(id)?;
        let (owner, local) = (sender.owner, sender.local.clone());
        let (receiver, messages) = match to.address {
            Address::Netlink(_) => {
                let port = if let Some(Address::Netlink(port)) = local { port } else { owner.pid as u32 };
                self.table.get_mut(id)?.local = Some(Address::Netlink(port));
                (Some(id), netlink::answer(bytes, port, &self.policy))
            }
            Address::Ip(_) if bytes.len() > LONGEST_UDP => return Err(Errno::EMSGSIZE.into()),
            Address::Ip(resolver::ADDRESS) => (Some(id), self.answer(bytes, owner).into_iter().collect()),
            Address::Ip(_) => {
                let port = |address: Option<&Address>| Some(address?.ip()?.port());
                let takes_it =
                    |peer: &Option<Address>| peer.is_none() || port(peer.as_ref()) == port(local.as_ref());
                let found = self.find(Kind::Datagram, to);
                (
                    found.filter(|found| self.table.get(*found).is_ok_and(|it| takes_it(&it.peer))),
                    vec![bytes.into()],
                )
            }
            _ => {
                let receiver = self.find_for(id, to)?;
                return match sockets::send(self.table.get(receiver)?.far.as_ref().ok_or(Errno::EPIPE)?, bytes)
                {
                    Err(Errno::EAGAIN) => Ok(Delivery::NoRoomAt(receiver)),
                    sent => Ok(sent.map(|_| Delivery::Done)?),
                };
            }
        };
        // These may be lost on Linux too.
        if let Some(far) = receiver.and_then(|receiver| self.table.get(receiver).ok()?.far.as_ref()) {
            messages.iter().for_each(|message| _ = sockets::send(far, message));
        }
        Ok(Delivery::Done)
    }

    /// Deals with whatever has happened at a datagram socket's far end.
    pub(super) fn tend_mailbox(&mut self, id: SocketId) {
        self.pass_on(id);
        let Ok(socket) = self.table.get(id) else { return };
        if !socket.is_open() {
            return self.retire(id);
        }
        if socket.far.as_ref().is_some_and(|far| sockets::is_ready(far, nix::poll::PollFlags::POLLOUT)) {
            socket.waiters.wake_all();
            let held_up = self.change_mailbox(id, |mailbox| {
                mailbox.has_sleepers = false;
                std::mem::take(&mut mailbox.held_up)
            });
            self.release_senders(held_up.unwrap_or_default());
        }
    }

    pub(super) fn release_senders(&mut self, senders: Vec<SocketId>) {
        senders
            .into_iter()
            .for_each(|sender| _ = self.change_mailbox(sender, |mailbox| mailbox.is_held_up = false));
    }

    /// Passes on what the guest has written to a datagram socket.
    fn pass_on(&mut self, id: SocketId) {
        let is_open = self.table.get(id).is_ok_and(|socket| socket.is_open());
        let mut buffer = std::mem::take(&mut self.spare_buffer);
        buffer.resize(LONGEST_DATAGRAM, 0);
        for _ in 0..if is_open { BATCH } else { LAST_BATCH } {
            if self.pass_on_one(id, &mut buffer).is_none() {
                break;
            }
        }
        self.spare_buffer = buffer;
    }

    fn pass_on_one(&mut self, id: SocketId, buffer: &mut [u8]) -> Option<()> {
        let socket = self.table.get(id).ok()?;
        let (State::Datagrams(mailbox), Some(far)) = (&socket.state, &socket.far) else { return None };
        let length = sockets::peek(far, buffer).ok()?;
        // The end of the stream reads like an empty datagram.
        if length == 0 && sockets::is_ready(far, sockets::END_OF_STREAM) {
            self.change_mailbox(id, |mailbox| mailbox.is_held_up = true);
            return None;
        }
        let to_kernel = (socket.shape.family == Family::Netlink).then(|| Address::Netlink(0).into());
        match mailbox.aim.clone().or(to_kernel).map(|to| self.deliver(id, &to, &buffer[..length])) {
            Some(Ok(Delivery::NoRoomAt(receiver))) => {
                self.change_mailbox(id, |mailbox| mailbox.is_held_up = true);
                self.change_mailbox(receiver, |mailbox| {
                    mailbox.held_up.retain(|sender| *sender != id);
                    mailbox.held_up.push(id);
                });
                return None;
            }
            Some(Ok(Delivery::Done)) => {}
            Some(Err(fail)) => self.table.get_mut(id).ok()?.error = Some(fail.errno),
            None => self.refuse_unaddressed(id),
        }
        sockets::receive(self.table.get(id).ok()?.far.as_ref()?, &mut []).ok().map(drop)
    }

    /// `sendmsg` is not trapped, so the address that it was given is not known.
    fn refuse_unaddressed(&mut self, id: SocketId) {
        let is_news =
            self.change_mailbox(id, |mailbox| !std::mem::replace(&mut mailbox.has_been_refused, true));
        if let (Some(true), Ok(socket)) = (is_news, self.table.get(id)) {
            (self.witness)(Event {
                syscall: Some("sendmsg".into()),
                verdict: Verdict::Deny,
                rule: Some("a datagram needs sendto or a connected socket".into()),
                ..socket.owner.event(EventKind::Call)
            });
        }
    }

    /// Keeps the watcher's interest in step with the change.
    fn change_mailbox<T>(&mut self, id: SocketId, change: impl FnOnce(&mut Mailbox) -> T) -> Option<T> {
        let socket = self.table.get_mut(id).ok()?;
        let (State::Datagrams(mailbox), Some(far)) = (&mut socket.state, &socket.far) else { return None };
        let result = change(mailbox);
        let mut interest = EpollFlags::empty();
        interest.set(EpollFlags::EPOLLIN, !mailbox.is_held_up);
        interest.set(EpollFlags::EPOLLOUT, mailbox.has_sleepers || !mailbox.held_up.is_empty());
        self.watcher.change(far, id, interest);
        Some(result)
    }
}
