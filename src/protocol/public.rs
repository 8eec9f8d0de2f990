//! Which addresses are those of the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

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

/// The IPv4 address to which traffic for an IPv6 one is translated or tunnelled.
pub fn embedded_v4(v6: Ipv6Addr) -> Option<Ipv4Addr> {
    // An ISATAP interface identifier can come under any prefix.
    let is_isatap = matches!(v6.segments(), [.., 0 | 0x200, 0x5efe, _, _]);
    let last = (NAT64.contains(&v6) || is_isatap).then_some(v6.to_bits());
    last.or(SIX_TO_FOUR.contains(&v6).then_some(v6.to_bits() >> 80))
        .map(|bits| Ipv4Addr::from_bits(bits as u32))
}

/// An IPv6 address that stands for an IPv4 one is judged as that.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let among = |blocks: &[Ipv4Net]| blocks.iter().any(|block| block.contains(&v4));
            among(PUBLIC_V4) || !among(NOT_PUBLIC_V4)
        }
        IpAddr::V6(v6) if embedded_v4(v6).is_some_and(|v4| !is_public(v4.into())) => false,
        IpAddr::V6(v6) if NAT64.contains(&v6) => true,
        IpAddr::V6(v6) if SIX_TO_FOUR.contains(&v6) => {
            is_public(Ipv4Addr::from_bits((v6.to_bits() >> 80) as u32).into())
        }
        IpAddr::V6(v6) => {
            let among = |blocks: &[Ipv6Net]| blocks.iter().any(|block| block.contains(&v6));
            among(PUBLIC_V6) || (GLOBAL_UNICAST.contains(&v6) && !among(NOT_PUBLIC_V6))
        }
    }
}
