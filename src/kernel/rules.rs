//! The configuration's rules, in the form that the supervisor consults at each call.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::kernel::abi::{Cause, Fail};
use crate::kernel::table::{self, Row};
use crate::protocol::{Config, Fault, Globs, Syscalls};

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

impl Rules {
    /// An error is a line for the user.
    pub fn new(config: &Config) -> Result<Self, String> {
        let arm = |(index, fault): (u64, &Fault)| {
            Ok(ArmedFault {
                fault: fault.clone(),
                paths: Globs::new(fault.path.as_slice())?,
                seed: config.seed ^ index.reverse_bits(),
                seen: AtomicU64::new(0),
            })
        };
        Ok(Self {
            syscalls: config.syscalls.clone(),
            faults: (0..).zip(&config.faults).map(arm).collect::<Result<_, String>>()?,
            programs: Globs::new(&config.allow_exec)?,
            program_stems: config.allow_exec.iter().filter_map(|pattern| stem(pattern)).collect(),
            watches_direct_calls: table::ROWS.iter().any(|row| row.may_be_direct() && config.watches(row)),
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

/// The leading names of a pattern that have no wildcard, if there are any.
fn stem(pattern: &str) -> Option<String> {
    let names = pattern.split('/').take_while(|name| !name.contains(['*', '?', '[', '{', '\\']));
    Some(names.collect::<Vec<_>>().join("/")).filter(|stem| !stem.is_empty())
}
