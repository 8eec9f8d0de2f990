//! As much of `NETLINK_ROUTE` as it takes to list the interfaces and their addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::interfaces::{self, FLAGS, INDEX, MTU, NAME};
use crate::protocol::NetworkPolicy;

const HEADER: usize = 16;
const IFLA_ADDRESS: u16 = 1;
const IFLA_BROADCAST: u16 = 2;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_TXQLEN: u16 = 13;

/// The datagrams that answer the first message of `request`, for the socket that has `port`.
pub fn answer(request: &[u8], port: u32, policy: &NetworkPolicy) -> Vec<Vec<u8>> {
    let Some((header, body)) = request.split_first_chunk::<HEADER>() else { return Vec::new() };
    let [kind, flags] = [4, 6].map(|at| u16::from_ne_bytes([header[at], header[at + 1]]));
    let is_dump = i32::from(flags) & libc::NLM_F_DUMP != 0;
    let message = |kind: u16, body: &[u8]| {
        let flags =
            if is_dump && i32::from(kind) != libc::NLMSG_ERROR { libc::NLM_F_MULTI as u16 } else { 0 };
        let length = ((HEADER + body.len()) as u32).to_ne_bytes();
        [&length[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &header[8..12], &port.to_ne_bytes(), body]
            .concat()
    };
    let is_wanted =
        |block: &&IpNet| body.first().is_none_or(|&family| family == 0 || family == family_of(block));
    let listing = match kind {
        libc::RTM_GETLINK => message(libc::RTM_NEWLINK, &link()),
        libc::RTM_GETADDR if is_dump => {
            let describe = |block| message(libc::RTM_NEWADDR, &address(block));
            interfaces::addresses(policy).iter().filter(is_wanted).flat_map(describe).collect()
        }
        // There are no routes, neighbours or anything else.
        _ if is_dump && kind % 4 == libc::RTM_GETLINK % 4 => Vec::new(),
        _ => {
            let error = [&(-libc::EOPNOTSUPP).to_ne_bytes()[..], header].concat();
            return vec![message(libc::NLMSG_ERROR as u16, &error)];
        }
    };
    let done = is_dump.then(|| message(libc::NLMSG_DONE as u16, &[0; 4]));
    [listing].into_iter().filter(|listing| !listing.is_empty()).chain(done).collect()
}

fn family_of(block: &IpNet) -> u8 {
    (if block.addr().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// An `ifinfomsg` and its attributes.
fn link() -> Vec<u8> {
    let flags = FLAGS | libc::IFF_LOWER_UP;
    [
        [0, libc::ARPHRD_LOOPBACK].map(u16::to_ne_bytes).concat(),
        [INDEX, flags, 0].map(i32::to_ne_bytes).concat(),
        attribute(IFLA_IFNAME, NAME),
        attribute(IFLA_MTU, &MTU.to_ne_bytes()),
        attribute(IFLA_TXQLEN, &[0; 4]),
        attribute(IFLA_ADDRESS, &[0; 6]),
        attribute(IFLA_BROADCAST, &[0; 6]),
    ]
    .concat()
}

/// An `ifaddrmsg` and its attributes.
fn address(block: &IpNet) -> Vec<u8> {
    let scope = if block.addr().is_loopback() { libc::RT_SCOPE_HOST } else { libc::RT_SCOPE_UNIVERSE };
    let attributes = match block.addr() {
        IpAddr::V4(ip) => {
            let [address, local] =
                [libc::IFA_ADDRESS, libc::IFA_LOCAL].map(|kind| attribute(kind, &ip.octets()));
            [address, local, attribute(libc::IFA_LABEL, NAME)].concat()
        }
        IpAddr::V6(ip) => attribute(libc::IFA_ADDRESS, &ip.octets()),
    };
    let head = [family_of(block), block.prefix_len(), libc::IFA_F_PERMANENT as u8, scope];
    [&head[..], &INDEX.to_ne_bytes(), &attributes].concat()
}
