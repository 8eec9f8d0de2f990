//! Injected failures: `SYSCALL[,...]=ERRNO[,nth=N][,rate=P][,path=GLOB]`.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use super::text::{self, serde_as_text, unknown};
use super::{calls, globs};
use crate::kernel::abi::Errno;
use crate::kernel::table::Row;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    text: String,
    numbers: Vec<u64>,
    pub errno: Errno,
    /// Only the matching call with this ordinal fails.
    pub nth: Option<NonZeroU64>,
    /// The chance that a matching call fails.
    pub rate: f64,
    pub path: Option<String>,
}

serde_as_text!(Fault);

impl Fault {
    pub fn names(&self, row: &Row) -> bool {
        self.numbers.contains(&row.number)
    }

    /// Whether the matching call with this ordinal fails. Nothing but `seed` and `ordinal` decides.
    pub fn strikes(&self, ordinal: u64, seed: u64) -> bool {
        let draw = (mix(mix(seed) ^ ordinal) >> 11) as f64 / (1u64 << 53) as f64;
        self.nth.is_none_or(|nth| nth.get() == ordinal) && draw < self.rate
    }

    fn set(&mut self, option: &str) -> Result<()> {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        let bad = |mend| Error::new(format_args!("`{option}` is not valid")).mend(mend);
        match key.trim() {
            "nth" => self.nth = Some(value.trim().parse().map_err(|_| bad("calls are counted from 1"))?),
            "rate" => {
                let rate = value.trim().parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
                self.rate = rate.ok_or_else(|| bad("a rate is from 0 to 1"))?;
            }
            "path" => self.path = Some(globs::hidden(value).map(|_| value.to_owned())?),
            key => return Err(unknown("option of a fault", key, ["nth", "rate", "path"])),
        }
        Ok(())
    }
}

/// SplitMix64's finalizer, written out so that a seed means the same in every release.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (names, rest) = text.split_once('=').ok_or_else(|| {
            Error::new(format_args!("`{text}` names no errno")).mend("write it like write=ENOSPC,nth=3")
        })?;
        // A comma between a glob's braces separates nothing.
        let mut depth = 0i32;
        let mut parts = rest.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth <= 0
        });
        let mut fault = Self {
            text: text.trim().to_owned(),
            numbers: calls::select(names)?.iter().map(|row| row.number).collect(),
            errno: text::errno(parts.next().unwrap_or_default())?,
            nth: None,
            rate: 1.0,
            path: None,
        };
        parts.try_for_each(|option| fault.set(option.trim()))?;
        Ok(fault)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
