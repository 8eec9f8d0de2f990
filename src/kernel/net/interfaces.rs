//! The sandbox's one interface, as the `SIOCGIF*` requests describe it.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Address, Family, Sockets};
use crate::kernel::abi::Errno;
use crate::protocol::{MADE_UP_BLOCK, NetworkPolicy};

pub const NAME: &[u8] = b"lo\0";
pub const INDEX: i32 = 1;
pub const FLAGS: i32 = libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING;
pub const MTU: i32 = 65536;
/// Where connections to the outside appear to come from.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::from_bits(MADE_UP_BLOCK.addr().to_bits() + 1);

/// An `ifreq`: a name, and one fact about that interface.
pub type Request = [u8; 40];
const NAME_SIZE: usize = 16;

/// The C library looks up no IPv4 names for a machine that has nothing but 127.0.0.1.
pub(super) fn addresses(policy: &NetworkPolicy) -> Vec<IpNet> {
    let loopback =
        [Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8).into(), Ipv6Net::from(Ipv6Addr::LOCALHOST).into()];
    let own = policy.rules.allows_any().then(|| Ipv4Net::from(OWN_ADDRESS).into());
    loopback.into_iter().chain(own).collect()
}

/// 0 leaves the choice of an interface open.
pub(super) fn check_index(index: i32) -> Result<(), Errno> {
    if matches!(index, 0 | INDEX) { Ok(()) } else { Err(Errno::ENODEV) }
}

fn reply(fact: &[u8]) -> Request {
    let mut request = [0; size_of::<Request>()];
    request[..NAME.len()].copy_from_slice(NAME);
    request[NAME_SIZE..][..fact.len()].copy_from_slice(fact);
    request
}

fn address(ip: impl Into<std::net::IpAddr>) -> Vec<u8> {
    Address::Ip((ip.into(), 0).into()).encode(Family::V4)
}

pub fn is_query(command: libc::Ioctl) -> bool {
    describe(command, &[0; _]) != Err(Errno::ENOTTY)
}

pub fn describe(command: libc::Ioctl, request: &Request) -> Result<Request, Errno> {
    let fact = match command {
        libc::SIOCGIFNAME | libc::SIOCGIFINDEX => INDEX.to_ne_bytes().into(),
        libc::SIOCGIFFLAGS => FLAGS.to_ne_bytes().into(),
        libc::SIOCGIFMTU => MTU.to_ne_bytes().into(),
        libc::SIOCGIFADDR | libc::SIOCGIFDSTADDR => address(Ipv4Addr::LOCALHOST),
        libc::SIOCGIFNETMASK => address([255, 0, 0, 0]),
        libc::SIOCGIFBRDADDR => address(Ipv4Addr::UNSPECIFIED),
        libc::SIOCGIFHWADDR => libc::ARPHRD_LOOPBACK.to_ne_bytes().into(),
        libc::SIOCGIFMETRIC | libc::SIOCGIFMAP | libc::SIOCGIFTXQLEN => Vec::new(),
        _ => return Err(Errno::ENOTTY),
    };
    let exists = match command {
        libc::SIOCGIFNAME => request[NAME_SIZE..].starts_with(&INDEX.to_ne_bytes()),
        _ => request.starts_with(NAME),
    };
    exists.then(|| reply(&fact)).ok_or(Errno::ENODEV)
}

impl Sockets {
    /// What `SIOCGIFCONF` lists.
    pub fn configuration(&self) -> Vec<Request> {
        let ips = addresses(&self.policy).into_iter().map(|block| block.addr());
        ips.filter(|ip| ip.is_ipv4()).map(|ip| reply(&address(ip))).collect()
    }
}
