//! The sandbox's name server. It forwards nothing, so a question cannot carry data out.
//!
//! A name that some rule allows gets a made-up address, by which `connect` finds the name again.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::dns::Question;
use super::socket::State;
use super::{Identity, SocketId, Sockets, rules};
use crate::host::sockets;
use crate::kernel::abi::Errno;
use crate::protocol::NAME_SERVER;
use crate::protocol::{Event, EventKind, MADE_UP_BLOCK, NetworkPolicy, Target, Verdict, made_up_address};

pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(NAME_SERVER), 53);
/// A wildcard rule allows any number of names.
const MAX_NAMES: usize = 8192;
/// More than any question needs, with its length before it.
const LONGEST_QUESTION: usize = 1024;

pub struct Hosts {
    /// As they were first spelt.
    names: HashMap<Ipv4Addr, String>,
    /// By the name in lower case.
    addresses: HashMap<String, Ipv4Addr>,
}

impl Hosts {
    pub fn new(policy: &NetworkPolicy) -> Self {
        let names: HashMap<_, _> =
            policy.made_up_hosts().into_iter().map(|(ip, name)| (ip, name.to_owned())).collect();
        Self { addresses: names.iter().map(|(ip, name)| (name.clone(), *ip)).collect(), names }
    }

    pub fn name_of(&self, ip: IpAddr) -> Option<&str> {
        let IpAddr::V4(ip) = ip else { return None };
        self.names.get(&ip).map(String::as_str)
    }

    pub fn target_of(&self, address: SocketAddr) -> Target {
        self.name_of(address.ip())
            .map_or(Target::Address(address), |name| Target::Name(name.into(), address.port()))
    }

    /// `None` once there are too many.
    fn address_of(&mut self, spelling: &str) -> Option<Ipv4Addr> {
        let name = spelling.to_ascii_lowercase();
        if !self.addresses.contains_key(&name) && self.names.len() < MAX_NAMES {
            let ip = made_up_address(self.names.len());
            self.names.insert(ip, spelling.to_owned());
            self.addresses.insert(name.clone(), ip);
        }
        self.addresses.get(&name).copied()
    }
}

impl Sockets {
    /// Records the question in `message`, and answers it.
    pub(super) fn answer(&mut self, message: &[u8], asker: Identity) -> Option<Vec<u8>> {
        let question = Question::parse(message)?;
        let spelling = String::from_utf8_lossy(&question.name);
        let name = spelling.to_ascii_lowercase();
        let mut event = Event { host: Some(question.name[..].into()), ..asker.event(EventKind::Lookup) };
        let rule = rules::or_decoy(&self.policy.rules, rules::judge_name(&self.policy.rules, &name));
        let found = match rule {
            _ if self.policy.is_own_name(&name) => {
                Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
            }
            _ if is_own_reverse_name(&name) => Ok(Vec::new()),
            Ok(rule) => {
                event.rule = Some(rule.into());
                self.hosts
                    .address_of(&spelling)
                    .map(|ip| vec![ip.into()])
                    .ok_or_else(|| "host name limit".into())
            }
            Err(rule) => Err(rule),
        };
        if let Err(rule) = &found {
            (event.verdict, event.rule) = (Verdict::Deny, Some(rule.as_str().into()));
        }
        // Clients ask for both kinds of address at once, which makes one lookup.
        let last = self.last_lookup.replace((asker.pid, question.name.clone(), question.kind));
        let is_other_half = last.is_some_and(|(pid, name, kind)| {
            (pid, &name) == (asker.pid, &question.name) && kind != question.kind
        });
        if is_other_half {
            self.last_lookup = None;
        } else {
            (self.report)(event);
        }
        Some(question.answer(&found.unwrap_or_default()))
    }

    /// Reads once from a TCP client, and answers what is whole. A client that sends bad input or does not read is cut off.
    pub(super) fn serve_questions(&mut self, id: SocketId) {
        if self.try_serving(id).is_none() {
            self.retire(id);
        }
    }

    fn try_serving(&mut self, id: SocketId) -> Option<()> {
        let socket = self.table.get_mut(id).ok()?;
        let (State::Asking(unfinished), asker) = (&mut socket.state, socket.owner) else { return None };
        let mut input = vec![0; LONGEST_QUESTION - unfinished.len()];
        match sockets::receive(socket.far.as_ref()?, &mut input) {
            Ok(length @ 1..) => input = [&unfinished[..], &input[..length]].concat(),
            Err(Errno::EAGAIN | Errno::EINTR) => return Some(()),
            _ => return None,
        }
        let (mut rest, mut output) = (&input[..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((message, after)) = after.split_at_checked(u16::from_be_bytes(*length).into())
        {
            let answer = self.answer(message, asker)?;
            output.extend((answer.len() as u16).to_be_bytes().into_iter().chain(answer));
            rest = after;
        }
        let socket = self.table.get_mut(id).ok()?;
        socket.state = State::Asking(rest.into());
        (sockets::send(socket.far.as_ref()?, &output) == Ok(output.len())).then_some(())
    }
}

/// Servers ask for the names of their own addresses and their clients', which is no attempt to get out.
fn is_own_reverse_name(name: &str) -> bool {
    if let Some(digits) = name.strip_suffix(".ip6.arpa") {
        return digits.get(1..) == Some(&".0".repeat(31));
    }
    let reversed = name.strip_suffix(".in-addr.arpa").and_then(|digits| digits.parse::<Ipv4Addr>().ok());
    let ip = reversed.map(|reversed| Ipv4Addr::from_bits(reversed.to_bits().swap_bytes()));
    ip.is_some_and(|ip| ip.is_loopback() || ip.is_unspecified() || MADE_UP_BLOCK.contains(&ip))
}
