//! An injected failure, as the front has parsed it.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::kernel::abi::Errno;
use crate::kernel::table::Row;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// As the user wrote it, for the audit log.
    pub text: String,
    pub numbers: Vec<u64>,
    #[serde(with = "super::errno")]
    pub errno: Errno,
    /// Only the matching call with this ordinal fails.
    pub nth: Option<NonZeroU64>,
    /// The chance that a matching call fails, out of [`Self::CERTAIN`].
    pub chance: u64,
    /// A pattern for [`Globs`](super::Globs).
    pub path: Option<String>,
}

impl Fault {
    pub const CERTAIN: u64 = 1 << 53;

    pub fn names(&self, row: &Row) -> bool {
        self.numbers.contains(&row.number)
    }

    /// Whether the matching call with this ordinal fails. Nothing but `seed` and `ordinal` decides.
    pub fn strikes(&self, ordinal: u64, seed: u64) -> bool {
        let draw = mix(mix(seed) ^ ordinal) >> (u64::BITS - Self::CERTAIN.ilog2());
        self.nth.is_none_or(|nth| nth.get() == ordinal) && draw < self.chance
    }
}

/// SplitMix64's finalizer, written out so that a seed means the same in every release.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
