//! Rules that allow or deny syscalls, as the front has parsed them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::errno;
use crate::kernel::abi::{Errno, Fail};
use crate::kernel::table::{Route, Row};

/// A policy's syscall rules. They only ever narrow the table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Syscalls {
    pub default: Fallback,
    pub allow: Vec<CallRule>,
    /// These outrank `allow`, and the first that matches decides.
    pub deny: Vec<CallRule>,
}

/// What becomes of a call that no rule matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fallback {
    #[default]
    Allow,
    Deny(#[serde(with = "errno")] Errno),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRule {
    /// As the user wrote it, for the audit log.
    pub text: String,
    /// By number, each with its conditions, since one name may be a different argument in each call.
    pub calls: Vec<(u64, Vec<Condition>)>,
    #[serde(with = "errno::optional")]
    pub errno: Option<Errno>,
}

/// An unsigned comparison of those bits of one argument that the kernel uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub arg: usize,
    pub mask: u64,
    pub operator: Operator,
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Equal,
    NotEqual,
    LessOrEqual,
    GreaterOrEqual,
    Less,
    Greater,
}

impl Syscalls {
    /// Starts the cause of a refusal by a `deny` rule.
    pub const BY_RULE: &str = "deny ";
    /// The cause of a refusal by the default.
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

impl fmt::Display for CallRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Condition {
    pub fn holds(&self, args: &[u64; 6]) -> bool {
        let actual = args[self.arg] & self.mask;
        match self.operator {
            Operator::Equal => actual == self.value,
            Operator::NotEqual => actual != self.value,
            Operator::LessOrEqual => actual <= self.value,
            Operator::GreaterOrEqual => actual >= self.value,
            Operator::Less => actual < self.value,
            Operator::Greater => actual > self.value,
        }
    }
}
