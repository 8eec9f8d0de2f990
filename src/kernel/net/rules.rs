//! Which rule a connection falls under. The front's relay checks it again, with the real addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::kernel::abi::Errno;
use crate::protocol::{Destination, DialFailure, HostPattern, NetRules, Target, embedded_v4};

/// What a refused connection fails with.
pub const REFUSED: Errno = Errno::ENETUNREACH;
pub const NO_RULE: &str = "no --allow-net rule";
pub const TOO_MANY: &str = "open connection limit";
pub const NOT_PUBLIC: &str = "the name leads to an address that is not public";

/// The first rule that allows `target`, or how events name what refuses it.
pub fn judge<'a>(rules: &'a NetRules, target: &Target) -> Result<&'a Destination, String> {
    let allowed = || rules.allow.iter().find(|rule| names(rule, target)).ok_or_else(|| NO_RULE.into());
    denial_of(rules, target).map_or_else(allowed, Err)
}

/// The same for a lookup, which has no port yet.
pub fn judge_name<'a>(rules: &'a NetRules, name: &str) -> Result<&'a Destination, String> {
    match rules.deny.iter().find(|rule| rule.port.is_none() && rule.matches_name(name)) {
        Some(denial) => Err(describe_denial(denial)),
        None => rules.allow.iter().find(|rule| rule.matches_name(name)).ok_or_else(|| NO_RULE.into()),
    }
}

/// A denial covers more than the same rule would allow: for `*` every host, and for an address what leads there.
pub fn denial_of(rules: &NetRules, target: &Target) -> Option<String> {
    let (port, alias) = match target {
        Target::Name(_, port) => (*port, None),
        Target::Address(address) => (address.port(), alias_of(address.ip())),
    };
    let covers = |rule: &&Destination| {
        rule.host == HostPattern::Any && rule.matches_port(port)
            || names(rule, target)
            || alias.is_some_and(|ip| rule.matches_address((ip, port).into()))
    };
    rules.deny.iter().find(covers).map(describe_denial)
}

fn alias_of(ip: IpAddr) -> Option<IpAddr> {
    match ip.to_canonical() {
        IpAddr::V4(v4) => v4.is_unspecified().then_some(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(v6) if v6.is_unspecified() => Some(Ipv6Addr::LOCALHOST.into()),
        IpAddr::V6(v6) => embedded_v4(v6).map(Into::into),
    }
}

fn names(rule: &Destination, target: &Target) -> bool {
    match target {
        Target::Address(address) => rule.matches_address(*address),
        Target::Name(name, port) => rule.matches_port(*port) && rule.matches_name(name),
    }
}

fn describe_denial(rule: &Destination) -> String {
    format!("--deny-net {rule}")
}

/// How events name a rule that allowed something.
pub fn describe(rule: &Destination) -> String {
    format!("--allow-net {rule}")
}

pub fn failure(errno: Errno) -> DialFailure {
    DialFailure { errno: errno as i32, rule: None, address: None }
}
