//! What the guest may reach, and what may reach it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use clap::ValueEnum;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::text::serde_as_text;
use crate::protocol::{Destination, HostPattern, NetRules, host_name};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub mode: Net,
    #[serde(with = "super::text::each")]
    pub allow: Vec<Destination>,
    #[serde(with = "super::text::each", default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Destination>,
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
    /// The same, with TCP that answers sooner but holds less unread and cannot be reset
    Unbuffered,
}

/// `[ADDR:]PORT:GUESTPORT`, by which the host reaches a guest's listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    pub host: SocketAddr,
    pub guest_port: u16,
}

serde_as_text!(Publish);

impl Publish {
    /// The first host address of each guest port.
    pub fn by_guest_port(published: &[Self]) -> BTreeMap<u16, SocketAddr> {
        published.iter().rev().map(|publish| (publish.guest_port, publish.host)).collect()
    }
}

impl Network {
    pub fn rules(&self) -> NetRules {
        NetRules { allow: self.allow.clone(), deny: self.deny.clone() }
    }

    pub fn validate(&self) -> Result<()> {
        if self.mode == Net::None && !(self.allow.is_empty() && self.publish.is_empty()) {
            return Err(Error::new("--net none refuses the sockets that --allow-net and --publish need")
                .mend("leave one or the other out"));
        }
        Ok(())
    }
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
            _ if host == "*" => HostPattern::Any,
            (_, Some(parent)) => HostPattern::Subdomains(host_name(parent).ok_or_else(malformed)?),
            (_, None) => HostPattern::Name(host_name(host).ok_or_else(malformed)?),
        };
        Ok(Self { host, port: (number != "*").then(|| port(number)).transpose()? })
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
        let port_or_any = |text| if text == "0" { Ok(0) } else { port(text) };
        let host = match host.rsplit_once(':') {
            Some((address, number)) => SocketAddr::new(
                address.trim_matches(['[', ']']).parse().map_err(|_| malformed())?,
                port_or_any(number)?,
            ),
            None => (Ipv4Addr::LOCALHOST, port_or_any(host)?).into(),
        };
        Ok(Self { host, guest_port: port(guest_port)? })
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.guest_port)
    }
}
