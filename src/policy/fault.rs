//! Reads injected failures: `SYSCALL[,...]=ERRNO[,nth=N][,rate=P][,path=GLOB]`.

use std::str::FromStr;

use super::text::{self, unknown};
use super::{calls, globs};
use crate::protocol::Fault;
use crate::{Error, Result};

impl Fault {
    fn set(&mut self, option: &str) -> Result<()> {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        let bad = |mend| Error::new(format_args!("`{option}` is not valid")).mend(mend);
        match key.trim() {
            "nth" => self.nth = Some(value.trim().parse().map_err(|_| bad("calls are counted from 1"))?),
            "rate" => {
                let rate: Option<f64> = value.trim().parse().ok().filter(|rate| (0.0..=1.0).contains(rate));
                let rate = rate.ok_or_else(|| bad("a rate is from 0 to 1"))?;
                self.chance = (rate * Self::CERTAIN as f64).ceil() as u64;
            }
            "path" => self.path = Some(globs::hidden(value)?),
            key => return Err(unknown("option of a fault", key, ["nth", "rate", "path"])),
        }
        Ok(())
    }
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
            chance: Self::CERTAIN,
            path: None,
        };
        parts.try_for_each(|option| fault.set(option.trim()))?;
        Ok(fault)
    }
}
