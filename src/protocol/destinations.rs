//! What the guest may reach, and the addresses that stand for host names.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use super::{Target, is_public};

/// Where the addresses that stand for host names come from. RFC 2544 keeps it off real networks.
pub const MADE_UP_BLOCK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// The block's first two addresses are left for the network and for the sandbox itself.
pub fn made_up_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(MADE_UP_BLOCK.addr().to_bits() + 2 + index as u32)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkPolicy {
    /// The sandbox's own, which resolves to its loopback.
    pub hostname: String,
    /// Without it, every IP socket is refused.
    pub has_ip: bool,
    /// Whether the supervisor carries the TCP connections between guest sockets.
    pub buffers_loopback: bool,
    pub rules: NetRules,
    pub has_published_ports: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetRules {
    pub allow: Vec<Destination>,
    /// What the gateway's options allow besides, each with how events name its option. Unlike `allow`, an
    /// address here lets no name lead to it.
    pub sites: Vec<(Destination, String)>,
    /// These win.
    pub deny: Vec<Destination>,
    /// What no rule is about goes to the decoy.
    pub has_decoy: bool,
}

/// `HOST:PORT`, as a rule for TCP gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub host: HostPattern,
    /// `None` is any.
    pub port: Option<u16>,
}

/// Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPattern {
    Name(String),
    /// `*.name`, which leaves out the name itself.
    Subdomains(String),
    /// A single address is a block of one.
    Block(IpNet),
    /// `*`: every host that is public.
    Any,
}

impl NetworkPolicy {
    pub fn is_own_name(&self, name: &str) -> bool {
        ["localhost", &self.hostname].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// The names that rules give in full, with the addresses that stand for them in the sandbox.
    pub fn made_up_hosts(&self) -> Vec<(Ipv4Addr, &str)> {
        let names = self.rules.allowed().filter_map(|rule| match &rule.host {
            HostPattern::Name(name) if !self.is_own_name(name) => Some(name.as_str()),
            _ => None,
        });
        (0..).map(made_up_address).zip(names.collect::<BTreeSet<_>>()).collect()
    }
}

impl NetRules {
    pub fn allowed(&self) -> impl Iterator<Item = &Destination> {
        self.sites.iter().map(|(site, _)| site).chain(&self.allow)
    }

    /// Whether any connection can leave the supervisor.
    pub fn allows_any(&self) -> bool {
        self.has_decoy || self.allowed().next().is_some()
    }
}

impl Destination {
    pub fn matches(&self, target: &Target) -> bool {
        match target {
            Target::Address(address) => self.matches_address(*address),
            Target::Name(name, port) => self.matches_port(*port) && self.matches_name(name),
        }
    }

    /// The one place that it names, unless it is a pattern for more.
    pub fn single(&self) -> Option<Target> {
        match &self.host {
            HostPattern::Name(name) => Some(Target::Name(name.clone(), self.port?)),
            HostPattern::Block(block) if block.prefix_len() == block.max_prefix_len() => {
                Some(Target::Address((block.addr(), self.port?).into()))
            }
            _ => None,
        }
    }

    /// Whether the rule is for this host name, on whichever port.
    pub fn matches_name(&self, name: &str) -> bool {
        let Some(name) = host_name(name) else { return false };
        match &self.host {
            HostPattern::Name(exact) => name == *exact,
            HostPattern::Subdomains(parent) => {
                name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
            }
            HostPattern::Block(_) => false,
            HostPattern::Any => !is_localhost(&name),
        }
    }

    /// Whether the rule is for this address and port. An IPv4-mapped address counts as IPv4.
    pub fn matches_address(&self, address: SocketAddr) -> bool {
        let is_inside = match &self.host {
            HostPattern::Block(block) => block.contains(&address.ip().to_canonical()),
            HostPattern::Any => is_public(address.ip()),
            HostPattern::Name(_) | HostPattern::Subdomains(_) => false,
        };
        is_inside && self.matches_port(address.port())
    }

    pub fn matches_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }
}

/// As RFC 6761 has it, `localhost` and all beneath it are loopback.
pub fn is_localhost(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
}

/// The normal form of a well-formed name. One that a resolver would read as an address is not a name.
pub fn host_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let last = name.rsplit('.').next()?;
    let numeric = last.starts_with("0x") || last.bytes().all(|c| c.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !numeric).then_some(name)
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_single = |block: &IpNet| block.prefix_len() == block.max_prefix_len();
        match &self.host {
            HostPattern::Name(name) => write!(f, "{name}"),
            HostPattern::Subdomains(parent) => write!(f, "*.{parent}"),
            HostPattern::Block(block @ IpNet::V4(v4)) if is_single(block) => write!(f, "{}", v4.addr()),
            HostPattern::Block(block @ IpNet::V6(v6)) if is_single(block) => write!(f, "[{}]", v6.addr()),
            HostPattern::Block(IpNet::V4(block)) => write!(f, "{block}"),
            HostPattern::Block(IpNet::V6(block)) => write!(f, "[{block}]"),
            HostPattern::Any => write!(f, "*"),
        }?;
        match self.port {
            Some(port) => write!(f, ":{port}"),
            None => write!(f, ":*"),
        }
    }
}
