//! Rules that allow or deny syscalls: `NAME[,NAME...][=ERRNO][ if CONDITION[ and CONDITION...]]`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::text::{self, serde_as_text, unknown};
use crate::kernel::abi::{Errno, Fail};
use crate::kernel::table::{self, Route, Row};
use crate::{Error, Result};

/// A policy's syscall rules. They only ever narrow the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Syscalls {
    pub default: Fallback,
    pub allow: Vec<CallRule>,
    /// These outrank `allow`, and the first that matches decides.
    pub deny: Vec<CallRule>,
}

/// What becomes of a call that no rule matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fallback {
    #[default]
    Allow,
    Deny(Errno),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallRule {
    text: String,
    /// By number, each with its conditions, since one name may be a different argument in each call.
    calls: Vec<(u64, Vec<Condition>)>,
    pub errno: Option<Errno>,
}

serde_as_text!(Fallback);
serde_as_text!(CallRule);

impl Syscalls {
    /// How the cause of a refusal starts when a `deny` rule gave it, and what it is when the default did.
    pub const BY_RULE: &str = "deny ";
    pub const BY_DEFAULT: &str = "denied by default";

    /// The refusal that these rules give a call, if any.
    pub fn decide(&self, row: &Row, args: &[u64; 6]) -> Option<Fail> {
        if let Some(rule) = self.deny.iter().find(|rule| rule.matches(row, args)) {
            return Some(Fail::denied(
                rule.errno.unwrap_or(Errno::EPERM),
                format!("{}{rule}", Self::BY_RULE),
            ));
        }
        let Fallback::Deny(errno) = self.default else { return None };
        // What the table refuses keeps the table's errno, on which callers' fallbacks depend.
        let passes = Self::is_implied(row)
            || row.route_for(args) == Route::Deny
            || self.allow.iter().any(|rule| rule.matches(row, args));
        (!passes).then(|| Fail::denied(errno, Self::BY_DEFAULT))
    }

    /// Whether `decide` could refuse the call for some arguments.
    pub fn may_deny(&self, row: &Row) -> bool {
        let allowed = || Self::is_implied(row) || self.allow.iter().any(|rule| rule.covers(row));
        self.names_in_denial(row) || (self.default != Fallback::Allow && !allowed())
    }

    /// Whether these rules and the table could let the call through for some arguments.
    pub fn may_allow(&self, row: &Row) -> bool {
        let listed = || Self::is_implied(row) || self.allow.iter().any(|rule| rule.conditions(row).is_some());
        !row.always_denied()
            && !self.deny.iter().any(|rule| rule.covers(row))
            && (self.default == Fallback::Allow || listed())
    }

    /// Whether a `deny` rule names the call, under any condition.
    pub fn names_in_denial(&self, row: &Row) -> bool {
        self.deny.iter().any(|rule| rule.conditions(row).is_some())
    }

    /// Calls that need no `allow`: a program cannot help making them, and they do nothing new.
    pub fn is_implied(row: &Row) -> bool {
        matches!(row.name, "exit" | "exit_group" | "rt_sigreturn" | "restart_syscall")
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

    pub fn rows(&self) -> impl Iterator<Item = &'static Row> {
        self.calls.iter().filter_map(|(number, _)| table::row(*number))
    }

    /// What must hold for the rule to match a call of `row`; `None` if it never does.
    pub fn conditions(&self, row: &Row) -> Option<&[Condition]> {
        let index = self.calls.binary_search_by_key(&row.number, |(number, _)| *number).ok()?;
        Some(&self.calls[index].1)
    }

    /// Whether the rule matches every call of `row`.
    pub fn covers(&self, row: &Row) -> bool {
        self.conditions(row).is_some_and(<[_]>::is_empty)
    }

    pub fn matches(&self, row: &Row, args: &[u64; 6]) -> bool {
        self.conditions(row).is_some_and(|all| all.iter().all(|condition| condition.holds(args)))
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

/// The rows that a list of names and `@groups` stands for, in the order of their numbers.
pub fn select(names: &str) -> Result<Vec<&'static Row>> {
    let mut rows = Vec::new();
    for name in names.split(',').map(|name| name.trim().to_ascii_lowercase()) {
        match name.strip_prefix('@') {
            Some(group) if table::GROUPS.contains(&group) => {
                rows.extend(table::ROWS.iter().filter(|row| row.group == group));
            }
            Some(_) => return Err(unknown("group", &name, groups())),
            None if name.is_empty() => return Err(Error::new("a syscall's name is missing")),
            None => rows.push(table::named(&name).ok_or_else(|| {
                unknown("syscall", &name, table::ROWS.iter().map(|row| row.name.to_owned()).chain(groups()))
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

impl fmt::Display for CallRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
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
