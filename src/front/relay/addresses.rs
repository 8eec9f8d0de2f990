//! Decides which addresses a connection may go to. Pure: names are resolved by a function that is passed in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{Ipv4Net, Ipv6Net};
use nix::errno::Errno;

use crate::kernel::net::rules::{NO_RULE, NOT_PUBLIC, REFUSED, failure, rule_for};
use crate::protocol::{Destination, DialFailure, Target};

/// What IANA's special-purpose registries do not mark as globally reachable, and multicast.
const NOT_PUBLIC_V4: &[Ipv4Net] = &[
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    // Azure's host agent, which lies in public space.
    v4([168, 63, 129, 16], 32),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 88, 99, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 4),
    v4([240, 0, 0, 0], 4),
];
/// The same within [`GLOBAL_UNICAST`]. The first holds Teredo.
const NOT_PUBLIC_V6: &[Ipv6Net] =
    &[v6([0x2001, 0, 0], 23), v6([0x2001, 0xdb8, 0], 32), v6([0x3fff, 0, 0], 20)];
/// The globally reachable blocks inside those.
const PUBLIC_V4: &[Ipv4Net] = &[v4([192, 0, 0, 9], 32), v4([192, 0, 0, 10], 32)];
const PUBLIC_V6: &[Ipv6Net] = &[
    Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 1, 0, 0, 0, 0, 0, 1), 128),
    Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 1, 0, 0, 0, 0, 0, 2), 127),
    v6([0x2001, 3, 0], 32),
    v6([0x2001, 4, 0x112], 48),
    v6([0x2001, 0x20, 0], 27),
];
const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0], 3);
const SIX_TO_FOUR: Ipv6Net = v6([0x2002, 0, 0], 16);
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0], 96);

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b, c]: [u16; 3], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), prefix)
}

/// An IPv6 address that stands for an IPv4 one is judged as that.
fn is_public(address: IpAddr) -> bool {
    let embedded = |bits: u128| is_public(Ipv4Addr::from_bits(bits as u32).into());
    // An ISATAP interface identifier, under any prefix, is tunnelled to the IPv4 address that ends it.
    let is_isatap = |v6: Ipv6Addr| matches!(v6.segments(), [.., 0 | 0x200, 0x5efe, _, _]);
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let among = |blocks: &[Ipv4Net]| blocks.iter().any(|block| block.contains(&v4));
            among(PUBLIC_V4) || !among(NOT_PUBLIC_V4)
        }
        IpAddr::V6(v6) if NAT64.contains(&v6) => embedded(v6.to_bits()),
        IpAddr::V6(v6) if is_isatap(v6) && !embedded(v6.to_bits()) => false,
        IpAddr::V6(v6) if SIX_TO_FOUR.contains(&v6) => embedded(v6.to_bits() >> 80),
        IpAddr::V6(v6) => {
            let among = |blocks: &[Ipv6Net]| blocks.iter().any(|block| block.contains(&v6));
            among(PUBLIC_V6) || (GLOBAL_UNICAST.contains(&v6) && !among(NOT_PUBLIC_V6))
        }
    }
}

pub fn refusal(rule: &str) -> DialFailure {
    DialFailure { errno: REFUSED as i32, rule: Some(rule.to_owned()), address: None }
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
                      2002:7f00:1:: 2001::1 192.0.0.8 192.0.0.170 192.0.2.1 192.88.99.2 198.19.255.255 \
                      198.51.100.1 203.0.113.255 100::1 100:0:0:1::1 2001:1:: 2001:1::4 2001:2::1 2001:10::1 \
                      2001:40::1 2001:1ff::1 2001:db8::1 3fff:fff::1 5f00::1 ::ffff:192.0.2.1 ::ffff:0:10.0.0.1 \
                      64:ff9b::203.0.113.7 2002:c633:6401:: 2600::5efe:10.0.0.1 2600::200:5efe:127.0.0.1";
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
        let found = ["10.0.0.1", "::ffff:203.0.114.7", "2001:db9::1", "64:ff9b::203.0.114.7", "172.32.0.1"];
        assert_eq!(
            decide(&["*.a.test:443"], name("b.a.test"), &found).unwrap(),
            ["203.0.114.7:443", "[2001:db9::1]:443", "[64:ff9b::cb00:7207]:443", "172.32.0.1:443"]
        );
        let reachable = "192.0.0.9 192.0.0.10 192.0.3.0 192.31.196.1 2001:1::1 2001:1::3 2001:3::1 2001:4:112::1 \
                         2001:20::1 2001:3f::1 2001:200::1 3fff:1000::1 2002:cb00:7207:: 2600::5efe:172.32.0.1";
        reachable.split_whitespace().for_each(|ip| assert!(is_public(ip.parse().unwrap()), "{ip}"));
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
