//! Sizes and times as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::text::serde_as_text;
use crate::{Error, Result};

/// A number of bytes: `512k`, `256M`, `1.5GiB`, `2 gb`. Every unit is binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

/// A span of time: `500ms`, `30s`, `2m`, `1h`, or a bare number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(pub Duration);

serde_as_text!(Size);
serde_as_text!(Time);

const SECOND: u64 = 1_000_000_000;

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unit = |unit: &str| match unit {
            "" | "b" => Some(1),
            "k" | "kb" | "ki" | "kib" => Some(1 << 10),
            "m" | "mb" | "mi" | "mib" => Some(1 << 20),
            "g" | "gb" | "gi" | "gib" => Some(1 << 30),
            "t" | "tb" | "ti" | "tib" => Some(1 << 40),
            _ => None,
        };
        quantity(text, "size", "512k, 256M or 1.5G", unit).map(Self)
    }
}

impl Time {
    pub fn parse_allowing_zero(text: &str) -> Result<Self> {
        let unit = |unit: &str| match unit {
            "ns" => Some(1),
            "us" => Some(1_000),
            "ms" => Some(1_000_000),
            "" | "s" | "sec" => Some(SECOND),
            "m" | "min" => Some(60 * SECOND),
            "h" => Some(3600 * SECOND),
            "d" => Some(86_400 * SECOND),
            _ => None,
        };
        quantity(text, "time", "500ms, 30s or 2m", unit).map(Duration::from_nanos).map(Self)
    }
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Self::parse_allowing_zero(text)? {
            Self(Duration::ZERO) => {
                Err(Error::new("a time must be more than 0").mend("leave it out for no limit"))
            }
            time => Ok(time),
        }
    }
}

/// Multiplies a decimal number by the unit that follows it, exactly.
fn quantity(text: &str, what: &str, examples: &str, unit: impl Fn(&str) -> Option<u64>) -> Result<u64> {
    let text = text.trim();
    let malformed = || {
        Error::new(format_args!("`{text}` is not a {what}")).mend(format_args!("write it like {examples}"))
    };
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit(&suffix.trim_start().to_ascii_lowercase()).ok_or_else(malformed)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    let scale = 10u128.checked_pow(fraction.len() as u32).ok_or_else(malformed)?;
    let product = digits.checked_mul(unit.into()).and_then(|product| i64::try_from(product / scale).ok());
    product.map(i64::unsigned_abs).ok_or_else(|| Error::new(format_args!("`{text}` is too large a {what}")))
}

/// Writes `value` in the first of `units` that divides it.
fn write_exactly(f: &mut fmt::Formatter, value: u128, units: &[(u64, &str)]) -> fmt::Result {
    match units.iter().find(|(size, _)| value > 0 && value.is_multiple_of(u128::from(*size))) {
        Some((size, name)) => write!(f, "{}{name}", value / u128::from(*size)),
        None => write!(f, "{value}"),
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_exactly(f, self.0.into(), &[(1 << 40, "T"), (1 << 30, "G"), (1 << 20, "M"), (1 << 10, "k")])
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [(3600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s"), (1_000_000, "ms"), (1, "ns")];
        write_exactly(f, self.0.as_nanos(), &units)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_any_spelling() {
        for (text, bytes) in
            [("512k", 512 << 10), ("1.5GiB", 3 << 29), ("2 gb", 2 << 30), (" 7 ", 7), ("0", 0)]
        {
            assert_eq!(text.parse::<Size>().unwrap(), Size(bytes));
            assert_eq!(Size(bytes).to_string().parse::<Size>().unwrap(), Size(bytes));
        }
        for text in ["", "M", "-1", "1.2.3", "1,5G", "1e3", "12 parsecs", "99999999999T", "."] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_default_to_seconds() {
        for (text, ms) in [("500ms", 500), ("30S", 30_000), ("2m", 120_000), ("30", 30_000), ("0.1", 100)] {
            let time = Time(Duration::from_millis(ms));
            assert_eq!(text.parse::<Time>().unwrap(), time);
            assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
        }
        for text in ["0", "soon", "-1s", "inf", "9999999999999h"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }
}
