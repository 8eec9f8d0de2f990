//! Decides where a connection may go. Pure: names are resolved by a function that is passed in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{Ipv4Net, Ipv6Net};

use crate::kernel::abi::Errno;
use crate::policy::Destination;
use crate::protocol::{DialFailure, Target};

/// What a refused connection fails with.
pub const REFUSED: Errno = Errno::ENETUNREACH;
pub const NO_RULE: &str = "no --allow-net rule";
pub const TOO_MANY: &str = "open connection limit";
pub const NOT_PUBLIC: &str = "the name leads to an address that is not public";

const NOT_PUBLIC_V4: [Ipv4Net; 12] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    // Azure's host agent, which lies in public space.
    v4([168, 63, 129, 16], 32),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([224, 0, 0, 0], 4),
    v4([240, 0, 0, 0], 4),
];
const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0], 3);
const TEREDO: Ipv6Net = v6([0x2001, 0], 32);
const SIX_TO_FOUR: Ipv6Net = v6([0x2002, 0], 16);
const NAT64: Ipv6Net = v6([0x64, 0xff9b], 96);

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b]: [u16; 2], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix)
}

/// An IPv6 address that stands for an IPv4 one is judged as that.
fn is_public(address: IpAddr) -> bool {
    let embedded = |bits: u128| is_public(Ipv4Addr::from_bits(bits as u32).into());
    match address.to_canonical() {
        IpAddr::V4(v4) => !NOT_PUBLIC_V4.iter().any(|block| block.contains(&v4)),
        IpAddr::V6(v6) if NAT64.contains(&v6) => embedded(v6.to_bits()),
        IpAddr::V6(v6) if SIX_TO_FOUR.contains(&v6) => embedded(v6.to_bits() >> 80),
        IpAddr::V6(v6) => GLOBAL_UNICAST.contains(&v6) && !TEREDO.contains(&v6),
    }
}

/// The first rule that names `target`.
pub fn rule_for<'a>(rules: &'a [Destination], target: &Target) -> Option<&'a Destination> {
    rules.iter().find(|rule| match target {
        Target::Address(address) => rule.matches_address(*address),
        Target::Name(name, port) => rule.port == *port && rule.matches_name(name),
    })
}

/// How events name a rule that allowed something.
pub fn describe(rule: &Destination) -> String {
    format!("--allow-net {rule}")
}

pub fn refusal(rule: &str) -> DialFailure {
    DialFailure { errno: REFUSED as i32, rule: Some(rule.to_owned()), address: None }
}

pub fn failure(errno: Errno) -> DialFailure {
    DialFailure { errno: errno as i32, rule: None, address: None }
}

/// The addresses that may be tried for `target`, at least one. Only a name that a rule allows is resolved.
pub fn addresses_for(
    rules: &[Destination],
    target: &Target,
    resolve: impl FnOnce(&str) -> Vec<IpAddr>,
) -> Result<Vec<SocketAddr>, DialFailure> {
    rule_for(rules, target).ok_or_else(|| refusal(NO_RULE))?;
    let found: Vec<_> = match target {
        Target::Address(address) => vec![(address.ip(), address.port())],
        Target::Name(name, port) => resolve(name).into_iter().map(|ip| (ip, *port)).collect(),
    };
    let (allowed, refused): (Vec<_>, Vec<_>) =
        found.into_iter().map(|(ip, port)| SocketAddr::new(ip.to_canonical(), port)).partition(|&address| {
            is_public(address.ip()) || rule_for(rules, &Target::Address(address)).is_some()
        });
    match (allowed.is_empty(), refused.first()) {
        (false, _) => Ok(allowed),
        (true, Some(&address)) => Err(DialFailure { address: Some(address), ..refusal(NOT_PUBLIC) }),
        (true, None) => Err(failure(Errno::EHOSTUNREACH)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(rules: &[&str], target: Target, found: &[&str]) -> Result<Vec<String>, Option<String>> {
        let rules: Vec<_> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let resolve = |_: &str| found.iter().map(|ip| ip.parse().unwrap()).collect();
        let addresses = addresses_for(&rules, &target, resolve).map_err(|failure| failure.rule)?;
        Ok(addresses.iter().map(SocketAddr::to_string).collect())
    }

    fn name(text: &str) -> Target {
        Target::Name(text.to_owned(), 443)
    }

    #[test]
    fn a_name_that_leads_inward_needs_an_address_rule() {
        let inward = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.169.254 100.100.100.200 \
                      168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 fec0::1 ff02::1 \
                      ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 \
                      2002:7f00:1:: 2001::1";
        for ip in inward.split_whitespace() {
            let refused = Err(Some(NOT_PUBLIC.to_owned()));
            assert_eq!(decide(&["a.test:443"], name("a.test"), &[ip]), refused, "{ip}");
            assert_eq!(
                decide(&["a.test:443", &format!("[{ip}]:80")], name("a.test"), &[ip]),
                refused,
                "{ip}"
            );
            assert!(decide(&["a.test:443", &format!("[{ip}]:443")], name("a.test"), &[ip]).is_ok(), "{ip}");
        }
    }

    #[test]
    fn only_the_public_addresses_of_a_name_are_tried() {
        let found = ["10.0.0.1", "::ffff:203.0.113.7", "2001:db8::1", "64:ff9b::203.0.113.7", "172.32.0.1"];
        assert_eq!(
            decide(&["*.a.test:443"], name("b.a.test"), &found).unwrap(),
            ["203.0.113.7:443", "[2001:db8::1]:443", "[64:ff9b::cb00:7107]:443", "172.32.0.1:443"]
        );
        assert_eq!(decide(&["a.test:443"], name("a.test"), &[]), Err(None));
    }

    #[test]
    fn a_name_without_a_rule_is_never_resolved() {
        let rules = ["a.test:80", "*.b.test:443", "0.0.0.0/0:443"].map(|rule| rule.parse().unwrap());
        for asked in ["a.test", "b.test", "xb.test", "a.b.test.evil.test", "203.0.113.7", "a\0.b.test"] {
            let decided = addresses_for(&rules, &name(asked), |_| panic!("{asked} was resolved"));
            assert_eq!(decided, Err(refusal(NO_RULE)));
        }
    }

    #[test]
    fn an_address_needs_its_block_and_its_port() {
        let to = |address: &str| {
            decide(&["10.0.0.0/8:5432", "a.test:443"], Target::Address(address.parse().unwrap()), &[])
        };
        assert_eq!(to("[::ffff:10.9.8.7]:5432").unwrap(), ["10.9.8.7:5432"]);
        for address in ["10.9.8.7:5433", "11.0.0.1:5432", "203.0.113.7:443"] {
            assert_eq!(to(address), Err(Some(NO_RULE.to_owned())));
        }
    }
}
