//! What the guest may reach, and what may reach it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::text::serde_as_text;
use super::{Credential, HttpRule, Proxy};
use crate::protocol::{Destination, HostPattern, NetRules, host_name};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub mode: Net,
    #[serde(with = "super::text::each")]
    pub allow: Vec<Destination>,
    #[serde(with = "super::text::each", default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Destination>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_http: Vec<HttpRule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Credential>,
    /// The owner of an open sandbox has given new rules, so a credential no longer allows its destination.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replaced: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// Files of certificates that the gateway trusts beside the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty", serialize_with = "super::text::lossy_paths")]
    pub authorities: Vec<PathBuf>,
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
    /// The loopback, and a decoy that answers for every name and address that no rule is about
    Decoy,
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
        let http = self.allow_http.iter().map(|rule| (&rule.destination, rule.describe()));
        let credentials = self.credentials.iter().filter(|_| !self.is_replaced);
        let mut sites = Vec::new();
        for (site, rule) in http.chain(credentials.map(|it| (&it.destination, format!("--credential {it}"))))
        {
            if !sites.iter().any(|(known, _)| known == site) {
                sites.extend(with_addresses(site).map(|site| (site, rule.clone())));
            }
        }
        NetRules {
            allow: self.allow.clone(),
            sites,
            deny: self.deny.clone(),
            has_decoy: self.mode == Net::Decoy,
        }
    }

    pub fn has_gateway(&self) -> bool {
        self.mode == Net::Decoy || !(self.allow_http.is_empty() && self.credentials.is_empty())
    }

    /// Whether nothing may go out.
    pub fn is_closed(&self) -> bool {
        self.rules().allowed().next().is_none()
    }

    pub fn validate(&self) -> Result<()> {
        if self.mode == Net::None && !(self.is_closed() && self.publish.is_empty()) {
            let options = if self.has_gateway() {
                "--allow-http and --credential"
            } else {
                "--allow-net and --publish"
            };
            return Err(Error::new(format_args!("--net none refuses the sockets that {options} need"))
                .mend("leave one or the other out"));
        }
        Ok(())
    }
}

/// A guest reaches `localhost` by its addresses, which no resolver can change.
fn with_addresses(site: &Destination) -> impl Iterator<Item = Destination> {
    let is_localhost = site.host == HostPattern::Name("localhost".into());
    let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].into_iter();
    let hosts = addresses.filter(move |_| is_localhost).map(|ip| HostPattern::Block(ip.into()));
    hosts.chain([site.host.clone()]).map(|host| Destination { host, port: site.port })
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
