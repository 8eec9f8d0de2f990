//! Which sockets get a UDP datagram. What finds no receiver or no room is lost, as on Linux.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{IPPROTO_IP, IPPROTO_IPV6};

use super::Datagram;
use super::envelope::Header;
use crate::kernel::abi::{Errno, Fail, SysResult};
use crate::kernel::net::dns::Question;
use crate::kernel::net::socket::Socket;
use crate::kernel::net::{Address, Attempt, SocketId, Sockets, resolver, rules};
use crate::protocol::{Event, EventKind};

const LONGEST_ON_V4: usize = 65_507;
const LONGEST_ON_V6: usize = 65_527;
const NO_WAY_OUT: &str = "datagrams never leave the sandbox";

impl Sockets {
    /// A multicast group is local if a socket has joined it, or if the sender has chosen the interface.
    fn is_outside(&self, id: SocketId, to: SocketAddr) -> SysResult<bool> {
        let has_interface = self.table.get(id)?.options.multicast.interface.is_some();
        Ok(!(self.is_local(to.ip())
            || to.ip().is_multicast() && (has_interface || !self.members(to).is_empty())))
    }

    /// Refuses a datagram for the outside, unless the decoy takes it.
    pub(super) fn check_local(&self, id: SocketId, to: SocketAddr, attempt: &mut Attempt) -> SysResult<()> {
        if !self.is_outside(id, to)? {
            return Ok(());
        }
        let target = self.describe(to, attempt);
        if self.policy.rules.has_decoy && rules::denial_of(&self.policy.rules, &target).is_none() {
            // What it sends is recorded instead.
            (attempt.destination, attempt.rule) = (None, None);
            return Ok(());
        }
        attempt.rule = None;
        Err(Fail::denied(rules::REFUSED, NO_WAY_OUT))
    }

    /// The address from which a socket's datagrams to `to` come, unless they ask for another.
    pub(super) fn udp_source(&mut self, id: SocketId, to: SocketAddr) -> SysResult<SocketAddr> {
        let loopback: IpAddr =
            if to.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let unicast = |at: SocketAddr| if at.ip().is_multicast() { (loopback, at.port()).into() } else { at };
        self.source_for(id, unicast(to)).map(unicast)
    }

    pub(super) fn deliver_by_udp(
        &mut self,
        id: SocketId,
        to: SocketAddr,
        datagram: &Datagram,
    ) -> SysResult<()> {
        let Datagram { bytes, extras, .. } = datagram;
        if bytes.len() > if to.is_ipv4() { LONGEST_ON_V4 } else { LONGEST_ON_V6 } {
            return Err(Errno::EMSGSIZE.into());
        }
        let mut from = self.udp_source(id, to)?;
        match extras.source {
            Some(ip) if ip.is_ipv4() == to.is_ipv4() && self.is_local(ip) => from.set_ip(ip),
            Some(_) if to.is_ipv4() => return Err(Errno::ENETUNREACH.into()),
            Some(_) => return Err(Errno::EINVAL.into()),
            None => {}
        }
        let Socket { options, owner, peer, .. } = self.table.get(id)?;
        let (level, [hops, multicast_hops, class, loops]) = match to {
            SocketAddr::V4(_) => {
                (IPPROTO_IP, [libc::IP_TTL, libc::IP_MULTICAST_TTL, libc::IP_TOS, libc::IP_MULTICAST_LOOP])
            }
            SocketAddr::V6(_) => (
                IPPROTO_IPV6,
                [
                    libc::IPV6_UNICAST_HOPS,
                    libc::IPV6_MULTICAST_HOPS,
                    libc::IPV6_TCLASS,
                    libc::IPV6_MULTICAST_LOOP,
                ],
            ),
        };
        let hops = options.get(level, if to.ip().is_multicast() { multicast_hops } else { hops })?;
        let hop_limit = extras.hop_limit.unwrap_or(hops as u8);
        let traffic_class = extras.traffic_class.unwrap_or(options.get(level, class)? as u8);
        let header = |to| Header::Ip { to, hop_limit, traffic_class };
        let is_decoyed = self.policy.rules.has_decoy && self.is_outside(id, to)?;
        // The decoy plays every name server too.
        let is_question =
            to == resolver::ADDRESS || (is_decoyed && to.port() == 53 && Question::parse(bytes).is_some());
        if is_question {
            if let Some(answer) = self.answer(bytes, *owner) {
                _ = self.post(id, &answer, &[], Address::Ip(to), header(from));
            }
        } else if is_decoyed {
            let (rule, data) = (Some(rules::DECOY.into()), Some((*bytes).into()));
            let event = Event { rule, data, ..owner.event(EventKind::Payload) };
            (self.report)(event.with_target(&self.hosts.target_of(to)));
        } else if to.ip().is_multicast() {
            // What is sent on the loopback interface comes back whether or not the sender wants a copy.
            if options.is_on(level, loops) || options.multicast.interface.is_some() {
                for member in self.members(to) {
                    _ = self.post(member, bytes, &[], Address::Ip(from), header(to));
                }
            }
        } else if let Some(receiver) = self.receiver(from, to) {
            _ = self.post(receiver, bytes, &[], Address::Ip(from), header(to));
        } else if *peer == Some(Address::Ip(to)) {
            self.table.get_mut(id)?.error = Some(Errno::ECONNREFUSED);
            self.mailbox(id)?.readers.wake_all();
        }
        Ok(())
    }

    fn members(&self, group: SocketAddr) -> Vec<SocketId> {
        let bound = self.udp_sockets_at(group).into_iter();
        bound
            .filter(|(_, socket)| socket.options.multicast.groups.contains(&group.ip()))
            .map(|(id, _)| id)
            .collect()
    }

    /// A socket that is connected to the sender comes first, and then an exact address. Among equals,
    /// `SO_REUSEPORT` keeps each sender with one socket. Without it the latest wins.
    fn receiver(&self, from: SocketAddr, to: SocketAddr) -> Option<SocketId> {
        let rank = |socket: &Socket| {
            let is_exact = socket.local == Some(Address::Ip(to));
            let is_willing = socket.peer.as_ref().is_none_or(|peer| *peer == Address::Ip(from));
            is_willing.then_some((socket.peer.is_some(), is_exact))
        };
        let mut equals = self.udp_sockets_at(to);
        let best = equals.iter().filter_map(|(_, socket)| rank(socket)).max()?;
        equals.retain(|(_, socket)| rank(socket) == Some(best));
        let (latest, socket) = equals.last()?;
        let is_shared = socket.options.is_set(libc::SO_REUSEPORT);
        Some(if is_shared { equals[usize::from(from.port()) % equals.len()].0 } else { *latest })
    }
}
