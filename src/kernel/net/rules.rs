//! Which `--allow-net` rule a connection falls under. The front's relay checks it again, with the real addresses.

use crate::kernel::abi::Errno;
use crate::protocol::{Destination, DialFailure, Target};

/// What a refused connection fails with.
pub const REFUSED: Errno = Errno::ENETUNREACH;
pub const NO_RULE: &str = "no --allow-net rule";
pub const TOO_MANY: &str = "open connection limit";
pub const NOT_PUBLIC: &str = "the name leads to an address that is not public";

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

pub fn failure(errno: Errno) -> DialFailure {
    DialFailure { errno: errno as i32, rule: None, address: None }
}
