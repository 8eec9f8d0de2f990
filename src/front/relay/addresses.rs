//! Decides which addresses a connection may go to. Pure: names are resolved by a function that is passed in.

use std::net::{IpAddr, SocketAddr};

use nix::errno::Errno;

use crate::kernel::net::rules::{NOT_PUBLIC, REFUSED, denial_of, failure, judge};
use crate::policy::Proxy;
use crate::protocol::{DialFailure, HostPattern, NetRules, Target, is_public};

#[derive(Debug, PartialEq, Eq)]
pub enum Way<'a> {
    /// At least one address, to be tried in turn.
    Direct(Vec<SocketAddr>),
    /// With no address, the proxy is given the name.
    Proxy(&'a Proxy, Option<SocketAddr>),
}

pub fn refusal(rule: &str) -> DialFailure {
    DialFailure { errno: REFUSED as i32, rule: Some(rule.to_owned()), address: None }
}

/// Only a name that a rule allows is resolved.
pub fn way_to<'a>(
    rules: &NetRules,
    proxy: Option<&'a Proxy>,
    target: &Target,
    resolve: impl FnOnce(&str) -> Vec<IpAddr>,
) -> Result<Way<'a>, DialFailure> {
    let mut count = 0;
    let found =
        addresses_for(rules, target, |name| resolve(name).into_iter().inspect(|_| count += 1).collect());
    let Some(proxy) = proxy else { return found.map(Way::Direct) };
    match found {
        // To a proxy on another machine, loopback means that machine.
        Ok(addresses) if addresses[0].ip().is_loopback() && !proxy.at.is_loopback() => {
            Ok(Way::Direct(addresses))
        }
        // The proxy might pick any of them.
        Ok(addresses) if addresses.len() == count && proxy_may_resolve(rules, target) => {
            Ok(Way::Proxy(proxy, None))
        }
        Ok(addresses) => Ok(Way::Proxy(proxy, Some(addresses[0]))),
        // Behind a proxy, many hosts cannot resolve the names outside.
        Err(DialFailure { rule: None, .. }) if proxy_may_resolve(rules, target) => {
            Ok(Way::Proxy(proxy, None))
        }
        Err(failure) => Err(failure),
    }
}

/// What a proxy finds cannot be checked. So it is given a name only from a domain that a rule names, or if a
/// rule allows every address. Under `*` alone the guest could pick a name that leads inward.
fn proxy_may_resolve(rules: &NetRules, target: &Target) -> bool {
    let Target::Name(_, port) = target else { return false };
    let is_everything =
        |host: &HostPattern| matches!(host, HostPattern::Block(block) if block.prefix_len() == 0);
    rules.allowed().any(|rule| rule.host != HostPattern::Any && rule.matches(target))
        || rules.allow.iter().any(|rule| is_everything(&rule.host) && rule.matches_port(*port))
}

/// The addresses that may be tried for `target`, at least one.
fn addresses_for(
    rules: &NetRules,
    target: &Target,
    resolve: impl FnOnce(&str) -> Vec<IpAddr>,
) -> Result<Vec<SocketAddr>, DialFailure> {
    judge(rules, target).map_err(|rule| refusal(&rule))?;
    let found: Vec<_> = match target {
        Target::Address(address) => vec![(address.ip(), address.port())],
        Target::Name(name, port) => resolve(name).into_iter().map(|ip| (ip, *port)).collect(),
    };
    let judged =
        found.into_iter().map(|(ip, port)| check(rules, target, SocketAddr::new(ip.to_canonical(), port)));
    let (allowed, refused): (Vec<_>, Vec<_>) = judged.partition(Result::is_ok);
    match refused.into_iter().find_map(Result::err) {
        _ if !allowed.is_empty() => Ok(allowed.into_iter().flatten().collect()),
        first => Err(first.unwrap_or(failure(Errno::EHOSTUNREACH))),
    }
}

/// Fails unless the rules allow `target` where it has been found to be, or wherever a proxy has found it.
pub fn confirm(rules: &NetRules, target: &Target, address: Option<SocketAddr>) -> Result<(), DialFailure> {
    match addresses_for(rules, target, |_| address.iter().map(SocketAddr::ip).collect()) {
        Err(DialFailure { rule: None, .. }) if proxy_may_resolve(rules, target) => Ok(()),
        found => found.map(drop),
    }
}

fn check(rules: &NetRules, asked: &Target, address: SocketAddr) -> Result<SocketAddr, DialFailure> {
    let target = Target::Address(address);
    // An address that only the gateway's options allow has rules for its requests, which a name would get around.
    let is_reachable = matches!(asked, Target::Address(_))
        || is_public(address.ip())
        || rules.allow.iter().any(|rule| rule.matches(&target));
    let rule = denial_of(rules, &target).or((!is_reachable).then(|| NOT_PUBLIC.into()));
    rule.map_or(Ok(address), |rule| Err(DialFailure { address: Some(address), ..refusal(&rule) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::net::rules::NO_RULE;

    /// A rule that starts with `!` denies.
    fn parse(rules: &[&str]) -> NetRules {
        let allow =
            rules.iter().filter(|rule| !rule.starts_with('!')).map(|rule| rule.parse().unwrap()).collect();
        NetRules {
            allow,
            sites: Vec::new(),
            has_decoy: false,
            deny: rules.iter().filter_map(|rule| Some(rule.strip_prefix('!')?.parse().unwrap())).collect(),
        }
    }

    fn decide(rules: &[&str], target: Target, found: &[&str]) -> Result<Vec<String>, Option<String>> {
        let rules = parse(rules);
        let resolve = |_: &str| found.iter().map(|ip| ip.parse().unwrap()).collect();
        let addresses = addresses_for(&rules, &target, resolve).map_err(|failure| failure.rule)?;
        Ok(addresses.iter().map(SocketAddr::to_string).collect())
    }

    fn address(ip: &str) -> Target {
        Target::Address((ip.parse::<IpAddr>().unwrap(), 443).into())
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
            assert_eq!(decide(&["*:*"], name("a.test"), &[ip]), refused, "{ip}");
            assert_eq!(decide(&["*:*"], address(ip), &[]), Err(Some(NO_RULE.to_owned())), "{ip}");
        }
    }

    #[test]
    fn any_host_is_any_public_one_on_that_port() {
        for target in [name("a.test"), address("203.0.114.7")] {
            assert_eq!(decide(&["*:443"], target.clone(), &["203.0.114.7"]).unwrap(), ["203.0.114.7:443"]);
            assert_eq!(decide(&["*:80"], target, &["203.0.114.7"]), Err(Some(NO_RULE.to_owned())));
        }
        assert_eq!(decide(&["*:443"], name("a.localhost"), &[]), Err(Some(NO_RULE.to_owned())));
    }

    #[test]
    fn a_denial_wins_by_name_and_by_every_form_of_an_address() {
        let denied = |rule: &str| Err(Some(format!("--deny-net {rule}")));
        let rules = parse(&["b.a.test:*", "!*.a.test:443"]);
        assert!(addresses_for(&rules, &name("B.a.test."), |_| panic!("it was resolved")).is_err());
        assert!(confirm(&rules, &Target::Name("b.a.test".into(), 80), "203.0.114.7:80".parse().ok()).is_ok());
        for ip in ["203.0.114.7", "::ffff:203.0.114.7", "64:ff9b::203.0.114.7", "2002:cb00:7207::"] {
            for target in [name("a.test"), address(ip)] {
                assert_eq!(
                    decide(&["*:443", "!203.0.114.0/24:*"], target, &[ip]),
                    denied("203.0.114.0/24:*")
                );
            }
        }
        let both = ["203.0.114.7", "203.0.115.7"];
        assert_eq!(decide(&["*:*", "!203.0.114.7:443"], name("a.test"), &both).unwrap(), ["203.0.115.7:443"]);
        assert_eq!(decide(&["10.0.0.1:443", "!*:443"], address("10.0.0.1"), &[]), denied("*:443"));
        let rules = ["a.test:443", "0.0.0.0/0:*", "!127.0.0.1:443"];
        assert_eq!(decide(&rules, name("a.test"), &["0.0.0.0"]), denied("127.0.0.1:443"));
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
        let rules = parse(&["a.test:80", "*.b.test:443", "0.0.0.0/0:443"]);
        for asked in ["a.test", "b.test", "xb.test", "a.b.test.evil.test", "203.0.113.7", "a\0.b.test"] {
            let decided = addresses_for(&rules, &name(asked), |_| panic!("{asked} was resolved"));
            assert_eq!(decided, Err(refusal(NO_RULE)));
        }
    }

    #[test]
    fn the_gateways_rules_let_no_name_lead_inward() {
        let policy =
            crate::Policy::new().allow_net("*:443").unwrap().allow_http("https://10.0.0.1/a").unwrap();
        let rules =
            policy.allow_http("https://a.test/").unwrap().credential("A=b.test").unwrap().network.rules();
        assert!(confirm(&rules, &address("10.0.0.1"), "10.0.0.1:443".parse().ok()).is_ok());
        for asked in ["a.test", "b.test", "c.test"] {
            let refused = confirm(&rules, &name(asked), "10.0.0.1:443".parse().ok()).unwrap_err();
            assert_eq!(refused.rule.unwrap(), NOT_PUBLIC);
        }
    }

    #[test]
    fn a_proxy_resolves_only_names_that_the_guest_cannot_choose_freely() {
        let (remote, local) = ("proxy.test:3128".parse().unwrap(), "127.0.0.1:3128".parse().unwrap());
        let (public, both) = (&["203.0.114.7"][..], &["10.0.0.1", "203.0.114.7"][..]);
        for (rules, proxy, found, expected) in [
            (&["a.test:443"][..], &remote, public, "by name"),
            (&["*.test:443"], &remote, &[], "by name"),
            (&["a.test:443"], &remote, both, "203.0.114.7:443"),
            (&["a.test:443"], &remote, &["10.0.0.1"], NOT_PUBLIC),
            (&["a.test:443", "!a.test:*"], &remote, &[], "--deny-net a.test:*"),
            (&["*:443"], &remote, public, "203.0.114.7:443"),
            (&["*:443"], &remote, &[], "unknown"),
            (&["*:443", "0.0.0.0/0:443"], &remote, &[], "by name"),
            (&["0.0.0.0/0:443"], &remote, &[], NO_RULE),
            (&["a.test:443", "127.0.0.1:443"], &remote, &["127.0.0.1"], "direct"),
            (&["a.test:443", "127.0.0.1:443"], &local, &["127.0.0.1"], "by name"),
        ] {
            let resolve = |_: &str| found.iter().map(|ip| ip.parse().unwrap()).collect();
            let way = match way_to(&parse(rules), Some(proxy), &name("a.test"), resolve) {
                Ok(Way::Direct(_)) => "direct".into(),
                Ok(Way::Proxy(_, address)) => address.map_or("by name".into(), |address| address.to_string()),
                Err(failure) => failure.rule.unwrap_or("unknown".into()),
            };
            assert_eq!(way, expected, "{rules:?} {found:?}");
        }
        assert!(confirm(&parse(&["a.test:443"]), &name("a.test"), None).is_ok());
        assert!(confirm(&parse(&["*:443"]), &name("a.test"), None).is_err());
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
