//! Conditions on a call's registers: `ARG [& MASK] OPERATOR VALUE`.

use super::text::unknown;
use crate::kernel::table::{Arg, Kind, Row};
use crate::protocol::{Condition, Operator};
use crate::{Error, Result};

impl Operator {
    /// In the order in which to try their symbols: `<=` before `<`.
    pub const ALL: [Self; 6] =
        [Self::Equal, Self::NotEqual, Self::LessOrEqual, Self::GreaterOrEqual, Self::Less, Self::Greater];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::LessOrEqual => "<=",
            Self::GreaterOrEqual => ">=",
            Self::Less => "<",
            Self::Greater => ">",
        }
    }
}

impl Condition {
    /// Reads a condition on a call of `row`, which gives the names their meaning.
    pub fn parse(text: &str, row: &Row) -> Result<Self> {
        let split = |operator: Operator| text.split_once(operator.symbol()).map(|sides| (operator, sides));
        let (operator, (left, right)) = Operator::ALL.into_iter().find_map(split).ok_or_else(|| {
            Error::new(format_args!("`{}` is not a condition", text.trim()))
                .mend("write it like `fd > 2` or `flags & O_CREAT != 0`")
        })?;
        let (name, mask) = left.split_once('&').map_or((left, None), |(name, mask)| (name, Some(mask)));
        let arg = argument(name.trim(), row)?;
        let kind = row.args[arg].kind;
        let mask = mask.map_or(Ok(kind.significant_bits()), |mask| parse_value(mask, kind))?;
        Ok(Self { arg, mask, operator, value: parse_value(right, kind)? })
    }

    /// The text that `parse` reads back, with the argument's and the values' names.
    pub fn to_text(self, row: &Row) -> String {
        let Arg { name, kind } = row.args[self.arg];
        let (operator, value) = (self.operator.symbol(), kind.describe(self.value));
        if self.mask == kind.significant_bits() {
            format!("{name} {operator} {value}")
        } else {
            format!("{name} & {} {operator} {value}", kind.describe(self.mask))
        }
    }
}

/// Finds an argument by its name, or as `arg0` to `arg5`.
fn argument(name: &str, row: &Row) -> Result<usize> {
    let by_position = name.strip_prefix("arg").and_then(|digit| digit.parse().ok());
    let index = row.args.iter().position(|arg| arg.name == name).or(by_position);
    index.filter(|index| *index < row.args.len()).ok_or_else(|| {
        let names: Vec<_> = row.args.iter().map(|arg| arg.name).collect();
        Error::new(format_args!("`{}({})` has no argument `{name}`", row.name, names.join(", ")))
    })
}

/// Reads numbers and names, joined by `|`.
pub fn parse_value(text: &str, kind: Kind) -> Result<u64> {
    let text = text.trim().trim_start_matches('(').trim_end_matches(')');
    text.split('|').try_fold(0, |bits, word| Ok(bits | term(word.trim(), kind)?))
}

fn term(word: &str, kind: Kind) -> Result<u64> {
    let bits = kind.significant_bits();
    if let Some(magnitude) = word.strip_prefix('-').and_then(number).filter(|n| *n <= bits / 2 + 1) {
        return Ok(magnitude.wrapping_neg() & bits);
    }
    match (number(word), kind) {
        (Some(number), _) if number <= bits => Ok(number),
        (Some(_), _) => {
            Err(Error::new(format_args!("{word} does not fit a {}-bit argument", bits.count_ones())))
        }
        (None, Kind::Enum(names) | Kind::Flags(names)) => {
            let known = names.values.iter().map(|(name, _)| name);
            names.value(word).map(u64::from).ok_or_else(|| unknown("value", word, known))
        }
        (None, _) => Err(Error::new(format_args!("`{word}` is not a number"))
            .mend("a condition sees the register, never what it points to")),
    }
}

/// Decimal, `0x` hexadecimal, or octal with a leading `0` or `0o`, as modes are written.
fn number(word: &str) -> Option<u64> {
    let word = word.to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, radix) = prefixes.into_iter().find_map(|(prefix, radix)| {
        word.strip_prefix(prefix).filter(|digits| !digits.is_empty()).map(|digits| (digits, radix))
    })?;
    u64::from_str_radix(digits, radix).ok()
}
