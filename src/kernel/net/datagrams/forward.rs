//! Passes on what the guest writes to a datagram socket by a call that is not trapped, which arrives at the far end.

use std::os::fd::AsFd;

use nix::poll::PollFlags;
use nix::sys::epoll::EpollFlags;

use super::{Datagram, Delivery, Extras, LONGEST_DATAGRAM, Mailbox};
use crate::host::rights::{self, Packet};
use crate::host::sockets;
use crate::host::streams::unread_bytes;
use crate::kernel::abi::{Errno, Ucred};
use crate::kernel::net::socket::{Socket, State};
use crate::kernel::net::{Address, Family, Place, SocketId, Sockets};
use crate::protocol::{Event, EventKind, Verdict};

/// How many of one socket's datagrams are passed on before others have a turn.
const BATCH: usize = 64;
/// More than a socket's buffer holds.
const LAST_BATCH: usize = 2048;

impl Socket {
    /// Where a datagram goes that has no address.
    pub(super) fn default_destination(&self) -> Option<Place> {
        let State::Datagrams(mailbox) = &self.state else { return None };
        mailbox.peer.clone().or((self.shape.family == Family::Netlink).then(|| Address::Netlink(0).into()))
    }

    pub(super) fn has_unsent_datagrams(&self) -> bool {
        self.far.as_ref().is_some_and(|far| sockets::is_ready(far, PollFlags::POLLIN))
    }
}

impl Sockets {
    /// Deals with whatever has happened at a datagram socket's far end.
    pub(in crate::kernel::net) fn poll_mailbox(&mut self, id: SocketId) {
        let was_open = self.table.get(id).is_ok_and(Socket::is_open);
        self.pass_on(id);
        let Ok(Socket { state: State::Datagrams(mailbox), far: Some(far), waiters, .. }) = self.table.get(id)
        else {
            return;
        };
        if !was_open && !mailbox.is_held_up {
            return self.retire(id);
        }
        if !was_open || sockets::is_ready(far, PollFlags::POLLOUT) {
            waiters.wake_all();
            let held_up = self.change_mailbox(id, |mailbox| {
                mailbox.has_sleepers = false;
                std::mem::take(&mut mailbox.held_up)
            });
            // What a closed socket sent is still delivered. It is watched again when there is room for that.
            if let (false, Ok(Socket { far: Some(far), .. })) = (was_open, self.table.get(id)) {
                self.watcher.remove(far);
            }
            self.release_senders(held_up.unwrap_or_default());
        }
    }

    pub(in crate::kernel::net) fn release_senders(&mut self, senders: Vec<SocketId>) {
        let release = |mailbox: &mut Mailbox| mailbox.is_held_up = false;
        senders.into_iter().for_each(|sender| _ = self.change_mailbox(sender, release));
    }

    /// Passes on what the guest has written to a datagram socket.
    pub(super) fn pass_on(&mut self, id: SocketId) {
        let is_open = self.table.get(id).is_ok_and(Socket::is_open);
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
        let Packet { length, descriptors, writer } = match rights::peek_packet(far.as_fd(), buffer) {
            // There is no room here for its descriptors, and left in the queue it would keep the watcher busy.
            Err(Errno::EMFILE) => return sockets::receive(far, &mut []).ok().map(drop),
            peeked => peeked.ok()?,
        };
        // The end of the stream reads like an empty datagram.
        if length == 0
            && descriptors.is_empty()
            && sockets::is_ready(far, sockets::END_OF_STREAM)
            && matches!(unread_bytes(far.as_fd()), Ok(0))
        {
            self.change_mailbox(id, |mailbox| (mailbox.has_ended, mailbox.is_held_up) = (true, false));
            return None;
        }
        let owner = socket.owner.ucred();
        let (to, sender) = match &mailbox.announced {
            Some((to, sender)) if !descriptors.is_empty() => (Some(to.clone()), *sender),
            _ => (socket.default_destination(), Ucred { pid: writer.unwrap_or(owner.pid), ..owner }),
        };
        let datagram = Datagram {
            bytes: &buffer[..length],
            descriptors: &descriptors,
            extras: Extras::default(),
            sender,
        };
        match to.map(|to| self.deliver(id, &to, &datagram)) {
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
        let socket = self.table.get(id).ok()?;
        socket.waiters.wake_all();
        sockets::receive(socket.far.as_ref()?, &mut []).ok().map(drop)
    }

    /// The call was not trapped, so it could not be made to fail.
    fn refuse_unaddressed(&mut self, id: SocketId) {
        let is_news =
            self.change_mailbox(id, |mailbox| !std::mem::replace(&mut mailbox.has_been_refused, true));
        if let (Some(true), Ok(socket)) = (is_news, self.table.get(id)) {
            (self.report)(Event {
                syscall: Some("write".into()),
                verdict: Verdict::Deny,
                rule: Some("a datagram needs an address or a connected socket".into()),
                ..socket.owner.event(EventKind::Call)
            });
        }
    }

    /// Keeps the watcher's interest in step with the change.
    pub(super) fn change_mailbox<T>(
        &mut self,
        id: SocketId,
        change: impl FnOnce(&mut Mailbox) -> T,
    ) -> Option<T> {
        let socket = self.table.get_mut(id).ok()?;
        let (State::Datagrams(mailbox), Some(far)) = (&mut socket.state, &socket.far) else { return None };
        let result = change(mailbox);
        let mut interest = EpollFlags::empty();
        interest.set(EpollFlags::EPOLLIN, !mailbox.is_held_up && !mailbox.has_ended);
        interest.set(EpollFlags::EPOLLOUT, mailbox.has_sleepers || !mailbox.held_up.is_empty());
        self.watcher.change(far, id, interest);
        Some(result)
    }
}
