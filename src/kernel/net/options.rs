//! The socket options that the host kernel cannot answer for a Unix pair.
//!
//! Many only tune TCP or IP. They are kept and read back, and have nothing to act on.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, SOL_NETLINK, SOL_SOCKET};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;

use super::interfaces::{self, MTU};
use super::multicast::Multicast;
use super::socket::{Socket, State};
use super::{Family, Kind, Shape, SocketId, Sockets};
use crate::kernel::abi::{Errno, SysResult, Ucred};

/// No option has anything of use after this many bytes.
pub const LONGEST_OPTION: usize = 40;
/// The range of `SO_SNDBUF` on most hosts. Linux reports twice the value.
const MIN_SEND_BUFFER: u32 = 2304;
const MAX_SEND_BUFFER: u32 = 212_992;
const TCP_INFO_SIZE: usize = 232;
const CONGESTION_CONTROL: &[u8; 16] = b"cubic\0\0\0\0\0\0\0\0\0\0\0";
/// The numbers of TCP's states.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const CLOSED: u8 = 7;
const LISTENING: u8 = 10;

#[derive(Clone, Copy)]
enum Value {
    Flag(bool),
    Number(i32),
    /// A field of the IP header, with its default and its least value. -1 restores the default.
    Byte(i32, i32),
}

use Value::{Byte, Flag, Number};

/// Level, name and default.
const KEPT: &[(i32, i32, Value)] = &[
    (SOL_SOCKET, libc::SO_REUSEADDR, Flag(false)),
    (SOL_SOCKET, libc::SO_REUSEPORT, Flag(false)),
    (SOL_SOCKET, libc::SO_SNDBUF, Number(16384)),
    (SOL_SOCKET, libc::SO_PRIORITY, Number(0)),
    (SOL_SOCKET, libc::SO_PASSCRED, Flag(false)),
    (SOL_SOCKET, libc::SO_PASSSEC, Flag(false)),
    (SOL_SOCKET, libc::SO_TIMESTAMP, Flag(false)),
    (SOL_SOCKET, libc::SO_TIMESTAMPNS, Flag(false)),
    (SOL_SOCKET, libc::SO_RXQ_OVFL, Flag(false)),
    (SOL_SOCKET, libc::SO_NO_CHECK, Flag(false)),
    (SOL_SOCKET, libc::SO_BUSY_POLL, Number(0)),
    (SOL_SOCKET, libc::SO_INCOMING_CPU, Number(-1)),
    (SOL_SOCKET, libc::SO_MAX_PACING_RATE, Number(-1)),
    (SOL_SOCKET, libc::SO_BINDTOIFINDEX, Number(0)),
    (IPPROTO_IP, libc::IP_PKTINFO, Flag(false)),
    (IPPROTO_IP, libc::IP_RECVTTL, Flag(false)),
    (IPPROTO_IP, libc::IP_RECVTOS, Flag(false)),
    (IPPROTO_IP, libc::IP_RECVOPTS, Flag(false)),
    (IPPROTO_IP, libc::IP_RETOPTS, Flag(false)),
    (IPPROTO_IP, libc::IP_RECVORIGDSTADDR, Flag(false)),
    (IPPROTO_IP, libc::IP_FREEBIND, Flag(false)),
    (IPPROTO_IP, libc::IP_MINTTL, Number(0)),
    (IPPROTO_IP, libc::IP_UNICAST_IF, Number(0)),
    (IPPROTO_IP, libc::IP_TOS, Number(0)),
    (IPPROTO_IP, libc::IP_TTL, Byte(64, 1)),
    (IPPROTO_IP, libc::IP_MTU_DISCOVER, Number(1)),
    (IPPROTO_IP, libc::IP_RECVERR, Flag(false)),
    (IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, Flag(false)),
    (IPPROTO_IP, libc::IP_MULTICAST_TTL, Byte(1, 0)),
    (IPPROTO_IP, libc::IP_MULTICAST_LOOP, Flag(true)),
    (IPPROTO_IP, libc::IP_MULTICAST_ALL, Flag(true)),
    (IPPROTO_IPV6, libc::IPV6_V6ONLY, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_TCLASS, Byte(0, 0)),
    (IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS, Byte(64, 0)),
    (IPPROTO_IPV6, libc::IPV6_RECVERR, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_MULTICAST_HOPS, Byte(1, 0)),
    (IPPROTO_IPV6, libc::IPV6_MULTICAST_LOOP, Flag(true)),
    (IPPROTO_IPV6, libc::IPV6_MULTICAST_ALL, Flag(true)),
    (IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_RECVTCLASS, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_RECVORIGDSTADDR, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_RECVPATHMTU, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_FREEBIND, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_DONTFRAG, Flag(false)),
    (IPPROTO_IPV6, libc::IPV6_MTU, Number(0)),
    (IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, Number(1)),
    (IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT, Number(0)),
    (IPPROTO_IPV6, libc::IPV6_UNICAST_IF, Number(0)),
    (IPPROTO_UDP, libc::UDP_GRO, Flag(false)),
    (IPPROTO_TCP, libc::TCP_NODELAY, Flag(false)),
    (IPPROTO_TCP, libc::TCP_MAXSEG, Number(536)),
    (IPPROTO_TCP, libc::TCP_CORK, Flag(false)),
    (IPPROTO_TCP, libc::TCP_KEEPIDLE, Number(7200)),
    (IPPROTO_TCP, libc::TCP_KEEPINTVL, Number(75)),
    (IPPROTO_TCP, libc::TCP_KEEPCNT, Number(9)),
    (IPPROTO_TCP, libc::TCP_SYNCNT, Number(6)),
    (IPPROTO_TCP, libc::TCP_LINGER2, Number(60)),
    (IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, Number(0)),
    (IPPROTO_TCP, libc::TCP_WINDOW_CLAMP, Number(0)),
    (IPPROTO_TCP, libc::TCP_QUICKACK, Flag(true)),
    (IPPROTO_TCP, libc::TCP_USER_TIMEOUT, Number(0)),
    (IPPROTO_TCP, libc::TCP_FASTOPEN, Number(0)),
    (IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, Number(0)),
    (IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT, Flag(false)),
    (IPPROTO_TCP, libc::TCP_THIN_LINEAR_TIMEOUTS, Flag(false)),
    (SOL_NETLINK, libc::NETLINK_EXT_ACK, Flag(false)),
    (SOL_NETLINK, libc::NETLINK_NO_ENOBUFS, Flag(false)),
    (SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK, Flag(false)),
];

#[derive(Clone, Default)]
pub struct Options {
    /// Those that have been set: level, name and value.
    values: Vec<(i32, i32, i32)>,
    /// The kernel applies these to reads and writes. They bound `accept` and `connect` as well.
    receive_timeout: Option<Duration>,
    send_timeout: Option<Duration>,
    /// The kernel keeps `SO_LINGER` too, but does not act on it for a Unix socket.
    pub aborts_on_close: bool,
    pub multicast: Multicast,
}

fn default_of(level: i32, name: i32) -> Result<Value, Errno> {
    KEPT.iter().find(|kept| (kept.0, kept.1) == (level, name)).map(|kept| kept.2).ok_or(Errno::ENOPROTOOPT)
}

impl Options {
    pub fn get(&self, level: i32, name: i32) -> Result<i32, Errno> {
        let set = self.values.iter().find(|set| (set.0, set.1) == (level, name));
        Ok(match (set, default_of(level, name)?) {
            (Some(&(.., value)), _) | (None, Number(value) | Byte(value, _)) => value,
            (None, Flag(value)) => value.into(),
        })
    }

    fn keep(&mut self, level: i32, name: i32, value: i32) {
        self.values.retain(|set| (set.0, set.1) != (level, name));
        self.values.push((level, name, value));
    }

    pub fn is_on(&self, level: i32, name: i32) -> bool {
        self.get(level, name) == Ok(1)
    }

    pub fn may_bind_anywhere(&self) -> bool {
        self.is_on(IPPROTO_IP, libc::IP_FREEBIND) || self.is_on(IPPROTO_IPV6, libc::IPV6_FREEBIND)
    }

    /// `name` is of `SOL_SOCKET`.
    pub fn is_set(&self, name: i32) -> bool {
        self.is_on(SOL_SOCKET, name)
    }

    pub fn is_v6_only(&self) -> bool {
        self.is_on(IPPROTO_IPV6, libc::IPV6_V6ONLY)
    }

    /// Gives a new socket those that the kernel keeps.
    pub fn pass_on(&self, end: &impl AsFd) {
        if self.aborts_on_close {
            _ = setsockopt(end, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
        }
        if self.is_set(libc::SO_PASSCRED) {
            _ = setsockopt(end, sockopt::PassCred, &true);
        }
        let time = |time: Duration| TimeVal::new(time.as_secs() as i64, time.subsec_micros().into());
        _ = self.receive_timeout.map(|timeout| setsockopt(end, sockopt::ReceiveTimeout, &time(timeout)));
        _ = self.send_timeout.map(|timeout| setsockopt(end, sockopt::SendTimeout, &time(timeout)));
    }
}

impl Shape {
    fn check_level(self, level: i32) -> Result<(), Errno> {
        match (level, self.family) {
            (SOL_SOCKET, _) | (IPPROTO_IP, Family::V4 | Family::V6) | (IPPROTO_IPV6, Family::V6) => Ok(()),
            (SOL_NETLINK, Family::Netlink) => Ok(()),
            (IPPROTO_TCP, _) if self.is_tcp() => Ok(()),
            (IPPROTO_UDP, _) if self.protocol() == IPPROTO_UDP => Ok(()),
            (_, Family::Unix) => Err(Errno::EOPNOTSUPP),
            _ => Err(Errno::ENOPROTOOPT),
        }
    }

    fn protocol(self) -> i32 {
        match self.kind {
            _ if !self.family.is_ip() => 0,
            Kind::Datagram => IPPROTO_UDP,
            _ => IPPROTO_TCP,
        }
    }
}

impl Socket {
    pub(super) fn tcp_state(&self) -> u8 {
        match self.state {
            State::Listening { .. } => LISTENING,
            State::Dialing => SYN_SENT,
            _ if self.peer.is_some() => ESTABLISHED,
            _ => CLOSED,
        }
    }

    fn set_number(&mut self, level: i32, name: i32, default: Value, value: &[u8]) -> Result<(), Errno> {
        let number = match value {
            [a, b, c, d, ..] => i32::from_ne_bytes([*a, *b, *c, *d]),
            [byte, ..] if level == IPPROTO_IP => i32::from(*byte),
            _ => return Err(Errno::EINVAL),
        };
        let kept = match default {
            _ if (level, name) == (IPPROTO_IPV6, libc::IPV6_V6ONLY) && self.local.is_some() => {
                return Err(Errno::EINVAL);
            }
            Flag(_) => (number != 0).into(),
            Byte(default, _) if number == -1 => default,
            Byte(_, least) if !(least..=255).contains(&number) => return Err(Errno::EINVAL),
            _ if (level, name) == (SOL_SOCKET, libc::SO_SNDBUF) => {
                2 * number.cast_unsigned().clamp(MIN_SEND_BUFFER, MAX_SEND_BUFFER).cast_signed()
            }
            Byte(..) | Number(_) => number,
        };
        // The two forms of a timestamp exclude each other.
        if let (SOL_SOCKET, libc::SO_TIMESTAMP | libc::SO_TIMESTAMPNS) = (level, name) {
            [libc::SO_TIMESTAMP, libc::SO_TIMESTAMPNS]
                .into_iter()
                .for_each(|form| self.options.keep(level, form, 0));
        }
        self.options.keep(level, name, kept);
        Ok(())
    }
}

impl Sockets {
    /// `None` for `SO_ERROR` when only the host kernel can know of one.
    pub fn option(&mut self, id: SocketId, level: i32, name: i32) -> SysResult<Option<Vec<u8>>> {
        let socket = self.up_to_date(id)?;
        socket.shape.check_level(level)?;
        let number = match (level, name) {
            (SOL_SOCKET, libc::SO_ERROR) => match (socket.error.take(), &socket.state) {
                (Some(errno), _) => errno as i32,
                (None, State::Connected) => return Ok(None),
                (None, _) => 0,
            },
            (SOL_SOCKET, libc::SO_TYPE) => socket.shape.kind as i32,
            (SOL_SOCKET, libc::SO_DOMAIN) => socket.shape.family as i32,
            (SOL_SOCKET, libc::SO_PROTOCOL) => socket.shape.protocol(),
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => socket.is_listening().into(),
            (SOL_SOCKET, libc::SO_SNDLOWAT) => 1,
            (SOL_SOCKET, libc::SO_MARK) => 0,
            (SOL_SOCKET, libc::SO_BINDTODEVICE) if socket.options.is_set(libc::SO_BINDTOIFINDEX) => {
                return Ok(Some(interfaces::NAME.into()));
            }
            (SOL_SOCKET, libc::SO_BINDTODEVICE) | (IPPROTO_IP, libc::IP_OPTIONS) => {
                return Ok(Some(Vec::new()));
            }
            (IPPROTO_IP, libc::IP_MTU) | (IPPROTO_IPV6, libc::IPV6_MTU) if socket.peer.is_none() => {
                return Err(Errno::ENOTCONN.into());
            }
            (IPPROTO_IP, libc::IP_MTU) => u16::MAX.into(),
            (IPPROTO_IPV6, libc::IPV6_MTU) => MTU,
            (IPPROTO_IP, libc::IP_MULTICAST_IF) | (IPPROTO_IPV6, libc::IPV6_MULTICAST_IF) => {
                socket.options.multicast.interface.map_or(0, i32::from_ne_bytes)
            }
            (SOL_SOCKET, libc::SO_PEERCRED) => {
                let peer = socket.peer_owner.or(socket.is_listening().then_some(socket.owner));
                let peer = peer.filter(|_| socket.shape.family == Family::Unix);
                let ids = peer.map_or([0, u32::MAX, u32::MAX], |peer| [peer.pid as u32, peer.uid, peer.gid]);
                return Ok(Some(ids.map(u32::to_ne_bytes).concat()));
            }
            (IPPROTO_TCP, libc::TCP_CONGESTION) => return Ok(Some(CONGESTION_CONTROL.into())),
            (IPPROTO_TCP, libc::TCP_INFO) => {
                return Ok(Some([&[socket.tcp_state()][..], &[0; TCP_INFO_SIZE - 1]].concat()));
            }
            _ => socket.options.get(level, name)?,
        };
        Ok(Some(number.to_ne_bytes().into()))
    }

    pub fn set_option(&mut self, id: SocketId, level: i32, name: i32, value: &[u8]) -> SysResult<()> {
        let socket = self.table.get_mut(id)?;
        socket.shape.check_level(level)?;
        let text = value.split(|&byte| byte == 0).next().unwrap_or_default();
        match (level, name, text) {
            // These need a capability.
            (SOL_SOCKET, libc::SO_SNDBUFFORCE | libc::SO_RCVBUFFORCE | libc::SO_MARK, _) => {
                return Err(Errno::EPERM.into());
            }
            (SOL_SOCKET, libc::SO_BINDTODEVICE, b"" | b"lo") => {
                socket.options.keep(level, libc::SO_BINDTOIFINDEX, (!text.is_empty()).into());
            }
            (SOL_SOCKET, libc::SO_BINDTODEVICE, _) => return Err(Errno::ENODEV.into()),
            (IPPROTO_TCP, libc::TCP_CONGESTION, b"cubic" | b"reno") => {}
            (IPPROTO_TCP, libc::TCP_CONGESTION, _) => return Err(Errno::ENOENT.into()),
            // Were it kept, an accepted socket would get the real one.
            (SOL_SOCKET, libc::SO_PASSCRED, _) if socket.shape.family.is_ip() => {}
            (IPPROTO_IP, libc::IP_OPTIONS, _) if value.is_empty() => {}
            _ => match default_of(level, name) {
                Ok(default) => socket.set_number(level, name, default, value)?,
                Err(_) => socket.options.multicast.set(level, name, value)?,
            },
        }
        Ok(())
    }

    pub fn set_aborts_on_close(&mut self, id: SocketId, aborts: bool) -> SysResult<()> {
        let socket = self.table.get_mut(id)?;
        socket.options.aborts_on_close = aborts;
        socket.end.upgrade().inspect(|end| end.aborts_on_close.store(aborts, Relaxed));
        Ok(())
    }

    /// For a socket with `SO_PASSCRED` whose reads the host kernel reports on.
    pub fn peer_if_credentials_are_passed(&self, id: SocketId) -> Option<Ucred> {
        let Socket { shape, options, peer_owner, owner, .. } = self.table.get(id).ok()?;
        let are_passed = shape.family == Family::Unix && options.is_set(libc::SO_PASSCRED);
        are_passed.then(|| peer_owner.unwrap_or(*owner).ucred())
    }

    /// `name` is `SO_RCVTIMEO` or `SO_SNDTIMEO`.
    pub fn timeout(&mut self, id: SocketId, name: i32) -> SysResult<&mut Option<Duration>> {
        let options = &mut self.table.get_mut(id)?.options;
        Ok(if name == libc::SO_RCVTIMEO { &mut options.receive_timeout } else { &mut options.send_timeout })
    }
}
