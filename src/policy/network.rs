//! What the guest may reach, and what may reach it.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use clap::ValueEnum;
use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use super::text::serde_as_text;
use crate::{Error, Result};

/// Where the addresses that stand for host names come from. RFC 2544 keeps it off real networks.
pub const MADE_UP_BLOCK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

/// The block's first two addresses are left for the network and for the sandbox itself.
pub fn made_up_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(MADE_UP_BLOCK.addr().to_bits() + 2 + index as u32)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub mode: Net,
    pub allow: Vec<Destination>,
    pub publish: Vec<Publish>,
    /// Bytes a second.
    pub rate: Option<u64>,
    /// Bytes in all.
    pub bytes: Option<u64>,
    /// Connections in all.
    pub connections: Option<u64>,
}

/// Whether the guest has IP sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Net {
    /// Every IP socket is refused
    None,
    /// A loopback interface that is private to the sandbox
    #[default]
    Loopback,
}

/// `HOST:PORT`, which may be reached over TCP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: HostPattern,
    pub port: u16,
}

/// Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostPattern {
    Name(String),
    /// `*.name`, which leaves out the name itself.
    Subdomains(String),
    /// A single address is a block of one.
    Block(IpNet),
}

/// `[ADDR:]PORT:GUESTPORT`, by which the host reaches a guest's listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    pub host: SocketAddr,
    pub guest_port: u16,
}

serde_as_text!(Destination);
serde_as_text!(Publish);

impl Network {
    /// The names that rules give in full, with the addresses that stand for them in the sandbox.
    pub fn made_up_hosts(&self) -> Vec<(Ipv4Addr, &str)> {
        let names = self.allow.iter().filter_map(|rule| match &rule.host {
            HostPattern::Name(name) if name != "localhost" => Some(name.as_str()),
            _ => None,
        });
        (0..).map(made_up_address).zip(names.collect::<BTreeSet<_>>()).collect()
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.mode == Net::None && !(self.allow.is_empty() && self.publish.is_empty()) {
            return Err(Error::new("--net none refuses the sockets that --allow-net and --publish need")
                .mend("leave one or the other out"));
        }
        Ok(())
    }
}

impl Destination {
    /// Whether the rule is for this host name, on whichever port.
    pub fn matches_name(&self, name: &str) -> bool {
        let Some(name) = host_name(name) else { return false };
        match &self.host {
            HostPattern::Name(exact) => name == *exact,
            HostPattern::Subdomains(parent) => {
                name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
            }
            HostPattern::Block(_) => false,
        }
    }

    /// Whether the rule is for this address and port. An IPv4-mapped address counts as IPv4.
    pub fn matches_address(&self, address: SocketAddr) -> bool {
        let inside =
            matches!(&self.host, HostPattern::Block(block) if block.contains(&address.ip().to_canonical()));
        inside && self.port == address.port()
    }
}

/// The normal form of a well-formed name. One that a resolver would read as an address is not a name.
fn host_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let last = name.rsplit('.').next()?;
    let numeric = last.starts_with("0x") || last.bytes().all(|c| c.is_ascii_digit());
    (name.len() <= 253 && name.split('.').all(is_label) && !numeric).then_some(name)
}

fn port(text: &str) -> Result<u16> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| Error::new(format_args!("`{text}` is not a port from 1 to 65535")))
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let malformed = || {
            Error::new(format_args!("`{text}` is not HOST:PORT"))
                .mend("write it like pypi.org:443, *.example.org:443, 10.0.0.0/8:5432 or [::1]:80")
        };
        let (host, number) = text.rsplit_once(':').filter(|_| !text.contains("://")).ok_or_else(malformed)?;
        if host.contains(':') && !host.starts_with('[') && !host.contains('/') {
            return Err(malformed());
        }
        let bare = host.replace(['[', ']'], "");
        let address = bare.parse::<IpAddr>().map(|address| address.to_canonical().into());
        let host = match (address.or_else(|_| bare.parse::<IpNet>()), host.strip_prefix("*.")) {
            (Ok(block), _) => HostPattern::Block(block.trunc()),
            (_, Some(parent)) => HostPattern::Subdomains(host_name(parent).ok_or_else(malformed)?),
            (_, None) => HostPattern::Name(host_name(host).ok_or_else(malformed)?),
        };
        Ok(Self { host, port: port(number)? })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let port = self.port;
        match &self.host {
            HostPattern::Name(name) => write!(f, "{name}:{port}"),
            HostPattern::Subdomains(parent) => write!(f, "*.{parent}:{port}"),
            HostPattern::Block(block) if block.prefix_len() == block.max_prefix_len() => {
                SocketAddr::new(block.addr(), port).fmt(f)
            }
            HostPattern::Block(IpNet::V4(block)) => write!(f, "{block}:{port}"),
            HostPattern::Block(IpNet::V6(block)) => write!(f, "[{block}]:{port}"),
        }
    }
}

impl FromStr for Publish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::new(format_args!("`{text}` is not [ADDR:]PORT:GUESTPORT"))
                .mend("write it like 8080:80 or 0.0.0.0:8080:80")
        };
        let (host, guest_port) = text.trim().rsplit_once(':').ok_or_else(malformed)?;
        let host = match host.rsplit_once(':') {
            Some((address, number)) => SocketAddr::new(
                address.trim_matches(['[', ']']).parse().map_err(|_| malformed())?,
                port(number)?,
            ),
            None => (Ipv4Addr::LOCALHOST, port(host)?).into(),
        };
        Ok(Self { host, guest_port: port(guest_port)? })
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.guest_port)
    }
}
