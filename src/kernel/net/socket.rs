//! What the supervisor knows of one socket.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use nix::poll::PollFlags;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::binding::Name;
use super::datagrams::Mailbox;
use super::loopback::{self, End};
use super::options::Options;
use super::table::Held;
use super::{Address, Family, SocketId, Sockets};
use crate::host::sockets;
use crate::host::wait_queue::WaitQueue;
use crate::kernel::abi::{Errno, Fail, Pid, SysResult, Ucred};
use crate::protocol::{Event, EventKind, JobId};

const TYPE_MASK: i32 = 0xf;
/// One more than the highest type, family and netlink protocol that Linux knows.
const TYPE_COUNT: i32 = 11;
const FAMILY_COUNT: i32 = 46;
const NETLINK_COUNT: i32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
pub enum Kind {
    Stream = libc::SOCK_STREAM,
    Datagram = libc::SOCK_DGRAM,
    Packets = libc::SOCK_SEQPACKET,
}

/// What the guest asked for.
#[derive(Clone, Copy)]
pub struct Shape {
    pub family: Family,
    pub kind: Kind,
}

/// The process behind a socket, as the guest knows it.
#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub pid: Pid,
    pub job: JobId,
    pub uid: u32,
    pub gid: u32,
}

pub struct Socket {
    pub shape: Shape,
    pub state: State,
    /// The other end of the guest's pair, until it is handed on.
    pub far: Option<Held>,
    /// Whether `far` begins with [`PADDING`](crate::protocol::PADDING). For TCP, a sentinel comes next.
    pub is_padded: bool,
    /// Kept with `far` by a TCP socket whose connection the loopback's thread may carry.
    pub probe: Option<Held>,
    /// What that thread has of it, for as long as it carries the connection.
    pub end: Weak<End>,
    pub local: Option<Address>,
    pub peer: Option<Address>,
    /// The outside address that it asked for, unless that was refused.
    pub dialed: Option<SocketAddr>,
    /// Its entry among the bindings.
    pub name: Option<Name>,
    pub owner: Identity,
    pub peer_owner: Option<Identity>,
    pub options: Options,
    /// What `SO_ERROR` gives next.
    pub error: Option<Errno>,
    /// Whether a `connect` has begun whose success no `connect` has returned yet.
    pub owes_success: bool,
    pub waiters: WaitQueue,
}

pub enum State {
    Fresh,
    Listening {
        /// The sockets that `accept` will give, each with its descriptor.
        queue: VecDeque<(SocketId, Held)>,
        backlog: usize,
    },
    /// The front has been asked for a connection.
    Dialing,
    Connected,
    /// Connected to the resolver, which has read this much of a question.
    Asking(Vec<u8>),
    /// Its far end is gone, and it has no connection.
    Spent,
    Datagrams(Box<Mailbox>),
}

impl Shape {
    /// Reads the arguments of `socket`, with Linux's errors.
    pub fn parse(family: i32, kind: i32, protocol: i32) -> SysResult<Self> {
        use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX};
        use libc::{SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};
        if kind & !(TYPE_MASK | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0
            || kind & TYPE_MASK >= TYPE_COUNT
        {
            return Err(Errno::EINVAL.into());
        }
        let ip = if family == AF_INET { Family::V4 } else { Family::V6 };
        let (family, kind) = match (family, kind & TYPE_MASK, protocol) {
            (AF_UNIX, SOCK_STREAM, 0 | AF_UNIX) => (Family::Unix, Kind::Stream),
            (AF_UNIX, SOCK_DGRAM | SOCK_RAW, 0 | AF_UNIX) => (Family::Unix, Kind::Datagram),
            (AF_UNIX, SOCK_SEQPACKET, 0 | AF_UNIX) => (Family::Unix, Kind::Packets),
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP) => (ip, Kind::Stream),
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => (ip, Kind::Datagram),
            (AF_NETLINK, SOCK_DGRAM | SOCK_RAW, libc::NETLINK_ROUTE) => (Family::Netlink, Kind::Datagram),
            (AF_INET | AF_INET6, SOCK_RAW, _) | (AF_PACKET, ..) => {
                return Err(Fail::denied(Errno::EPERM, "raw sockets are never allowed"));
            }
            (AF_INET | AF_INET6, SOCK_STREAM | SOCK_SEQPACKET, libc::IPPROTO_SCTP)
            | (AF_INET | AF_INET6, SOCK_STREAM, libc::IPPROTO_MPTCP)
            | (AF_INET | AF_INET6, SOCK_DGRAM, libc::IPPROTO_UDPLITE)
            | (AF_INET, SOCK_DGRAM, libc::IPPROTO_ICMP)
            | (AF_INET6, SOCK_DGRAM, libc::IPPROTO_ICMPV6)
            | (AF_NETLINK, SOCK_DGRAM | SOCK_RAW, 1..NETLINK_COUNT) => {
                return Err(Fail::unimplemented(Errno::EPROTONOSUPPORT));
            }
            (AF_UNIX | AF_INET | AF_INET6 | AF_NETLINK, _, 0) => return Err(Errno::ESOCKTNOSUPPORT.into()),
            (AF_UNIX | AF_INET | AF_INET6 | AF_NETLINK, ..) => return Err(Errno::EPROTONOSUPPORT.into()),
            _ => {
                return Err(Fail::unimplemented_if((1..FAMILY_COUNT).contains(&family), Errno::EAFNOSUPPORT));
            }
        };
        Ok(Self { family, kind })
    }

    pub fn is_tcp(self) -> bool {
        self.family.is_ip() && self.kind == Kind::Stream
    }

    /// Never a real datagram socket, since `sendmsg` could address the host through one.
    pub(super) fn pair(self) -> Result<(OwnedFd, OwnedFd), Errno> {
        let kind = if self.kind == Kind::Stream { SockType::Stream } else { SockType::SeqPacket };
        socketpair(AddressFamily::Unix, kind, None, SockFlag::SOCK_CLOEXEC)
    }
}

impl Identity {
    pub(super) fn ucred(self) -> Ucred {
        Ucred { pid: self.pid, uid: self.uid, gid: self.gid }
    }

    pub(super) fn event(self, kind: EventKind) -> Event {
        Event { job: self.job, ..Event::now(kind, self.pid) }
    }

    /// For a failure that the call itself did not return.
    pub(super) fn failed_connect(self, errno: Errno) -> Event {
        let (syscall, errno) = (Some("connect".into()), Some(format!("{errno:?}").into()));
        Event { syscall, errno, ..self.event(EventKind::Call) }
    }
}

impl Socket {
    pub fn new(shape: Shape, state: State, owner: Identity) -> Self {
        Self {
            shape,
            state,
            far: None,
            is_padded: false,
            probe: None,
            end: Weak::new(),
            local: None,
            peer: None,
            dialed: None,
            name: None,
            owner,
            peer_owner: None,
            options: Options::default(),
            error: None,
            owes_success: false,
            waiters: WaitQueue::default(),
        }
    }

    /// Whether the supervisor has the far end, and the guest still the near one.
    pub fn is_open(&self) -> bool {
        self.far.as_ref().is_some_and(|far| !sockets::is_ready(far, PollFlags::POLLHUP))
            || self.end.upgrade().is_some_and(|end| !end.is_closed())
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.state, State::Listening { .. })
    }
}

impl Sockets {
    /// Returns the guest's end.
    pub fn create(&mut self, shape: Shape, owner: Identity) -> SysResult<(SocketId, OwnedFd)> {
        if shape.family.is_ip() && !self.policy.has_ip {
            return Err(Fail::denied(Errno::EAFNOSUPPORT, "--net none"));
        }
        self.make_room(Some(owner.pid))?;
        let (near, far) = shape.pair()?;
        let state =
            if shape.kind == Kind::Datagram { State::Datagrams(Box::default()) } else { State::Fresh };
        let mut socket = Socket::new(shape, state, owner);
        socket.is_padded = shape.is_tcp() && self.policy.rules.allows_any();
        if socket.is_padded {
            super::outside::pad(&near)?;
        } else if shape.is_tcp() {
            loopback::prepare_near(&near)?;
        }
        if shape.is_tcp() && self.policy.buffers_loopback && self.table.has_spare_descriptors() {
            socket.probe = Some(self.table.hold(loopback::probe(&near)?));
        }
        socket.far = Some(self.table.hold(far));
        let id = self.table.insert(&near, socket)?;
        if shape.kind == Kind::Datagram {
            self.watch(id)?;
        }
        Ok((id, near))
    }

    pub fn create_pair(&mut self, shape: Shape, owner: Identity) -> SysResult<[OwnedFd; 2]> {
        if shape.family != Family::Unix {
            return Err(Errno::EOPNOTSUPP.into());
        }
        self.make_room(Some(owner.pid))?;
        let ends: [OwnedFd; 2] = shape.pair()?.into();
        for end in &ends {
            let socket = Socket::new(shape, State::Connected, owner);
            self.table
                .insert(end, Socket { peer: Some(Address::Unnamed), peer_owner: Some(owner), ..socket })?;
        }
        Ok(ends)
    }

    pub fn shape(&self, id: SocketId) -> SysResult<Shape> {
        Ok(self.table.get(id)?.shape)
    }

    pub fn local_address(&self, id: SocketId) -> SysResult<Vec<u8>> {
        let Socket { local, shape, .. } = self.table.get(id)?;
        Ok(local.clone().unwrap_or(shape.family.unbound()).encode(shape.family))
    }

    pub fn peer_address(&mut self, id: SocketId) -> SysResult<Vec<u8>> {
        let Socket { peer, shape, state, .. } = self.up_to_date(id)?;
        let peer = peer.as_ref().filter(|_| !matches!(state, State::Dialing));
        Ok(peer.ok_or(Errno::ENOTCONN)?.encode(shape.family))
    }

    /// Returns whether the host kernel is to shut the pair down.
    pub fn shut_down(&mut self, id: SocketId, how: i32) -> SysResult<bool> {
        if !matches!(how, libc::SHUT_RD | libc::SHUT_WR | libc::SHUT_RDWR) {
            return Err(Errno::EINVAL.into());
        }
        if how != libc::SHUT_WR {
            self.shut_for_reading(id);
        }
        let socket = self.up_to_date(id)?;
        if socket.is_listening() {
            if how != libc::SHUT_WR {
                self.retire(id);
            }
            return Ok(false);
        }
        if socket.peer.is_none() && socket.shape.family.is_ip() {
            return Err(Errno::ENOTCONN.into());
        }
        if let Some(end) = socket.end.upgrade().filter(|_| how != libc::SHUT_RD) {
            end.is_shut_down.store(true, Relaxed);
        }
        Ok(true)
    }

    /// Lets go of all that is kept for a socket, which resets the connections that wait for it.
    pub(super) fn retire(&mut self, id: SocketId) {
        self.unbind(id);
        let Ok(socket) = self.table.get_mut(id) else { return };
        (socket.far, socket.probe) = (None, None);
        socket.waiters.wake_all();
        match std::mem::replace(&mut socket.state, State::Spent) {
            State::Datagrams(mailbox) => {
                mailbox.readers.wake_all();
                self.release_senders(mailbox.held_up);
            }
            State::Listening { queue, .. } => {
                let ends = queue.iter().filter_map(|(id, _)| self.table.get(*id).ok()?.end.upgrade());
                ends.for_each(|end| end.aborts_on_close.store(true, Relaxed));
            }
            State::Asking(_) => socket.state = State::Connected,
            _ => {}
        }
    }
}
