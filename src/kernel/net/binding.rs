//! Which socket has which port or name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

use super::socket::Socket;
use super::{Address, Family, Kind, SocketId, Sockets, interfaces};
use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::vfs::Dentry;

const EPHEMERAL_PORTS: Range<u16> = 32768..61000;
/// Linux makes up abstract names of five hexadecimal digits.
const AUTOMATIC_NAMES: u32 = 1 << 20;
/// Every bind and connect looks at all the sockets that share a port.
const MAX_SHARERS: usize = 256;

/// An address and, if that is a path, the socket file that it leads to.
#[derive(Clone)]
pub struct Place {
    pub address: Address,
    pub file: Option<Arc<Dentry>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Port(Kind, u16),
    Abstract(Kind, Vec<u8>),
    /// The address of the inode.
    File(usize),
}

pub struct Name {
    key: Key,
    /// Keeps the key from coming to mean another inode.
    _file: Option<Arc<Dentry>>,
}

#[derive(Default)]
pub struct Bindings {
    sockets: HashMap<Key, Vec<SocketId>>,
    /// Counts the names and ports that were made up, and the turns of listeners that share a port.
    turn: u32,
}

impl From<Address> for Place {
    fn from(address: Address) -> Self {
        Self { address, file: None }
    }
}

impl Place {
    fn key(&self, kind: Kind) -> Option<Key> {
        match (&self.address, &self.file) {
            (_, Some(file)) => Some(Key::File(Arc::as_ptr(&file.inode).addr())),
            (Address::Ip(address), _) => Some(Key::Port(kind, address.port())),
            (Address::Abstract(name), _) => Some(Key::Abstract(kind, name.clone())),
            _ => None,
        }
    }
}

impl Bindings {
    fn next_turn(&mut self) -> u32 {
        self.turn = self.turn.wrapping_add(1);
        self.turn
    }
}

impl Socket {
    fn ip(&self) -> Option<IpAddr> {
        Some(self.local.as_ref()?.ip()?.ip())
    }

    /// Whether this socket, bound to `bound`, gets what is sent to `ip`.
    fn covers(&self, bound: IpAddr, ip: IpAddr) -> bool {
        match bound {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => ip.is_ipv4(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => ip.is_ipv6() || !self.options.is_v6_only(),
            _ => bound == ip,
        }
    }

    /// Whether `other`, on the same port, keeps this socket from having it at `ip`.
    fn clashes(&self, ip: IpAddr, other: &Self) -> bool {
        let both = |option| self.options.is_set(option) && other.options.is_set(option);
        let may_share = both(libc::SO_REUSEPORT) || both(libc::SO_REUSEADDR) && !other.is_listening();
        !may_share && other.ip().is_some_and(|theirs| self.covers(ip, theirs) || other.covers(theirs, ip))
    }
}

impl Sockets {
    pub fn is_bound(&self, id: SocketId) -> SysResult<bool> {
        Ok(self.table.get(id)?.local.is_some())
    }

    pub fn bind(&mut self, id: SocketId, mut place: Place) -> SysResult<()> {
        let socket = self.table.get(id)?;
        let kind = socket.shape.kind;
        match (&mut place.address, socket.local.is_some()) {
            (Address::Unnamed, true) => return Ok(()),
            (_, true) => return Err(Errno::EINVAL.into()),
            (Address::Ip(address), _) if address.is_ipv4() && socket.options.is_v6_only() => {
                return Err(Errno::EINVAL.into());
            }
            (Address::Ip(address), _) if !self.may_bind(socket, address.ip()) => {
                return Err(Errno::EADDRNOTAVAIL.into());
            }
            (Address::Ip(address), _) if address.port() == 0 => address.set_port(self.free_port(kind)?),
            (Address::Unnamed, _) => place.address = self.free_name(kind)?,
            (Address::Netlink(port @ 0), _) => *port = socket.owner.pid as u32,
            _ => {}
        }
        let key = place.key(kind);
        if let Some(key) = &key {
            self.check_free(id, key, place.address.ip())?;
        }
        let socket = self.table.get_mut(id)?;
        socket.local = Some(place.address);
        // Only a socket whose far end is here can be reached, or be seen to close.
        if let Some(key) = key.filter(|_| socket.far.is_some()) {
            self.bindings.sockets.entry(key.clone()).or_default().push(id);
            socket.name = Some(Name { key, _file: place.file });
        }
        Ok(())
    }

    fn may_bind(&self, socket: &Socket, ip: IpAddr) -> bool {
        let is_group = ip.is_multicast() && socket.shape.kind == Kind::Datagram;
        ip.is_unspecified() || is_group || self.is_local(ip) || socket.options.may_bind_anywhere()
    }

    /// Gives an IP socket a port if it has none, and checks again that it may have it.
    pub(super) fn ensure_port(&mut self, id: SocketId) -> SysResult<()> {
        let socket = self.table.get(id)?;
        match (&socket.local, &socket.name) {
            (None, _) => self.bind(id, socket.shape.family.unbound().into()),
            (Some(local), Some(name)) => self.check_free(id, &name.key.clone(), local.ip()),
            _ => Ok(()),
        }
    }

    /// The address from which a socket is seen to reach `peer`.
    pub(super) fn source_for(&mut self, id: SocketId, peer: SocketAddr) -> SysResult<SocketAddr> {
        let socket = self.table.get(id)?;
        let (kind, bound) = (socket.shape.kind, socket.local.as_ref().and_then(Address::ip));
        let ip = match (bound.filter(|bound| !bound.ip().is_unspecified()), peer.ip()) {
            (Some(bound), _) => bound.ip(),
            (None, IpAddr::V6(_)) => Ipv6Addr::LOCALHOST.into(),
            (None, IpAddr::V4(v4)) if v4.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            (None, IpAddr::V4(_)) => interfaces::OWN_ADDRESS.into(),
        };
        Ok((ip, bound.map_or_else(|| self.free_port(kind), |bound| Ok(bound.port()))?).into())
    }

    /// Where an IP socket gets to when it names `address`. No address at all means this machine.
    pub(super) fn route(&self, id: SocketId, address: SocketAddr) -> SysResult<SocketAddr> {
        let socket = self.table.get(id)?;
        let ip = match address.ip() {
            IpAddr::V4(_) if socket.shape.family == Family::V6 && socket.options.is_v6_only() => {
                return Err(Errno::ENETUNREACH.into());
            }
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        Ok((ip, address.port()).into())
    }

    pub(super) fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || interfaces::addresses(&self.policy).iter().any(|block| block.addr() == ip)
    }

    /// The socket that takes connections or Unix datagrams at `place`. An exact address wins over a wildcard.
    pub(super) fn find(&mut self, kind: Kind, place: &Place) -> Option<SocketId> {
        let bound = self.bound_to(&place.key(kind)?);
        let Some(wanted) = place.address.ip() else { return bound.first().copied() };
        let closeness = |id: &SocketId| {
            let socket = self.table.get(*id).ok().filter(|socket| socket.is_listening())?;
            socket.ip().filter(|&ip| socket.covers(ip, wanted.ip())).map(|ip| !ip.is_unspecified())
        };
        let closest = bound.iter().filter_map(closeness).max()?;
        let sharers: Vec<_> = bound.iter().filter(|id| closeness(id) == Some(closest)).collect();
        let turn = if sharers.len() > 1 { self.bindings.next_turn() } else { 0 };
        // Each connection takes a turn for its port too, so plain counting would skip every second listener.
        Some(*sharers[(turn.wrapping_mul(0x9e37_79b9) >> 16) as usize % sharers.len()])
    }

    /// The UDP sockets whose address covers this one, in the order in which they were bound.
    pub(super) fn udp_sockets_at(&self, address: SocketAddr) -> Vec<(SocketId, &Socket)> {
        let bound = self.bound_to(&Key::Port(Kind::Datagram, address.port())).into_iter();
        let sockets = bound.filter_map(|id| Some((id, self.table.get(id).ok()?)));
        sockets.filter(|(_, socket)| socket.ip().is_some_and(|ip| socket.covers(ip, address.ip()))).collect()
    }

    pub(super) fn unbind(&mut self, id: SocketId) {
        let Some(Name { key, .. }) = self.table.get_mut(id).ok().and_then(|socket| socket.name.take()) else {
            return;
        };
        let Some(bound) = self.bindings.sockets.get_mut(&key) else { return };
        bound.retain(|other| *other != id);
        if bound.is_empty() {
            self.bindings.sockets.remove(&key);
        }
    }

    /// Leaves out the sockets that have been closed, which the watcher may not have seen yet.
    fn bound_to(&self, key: &Key) -> Vec<SocketId> {
        let bound = self.bindings.sockets.get(key).into_iter().flatten().copied();
        bound.filter(|id| self.table.get(*id).is_ok_and(Socket::is_open)).collect()
    }

    fn check_free(&self, id: SocketId, key: &Key, address: Option<SocketAddr>) -> SysResult<()> {
        let (socket, bound) = (self.table.get(id)?, self.bound_to(key));
        let mut others =
            bound.iter().filter(|other| **other != id).filter_map(|other| self.table.get(*other).ok());
        let clashes = others.any(|other| address.is_none_or(|address| socket.clashes(address.ip(), other)));
        if clashes || bound.len() > MAX_SHARERS { Err(Errno::EADDRINUSE.into()) } else { Ok(()) }
    }

    fn free_port(&mut self, kind: Kind) -> Result<u16, Errno> {
        let count = EPHEMERAL_PORTS.len() as u32;
        let port = |turn: u32| EPHEMERAL_PORTS.start + (turn % count) as u16;
        self.first_free(count, |turn| Key::Port(kind, port(turn))).map(port)
    }

    fn free_name(&mut self, kind: Kind) -> Result<Address, Errno> {
        let name = |turn: u32| format!("{:05x}", turn % AUTOMATIC_NAMES).into_bytes();
        let turn = self.first_free(AUTOMATIC_NAMES, |turn| Key::Abstract(kind, name(turn)))?;
        Ok(Address::Abstract(name(turn)))
    }

    fn first_free(&mut self, tries: u32, key: impl Fn(u32) -> Key) -> Result<u32, Errno> {
        let bindings = &mut self.bindings;
        let free = (0..tries).find_map(|_| {
            let turn = bindings.next_turn();
            (!bindings.sockets.contains_key(&key(turn))).then_some(turn)
        });
        free.ok_or(Errno::EADDRINUSE)
    }
}
