//! Typed rows of `syscall-tables/`.

mod args;
#[cfg(test)]
mod tests;

pub use args::{Arg, Flow, Kind, Names, Returns, Shape};

use crate::kernel::abi::Errno;

// `ROWS`, in the order of their numbers, `GROUPS`, `FOREIGN_NAMES`, and the `Names` of each set of constants.
include!(concat!(env!("OUT_DIR"), "/rows.rs"));

/// One syscall.
#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    pub number: u64,
    pub group: &'static str,
    pub args: &'static [Arg],
    pub returns: Returns,
    /// The route of the calls that `direct_if` does not make direct.
    pub route: Route,
    /// If there are any and all hold, the call is direct.
    pub direct_if: &'static [Test],
    /// If there are any and all hold, it is not direct after all.
    pub except_if: &'static [Test],
    errno: Errno,
    /// Programs try the call in the ordinary way of things, so its refusal is not a denial.
    pub probe: bool,
    /// A probe that Linux would have served, so its refusal is worth recording.
    pub unimplemented: bool,
    /// The stub may make the call through shared memory.
    pub stub: bool,
    /// Why a direct call is safe, or the caveat of any other.
    pub why: &'static str,
}

/// Who runs a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The host kernel.
    Direct,
    /// The supervisor, through user-notify.
    Emulate,
    /// The supervisor, through ptrace.
    Trace,
    /// Nobody: the supervisor answers an errno.
    Deny,
}

/// Whether an argument's masked low half is among some values. A 64-bit argument's high half must be zero,
/// unless the test `holds_if_wide`.
#[derive(Debug)]
pub struct Test {
    pub arg: usize,
    pub mask: u32,
    pub negated: bool,
    pub holds_if_wide: bool,
    /// In ascending order.
    pub values: &'static [u32],
}

pub fn row(number: u64) -> Option<&'static Row> {
    // The numbers have no gap at first, so most rows are at their own index.
    let at_index = ROWS.get(number as usize).filter(|row| row.number == number);
    at_index.or_else(|| ROWS.binary_search_by_key(&number, |row| row.number).ok().map(|index| &ROWS[index]))
}

pub fn named(name: &str) -> Option<&'static Row> {
    ROWS.iter().find(|row| row.name == name)
}

/// Whether only another processor has a call of this name.
pub fn is_foreign_name(name: &str) -> bool {
    FOREIGN_NAMES.contains(&name)
}

impl Row {
    pub fn route_for(&self, args: &[u64; 6]) -> Route {
        let holds = |test: &Test| {
            let value = args[test.arg] & self.args[test.arg].kind.significant_bits();
            let holds_for = |low: u32| test.values.contains(&(low & test.mask)) != test.negated;
            u32::try_from(value).map_or(test.holds_if_wide, holds_for)
        };
        let all_hold = |tests: &[Test]| !tests.is_empty() && tests.iter().all(holds);
        if all_hold(self.direct_if) && !all_hold(self.except_if) { Route::Direct } else { self.route }
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.number as i64, libc::SYS_execve | libc::SYS_execveat)
    }

    /// Whether some arguments make the call direct.
    pub fn may_be_direct(&self) -> bool {
        self.route == Route::Direct || !self.direct_if.is_empty()
    }

    /// Whether the call is refused whatever its arguments.
    pub fn always_denied(&self) -> bool {
        self.route == Route::Deny && self.direct_if.is_empty()
    }

    /// What the call gives when its route is `Deny`.
    pub fn errno(&self) -> Errno {
        self.errno
    }
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Emulate => "emulate",
            Self::Trace => "trace",
            Self::Deny => "deny",
        }
    }
}
