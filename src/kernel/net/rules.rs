//! Which rule a connection falls under. The front's relay checks it again, with the real addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::kernel::abi::Errno;
use crate::protocol::{Destination, DialFailure, HostPattern, NetRules, Target, embedded_v4};

/// What a refused connection fails with.
pub const REFUSED: Errno = Errno::ENETUNREACH;
pub const NO_RULE: &str = "no --allow-net rule";
pub const DECOY: &str = "--net decoy";
pub const TOO_MANY: &str = "open connection limit";
pub const NOT_PUBLIC: &str = "the name leads to an address that is not public";

/// How events name the first rule that allows `target`, or what refuses it.
pub fn judge(rules: &NetRules, target: &Target) -> Result<String, String> {
    denial_of(rules, target).map_or_else(|| allowance(rules, |rule| rule.matches(target)), Err)
}

/// The same for a lookup, which has no port yet.
pub fn judge_name(rules: &NetRules, name: &str) -> Result<String, String> {
    match rules.deny.iter().find(|rule| rule.port.is_none() && rule.matches_name(name)) {
        Some(denial) => Err(describe_denial(denial)),
        None => allowance(rules, |rule| rule.matches_name(name)),
    }
}

/// Makes a destination that no rule is about the decoy's, if there is one.
pub fn or_decoy(rules: &NetRules, judged: Result<String, String>) -> Result<String, String> {
    judged.or_else(
        |refusal| if rules.has_decoy && refusal == NO_RULE { Ok(DECOY.into()) } else { Err(refusal) },
    )
}

fn allowance(rules: &NetRules, matches: impl Fn(&Destination) -> bool) -> Result<String, String> {
    let site = rules.sites.iter().find(|(site, _)| matches(site)).map(|(_, rule)| rule.clone());
    let plain = || rules.allow.iter().find(|rule| matches(rule)).map(|rule| format!("--allow-net {rule}"));
    site.or_else(plain).ok_or_else(|| NO_RULE.into())
}

/// A denial covers more than the same rule would allow: for `*` every host, and for an address what leads there.
pub fn denial_of(rules: &NetRules, target: &Target) -> Option<String> {
    let (port, alias) = match target {
        Target::Name(_, port) => (*port, None),
        Target::Address(address) => (address.port(), alias_of(address.ip())),
    };
    let covers = |rule: &&Destination| {
        rule.host == HostPattern::Any && rule.matches_port(port)
            || rule.matches(target)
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

pub fn describe_denial(rule: &Destination) -> String {
    format!("--deny-net {rule}")
}

pub fn failure(errno: Errno) -> DialFailure {
    DialFailure { errno: errno as i32, rule: None, address: None }
}
