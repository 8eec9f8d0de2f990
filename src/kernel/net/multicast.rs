//! The options by which a socket joins a group and chooses an interface. There is only `lo`.

use std::net::{IpAddr, Ipv4Addr};

use libc::{IPPROTO_IP, IPPROTO_IPV6};

use super::address::field;
use super::interfaces::{self, OWN_ADDRESS};
use super::{Address, Family};
use crate::kernel::abi::Errno;

/// Linux's default `igmp_max_memberships`.
const MAX_GROUPS: usize = 20;

#[derive(Clone, Default)]
pub struct Multicast {
    pub groups: Vec<IpAddr>,
    /// What `IP_MULTICAST_IF` or `IPV6_MULTICAST_IF` reads as, once an interface has been chosen.
    pub interface: Option<[u8; 4]>,
}

fn index_at(value: &[u8], at: usize) -> Result<[u8; 4], Errno> {
    field(value, at).and_then(|index| interfaces::check_index(i32::from_ne_bytes(index)).map(|()| index))
}

/// Reads the interface of an `ip_mreq` or `ip_mreqn`, as an address and an index.
fn v4_interface(value: &[u8]) -> Result<[[u8; 4]; 2], Errno> {
    let (ip, index) =
        (Ipv4Addr::from(field(value, 4)?), if value.len() < 12 { [0; 4] } else { index_at(value, 8)? });
    let exists = index != [0; 4] || ip.is_unspecified() || ip.is_loopback() || ip == OWN_ADDRESS;
    if exists { Ok([ip.octets(), index]) } else { Err(Errno::ENODEV) }
}

impl Multicast {
    /// `ENOPROTOOPT` for any other option.
    pub fn set(&mut self, level: i32, name: i32, value: &[u8]) -> Result<(), Errno> {
        match (level, name) {
            (IPPROTO_IP, libc::IP_MULTICAST_IF) => {
                // It may be a bare address.
                let request = if value.len() < 8 { &[&[0; 4], value].concat() } else { value };
                let [ip, index] = v4_interface(request)
                    .map_err(|errno| if errno == Errno::ENODEV { Errno::EADDRNOTAVAIL } else { errno })?;
                self.interface = ([ip, index] != [[0; 4]; 2]).then_some(ip);
                Ok(())
            }
            (IPPROTO_IPV6, libc::IPV6_MULTICAST_IF) => {
                index_at(value, 0).map(|index| self.interface = (index != [0; 4]).then_some(index))
            }
            (IPPROTO_IP, libc::IP_ADD_MEMBERSHIP | libc::IP_DROP_MEMBERSHIP) => {
                v4_interface(value)?;
                self.change(field::<4>(value, 0)?.into(), name == libc::IP_ADD_MEMBERSHIP)
            }
            (IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP | libc::IPV6_DROP_MEMBERSHIP) => {
                index_at(value, 16)?;
                self.change(field::<16>(value, 0)?.into(), name == libc::IPV6_ADD_MEMBERSHIP)
            }
            (IPPROTO_IP | IPPROTO_IPV6, libc::MCAST_JOIN_GROUP | libc::MCAST_LEAVE_GROUP) => {
                index_at(value, 0)?;
                let family = if level == IPPROTO_IP { Family::V4 } else { Family::V6 };
                let group = Address::parse(family, value.get(8..).unwrap_or_default())?.ip();
                self.change(group.ok_or(Errno::EINVAL)?.ip(), name == libc::MCAST_JOIN_GROUP)
            }
            _ => Err(Errno::ENOPROTOOPT),
        }
    }

    fn change(&mut self, group: IpAddr, joins: bool) -> Result<(), Errno> {
        match (joins, self.groups.contains(&group)) {
            (false, true) => self.groups.retain(|joined| *joined != group),
            (false, false) => return Err(Errno::EADDRNOTAVAIL),
            (true, true) => return Err(Errno::EADDRINUSE),
            (true, false) if !group.is_multicast() => return Err(Errno::EINVAL),
            (true, false) if self.groups.len() == MAX_GROUPS => return Err(Errno::ENOBUFS),
            (true, false) => self.groups.push(group),
        }
        Ok(())
    }
}
