//! Socket addresses as the guest writes and reads them. Pure.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::kernel::abi::Errno;

/// The size of a `sockaddr_storage`.
pub const LONGEST_ADDRESS: usize = 128;
const UNIX_PATH_MAX: usize = 108;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Family {
    Unix = libc::AF_UNIX,
    V4 = libc::AF_INET,
    V6 = libc::AF_INET6,
    Netlink = libc::AF_NETLINK,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// An IPv4-mapped address is held as IPv4.
    Ip(SocketAddr),
    Path(Vec<u8>),
    /// Without the zero byte that marks it.
    Abstract(Vec<u8>),
    Unnamed,
    Netlink(u32),
}

impl Family {
    pub fn is_ip(self) -> bool {
        matches!(self, Self::V4 | Self::V6)
    }

    /// The address of a socket that has not been bound.
    pub fn unbound(self) -> Address {
        match self {
            Self::Unix => Address::Unnamed,
            Self::V4 => Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()),
            Self::V6 => Address::Ip((Ipv6Addr::UNSPECIFIED, 0).into()),
            Self::Netlink => Address::Netlink(0),
        }
    }
}

/// Whether `raw` is of `AF_UNSPEC`, with which `connect` dissolves a connection.
pub fn is_unspecified(raw: &[u8]) -> bool {
    raw.starts_with(&[0, 0])
}

pub(super) fn field<const N: usize>(raw: &[u8], at: usize) -> Result<[u8; N], Errno> {
    raw.get(at..).and_then(|rest| rest.first_chunk().copied()).ok_or(Errno::EINVAL)
}

impl Address {
    /// Reads the address that a socket of `family` was given.
    pub fn parse(family: Family, raw: &[u8]) -> Result<Self, Errno> {
        let given = i32::from(u16::from_ne_bytes(field(raw, 0)?));
        let (lengths, mismatch) = match family {
            Family::Unix => (2..=2 + UNIX_PATH_MAX, Errno::EINVAL),
            Family::V4 => (16..=LONGEST_ADDRESS, Errno::EAFNOSUPPORT),
            Family::V6 => (24..=LONGEST_ADDRESS, Errno::EAFNOSUPPORT),
            Family::Netlink => (12..=LONGEST_ADDRESS, Errno::EINVAL),
        };
        if !lengths.contains(&raw.len()) {
            return Err(Errno::EINVAL);
        }
        if given != family as i32 {
            return Err(mismatch);
        }
        let at_port =
            |ip: IpAddr| Ok(Self::Ip((ip.to_canonical(), u16::from_be_bytes(field(raw, 2)?)).into()));
        match (family, &raw[2..]) {
            (Family::V4, _) => at_port(field::<4>(raw, 4)?.into()),
            (Family::V6, _) => at_port(field::<16>(raw, 8)?.into()),
            (Family::Netlink, _) => Ok(Self::Netlink(u32::from_ne_bytes(field(raw, 4)?))),
            (Family::Unix, []) => Ok(Self::Unnamed),
            (Family::Unix, [0, name @ ..]) => Ok(Self::Abstract(name.into())),
            (Family::Unix, path) => {
                Ok(Self::Path(path.iter().copied().take_while(|&byte| byte != 0).collect()))
            }
        }
    }

    /// As a socket of `family` reports it.
    pub fn encode(&self, family: Family) -> Vec<u8> {
        let body = match self {
            Self::Ip(address) => {
                let port = &address.port().to_be_bytes()[..];
                match (address.ip(), family) {
                    (IpAddr::V4(ip), Family::V4) => [port, &ip.octets(), &[0; 8]].concat(),
                    (IpAddr::V4(ip), _) => [port, &[0; 4], &ip.to_ipv6_mapped().octets(), &[0; 4]].concat(),
                    (IpAddr::V6(ip), _) => [port, &[0; 4], &ip.octets(), &[0; 4]].concat(),
                }
            }
            Self::Path(path) => [&path[..], &[0]].concat(),
            Self::Abstract(name) => [&[0], &name[..]].concat(),
            Self::Unnamed => Vec::new(),
            Self::Netlink(port) => [&[0; 2][..], &port.to_ne_bytes(), &[0; 4]].concat(),
        };
        [&(family as u16).to_ne_bytes()[..], &body].concat()
    }

    pub fn ip(&self) -> Option<SocketAddr> {
        if let Self::Ip(address) = self { Some(*address) } else { None }
    }

    /// As events show it, if they do.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Ip(address) => Some(address.to_string()),
            Self::Path(path) => Some(format!("unix:{}", String::from_utf8_lossy(path))),
            Self::Abstract(name) => Some(format!("unix:@{}", String::from_utf8_lossy(name))),
            Self::Unnamed | Self::Netlink(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back_as_they_were_written() {
        let ip = |text: &str| Address::Ip(text.parse().unwrap());
        for (family, address, length) in [
            (Family::V4, ip("127.0.0.1:80"), 16),
            (Family::V6, ip("127.0.0.1:80"), 28),
            (Family::V6, ip("[::1]:80"), 28),
            (Family::Unix, Address::Path(b"/tmp/\xff".into()), 9),
            (Family::Unix, Address::Abstract(b"a\0b".into()), 6),
            (Family::Unix, Address::Unnamed, 2),
            (Family::Netlink, Address::Netlink(7), 12),
        ] {
            let raw = address.encode(family);
            assert_eq!((raw.len(), Address::parse(family, &raw)), (length, Ok(address)));
            assert_eq!(Address::parse(family, &raw[..1]), Err(Errno::EINVAL));
        }
    }
}
