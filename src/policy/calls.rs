//! Reads and writes the rules that allow or deny syscalls: `NAME[,NAME...][=ERRNO][ if CONDITION[ and CONDITION...]]`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::{self, unknown};
use crate::kernel::abi::Errno;
use crate::kernel::table::{self, Row};
use crate::protocol::{CallRule, Condition, Fallback, Syscalls};
use crate::{Error, Result};

/// The form of [`Syscalls`] in a serialized policy, which has each rule as its text.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Syscalls")]
pub struct SyscallsAsText {
    #[serde(with = "text::one")]
    default: Fallback,
    #[serde(with = "text::each")]
    allow: Vec<CallRule>,
    #[serde(with = "text::each")]
    deny: Vec<CallRule>,
}

impl Syscalls {
    /// Whether these rules and the table could let the call through for some arguments.
    pub fn may_allow(&self, row: &Row) -> bool {
        let listed = || Self::is_implied(row) || self.allow.iter().any(|rule| rule.conditions(row).is_some());
        !row.always_denied()
            && !self.deny.iter().any(|rule| rule.covers(row))
            && (self.default == Fallback::Allow || listed())
    }
}

impl CallRule {
    /// A rule for one call.
    pub fn new(row: &Row, conditions: &[Condition], errno: Option<Errno>) -> Self {
        let mut text = errno.map_or(row.name.into(), |errno| format!("{}={errno:?}", row.name));
        for (index, condition) in conditions.iter().enumerate() {
            text += &format!(" {} {}", if index == 0 { "if" } else { "and" }, condition.to_text(row));
        }
        Self { text, calls: vec![(row.number, conditions.to_vec())], errno }
    }

    /// The same as rules of one call each.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        self.rows().map(|row| Self::new(row, self.conditions(row).unwrap_or_default(), self.errno))
    }

    /// Whether its text names a call that this processor lacks.
    pub fn names_foreign(&self, name: &str) -> bool {
        let names = self.text.split(" if ").next().unwrap_or_default();
        table::is_foreign_name(name)
            && names.split([',', '=']).any(|own| own.trim().eq_ignore_ascii_case(name))
    }

    pub fn rows(&self) -> impl Iterator<Item = &'static Row> {
        self.calls.iter().filter_map(|(number, _)| table::row(*number))
    }
}

impl FromStr for CallRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let (head, conditions) =
            text.split_once(" if ").map_or((&*text, None), |(head, rest)| (head, Some(rest)));
        let (names, errno) = head.split_once('=').map_or((head, None), |(names, errno)| (names, Some(errno)));
        let with_conditions = |row: &Row| {
            let texts = conditions.iter().flat_map(|all| all.split(" and "));
            Ok((row.number, texts.map(|text| Condition::parse(text, row)).collect::<Result<_>>()?))
        };
        let calls = select(names)?.into_iter().map(with_conditions).collect::<Result<_>>()?;
        Ok(Self { calls, errno: errno.map(text::errno).transpose()?, text })
    }
}

/// The rows that a list of names and `@groups` stands for, in the order of their numbers. Policies carry
/// over between processors, so the name of a call that only another has stands for none.
pub fn select(names: &str) -> Result<Vec<&'static Row>> {
    let mut rows = Vec::new();
    for name in names.split(',').map(|name| name.trim().to_ascii_lowercase()) {
        match name.strip_prefix('@') {
            Some(group) if table::GROUPS.contains(&group) => {
                rows.extend(table::ROWS.iter().filter(|row| row.group == group));
            }
            Some(_) => return Err(unknown("group", &name, groups())),
            None if name.is_empty() => return Err(Error::new("a syscall's name is missing")),
            None if table::is_foreign_name(&name) => {}
            None => rows.push(table::named(&name).ok_or_else(|| {
                let known =
                    table::ROWS.iter().map(|row| row.name).chain(table::FOREIGN_NAMES.iter().copied());
                unknown("syscall", &name, known.map(str::to_owned).chain(groups()))
            })?),
        }
    }
    rows.sort_by_key(|row| row.number);
    rows.dedup_by_key(|row| row.number);
    Ok(rows)
}

fn groups() -> impl Iterator<Item = String> {
    table::GROUPS.iter().map(|group| format!("@{group}"))
}

impl FromStr for Fallback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        match text.split_once('=') {
            None if text == "allow" => Ok(Self::Allow),
            None if text == "deny" => Ok(Self::Deny(Errno::EPERM)),
            Some((verdict, errno)) if verdict.trim() == "deny" => text::errno(errno).map(Self::Deny),
            _ => {
                Err(Error::new(format_args!("`{text}` is not a default"))
                    .mend("write allow, deny or deny=ERRNO"))
            }
        }
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Allow => f.write_str("allow"),
            Self::Deny(Errno::EPERM) => f.write_str("deny"),
            Self::Deny(errno) => write!(f, "deny={errno:?}"),
        }
    }
}
