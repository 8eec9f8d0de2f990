//! What travels with a datagram, and its form as ancillary data. Pure.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET};
use zerocopy::{FromBytes, IntoBytes};

use crate::kernel::abi::ancillary::{self, Item};
use crate::kernel::abi::{Errno, Ucred};
use crate::kernel::net::interfaces::{self, INDEX};
use crate::kernel::net::options::Options;
use crate::kernel::net::{Address, Family};

/// What a sender's ancillary data asks for.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub source: Option<IpAddr>,
    pub hop_limit: Option<u8>,
    pub traffic_class: Option<u8>,
    pub credentials: Option<Ucred>,
    pub has_descriptors: bool,
}

pub struct Envelope {
    pub from: Address,
    pub header: Header,
    /// Since the epoch.
    pub time: Duration,
}

pub enum Header {
    Ip { to: SocketAddr, hop_limit: u8, traffic_class: u8 },
    Local(Ucred),
}

/// What `recvmsg` reports with a datagram.
pub struct Report {
    /// Empty if the sender has no name.
    pub sender: Vec<u8>,
    /// Level, kind and value.
    pub ancillary: Vec<(i32, i32, Vec<u8>)>,
}

fn exactly<T: FromBytes>(value: &[u8]) -> Result<T, Errno> {
    T::read_from_bytes(value).map_err(|_| Errno::EINVAL)
}

/// -1 leaves it to the socket's option.
fn byte_or_default(value: &[u8]) -> Result<Option<u8>, Errno> {
    let number: i32 = exactly(value)?;
    (number != -1).then(|| u8::try_from(number).map_err(|_| Errno::EINVAL)).transpose()
}

impl Extras {
    /// As on Linux, what is meant for another protocol is passed over.
    pub fn parse(family: Family, raw: &[u8]) -> Result<Self, Errno> {
        let mut extras = Self::default();
        for item in ancillary::items(raw) {
            let Item { level, kind, value, .. } = item?;
            match (level, kind) {
                (SOL_SOCKET, libc::SCM_RIGHTS) => {
                    extras.has_descriptors |= family == Family::Unix && !value.is_empty();
                }
                (SOL_SOCKET, libc::SCM_CREDENTIALS) if family.is_ip() => {}
                (SOL_SOCKET, libc::SCM_CREDENTIALS) => extras.credentials = Some(exactly(value)?),
                (SOL_SOCKET, _) => return Err(Errno::EINVAL),
                (IPPROTO_IP, _) if family.is_ip() => extras.parse_v4(kind, value)?,
                (IPPROTO_IPV6, _) if family == Family::V6 => extras.parse_v6(kind, value)?,
                _ => {}
            }
        }
        Ok(extras)
    }

    fn parse_v4(&mut self, kind: i32, value: &[u8]) -> Result<(), Errno> {
        match (kind, value) {
            (libc::IP_PKTINFO, _) => {
                let [index, source, _]: [[u8; 4]; 3] = exactly(value)?;
                self.set_source(source.into(), index)?;
            }
            (libc::IP_TTL, _) => {
                self.hop_limit = Some(byte_or_default(value)?.filter(|ttl| *ttl > 0).ok_or(Errno::EINVAL)?);
            }
            (libc::IP_TOS, [byte]) => self.traffic_class = Some(*byte),
            (libc::IP_TOS, _) => self.traffic_class = Some(byte_or_default(value)?.ok_or(Errno::EINVAL)?),
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    fn parse_v6(&mut self, kind: i32, value: &[u8]) -> Result<(), Errno> {
        match kind {
            libc::IPV6_PKTINFO => {
                let (source, rest) = value.split_first_chunk::<16>().ok_or(Errno::EINVAL)?;
                self.set_source((*source).into(), *rest.first_chunk().ok_or(Errno::EINVAL)?)?;
            }
            libc::IPV6_HOPLIMIT => self.hop_limit = byte_or_default(value)?,
            libc::IPV6_TCLASS => self.traffic_class = byte_or_default(value)?,
            // No datagram is ever fragmented.
            libc::IPV6_DONTFRAG => {}
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    fn set_source(&mut self, ip: IpAddr, interface: [u8; 4]) -> Result<(), Errno> {
        self.source = Some(ip.to_canonical()).filter(|ip| !ip.is_unspecified());
        interfaces::check_index(i32::from_ne_bytes(interface))
    }
}

impl Envelope {
    /// For a socket of `family` with these options. The order is Linux's.
    pub(super) fn report(&self, family: Family, options: &Options) -> Report {
        let mut ancillary = Vec::new();
        let mut offer = |level, option, kind, value: &[u8]| {
            if options.is_on(level, option) {
                ancillary.push((level, kind, value.to_vec()));
            }
        };
        let time = |fraction: u32| [self.time.as_secs(), fraction.into()];
        offer(
            SOL_SOCKET,
            libc::SO_TIMESTAMP,
            libc::SCM_TIMESTAMP,
            time(self.time.subsec_micros()).as_bytes(),
        );
        offer(
            SOL_SOCKET,
            libc::SO_TIMESTAMPNS,
            libc::SCM_TIMESTAMPNS,
            time(self.time.subsec_nanos()).as_bytes(),
        );
        match self.header {
            Header::Local(sender) => {
                offer(SOL_SOCKET, libc::SO_PASSCRED, libc::SCM_CREDENTIALS, sender.as_bytes())
            }
            Header::Ip { to, hop_limit, traffic_class } => {
                let (hops, index) = (i32::from(hop_limit), INDEX.as_bytes());
                let as_v6 = Address::Ip(to).encode(Family::V6);
                offer(
                    IPPROTO_IPV6,
                    libc::IPV6_RECVPKTINFO,
                    libc::IPV6_PKTINFO,
                    &[&as_v6[8..24], index].concat(),
                );
                if let IpAddr::V4(ip) = to.ip() {
                    let own = if ip.is_multicast() { Ipv4Addr::LOCALHOST } else { ip };
                    let info = [index, &own.octets(), &ip.octets()].concat();
                    offer(IPPROTO_IP, libc::IP_PKTINFO, libc::IP_PKTINFO, &info);
                    offer(IPPROTO_IP, libc::IP_RECVTTL, libc::IP_TTL, hops.as_bytes());
                    offer(IPPROTO_IP, libc::IP_RECVTOS, libc::IP_TOS, &[traffic_class]);
                    let as_v4 = Address::Ip(to).encode(Family::V4);
                    offer(IPPROTO_IP, libc::IP_RECVORIGDSTADDR, libc::IP_ORIGDSTADDR, &as_v4);
                } else {
                    offer(IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT, libc::IPV6_HOPLIMIT, hops.as_bytes());
                    let class = i32::from(traffic_class);
                    offer(IPPROTO_IPV6, libc::IPV6_RECVTCLASS, libc::IPV6_TCLASS, class.as_bytes());
                    offer(IPPROTO_IPV6, libc::IPV6_RECVORIGDSTADDR, libc::IPV6_ORIGDSTADDR, &as_v6);
                }
            }
        }
        let sender = if self.from == Address::Unnamed { Vec::new() } else { self.from.encode(family) };
        Report { sender, ancillary }
    }
}
