//! A policy in the form that the supervisor consults at each call.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering};

use super::globs::{self, Globs};
use super::{Fault, Policy, Syscalls, Trap};
use crate::Result;
use crate::kernel::abi::{Cause, Fail};
use crate::kernel::table::{self, Row};

#[derive(Debug)]
pub struct Rules {
    syscalls: Syscalls,
    faults: Vec<ArmedFault>,
    programs: Globs,
    /// The part of each `allow-exec` pattern that comes before any wildcard, in whole names.
    program_stems: Vec<String>,
    watches_direct_calls: bool,
}

#[derive(Debug)]
struct ArmedFault {
    fault: Fault,
    paths: Globs,
    seed: u64,
    /// The matching calls so far, in the whole sandbox.
    seen: AtomicU64,
}

impl Policy {
    /// Whether the supervisor must see the calls of `row` even where the table makes them direct.
    pub(crate) fn watches(&self, row: &Row) -> bool {
        self.trap == Trap::All
            || self.syscalls.may_deny(row)
            || self.faults.iter().any(|fault| fault.names(row))
    }
}

impl Rules {
    pub fn new(policy: &Policy) -> Result<Self> {
        let arm = |(index, fault): (u64, &Fault)| {
            Ok(ArmedFault {
                fault: fault.clone(),
                paths: Globs::new(fault.path.as_slice(), globs::hidden)?,
                seed: policy.seed ^ index.reverse_bits(),
                seen: AtomicU64::new(0),
            })
        };
        Ok(Self {
            syscalls: policy.syscalls.clone(),
            faults: (0..).zip(&policy.faults).map(arm).collect::<Result<_>>()?,
            programs: Globs::new(&policy.allow_exec, globs::program)?,
            program_stems: policy.allow_exec.iter().filter_map(|pattern| globs::stem(pattern)).collect(),
            watches_direct_calls: table::ROWS.iter().any(|row| row.may_be_direct() && policy.watches(row)),
        })
    }

    /// The policy's refusal of a call. What it lets pass is still subject to the table.
    pub fn decide(&self, row: &Row, args: &[u64; 6]) -> Option<Fail> {
        self.syscalls.decide(row, args)
    }

    /// The failure to inject into a call. This counts the call, so ask once for each.
    ///
    /// `files` gives the guest paths that the call is about, and is called only if a fault has a `path`.
    pub fn fault(&self, row: &Row, files: impl FnOnce() -> Vec<Vec<u8>>) -> Option<Fail> {
        let files = LazyCell::new(files);
        let mut struck = None;
        for armed in self.faults.iter().filter(|armed| armed.fault.names(row)) {
            if armed.paths.is_empty() || files.iter().any(|path| armed.paths.matches(path)) {
                let ordinal = armed.seen.fetch_add(1, Ordering::Relaxed) + 1;
                struck = struck.or(armed.fault.strikes(ordinal, armed.seed).then_some(&armed.fault));
            }
        }
        struck.map(|fault| Fail { errno: fault.errno, cause: Cause::Fault(format!("fault {fault}").into()) })
    }

    /// Whether the filter sends any direct call to the tracer.
    pub fn watches_direct_calls(&self) -> bool {
        self.watches_direct_calls
    }

    /// Whether a program other than the command itself may be executed.
    pub fn may_exec(&self, resolved_path: &[u8]) -> bool {
        self.programs.is_empty() || self.programs.matches(resolved_path)
    }

    /// The same, with the patterns' own symlinks resolved too: `/bin/sh` may well mean `/usr/bin/dash`.
    ///
    /// That grants nothing new. A guest that could plant such a symlink could put a copy in its place.
    pub fn may_exec_resolving(
        &self,
        resolved_path: &[u8],
        resolve: impl Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> bool {
        let through = |stem: &String| {
            let rest = resolved_path.strip_prefix(&*resolve(stem.as_bytes())?)?;
            matches!(rest, [] | [b'/', ..]).then(|| [stem.as_bytes(), rest].concat())
        };
        self.may_exec(resolved_path)
            || self.program_stems.iter().filter_map(through).any(|alias| self.may_exec(&alias))
    }
}
