//! Makes the tight policy under which a command runs again.

use std::sync::Arc;

use parking_lot::Mutex;

use super::requests;
use super::usage::{Usage, allows_program, includes, is_nested, is_saved, selector};
use crate::audit::Level;
use crate::kernel::abi::Errno;
use crate::kernel::table::{self, Row};
use crate::policy::{
    Access, CallRule, Condition, Fallback, Mount, Operator, Policy, Remarks, Syscalls, Trap, literal_pattern,
};
use crate::{Error, Result};

/// Whether a threaded program makes these calls depends on timing, so one run proves nothing about them.
const RACY: &[&str] = &["futex", "madvise", "mprotect", "munmap", "sched_yield"];

/// A policy with the comments for its file.
pub struct Learned {
    pub policy: Policy,
    pub remarks: Remarks,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// Watches runs under one policy, which bounds whatever is learned.
pub struct Learner {
    usage: Arc<Mutex<Usage>>,
    /// What earlier policies allow, as far as the bounding one does.
    merged_calls: Vec<CallRule>,
    merged_programs: Vec<String>,
}

impl Learner {
    pub fn new(bound: &Policy) -> Self {
        let usage = Arc::new(Mutex::new(Usage::of(bound)));
        Self { usage, merged_calls: Vec::new(), merged_programs: Vec::new() }
    }

    /// Makes `policy` report to this learner, for one run.
    pub fn watch(&self, policy: Policy) -> Policy {
        let usage = Arc::clone(&self.usage);
        usage.lock().next_run();
        policy.trap(Trap::All).on_event(Level::Calls, move |event| usage.lock().add(event))
    }

    /// Keeps what an earlier learned policy allows. Returns the rules that the bounding policy does not allow.
    pub fn merge(&mut self, earlier: &Policy) -> Result<Vec<String>> {
        let usage = &mut *self.usage.lock();
        let (bound, mut refused) = (usage.policy.clone(), Vec::new());
        if earlier.syscalls.default == Fallback::Allow {
            return Err(Error::new("it allows every syscall").mend("merge what `policy learn` printed"));
        }
        for rule in earlier.syscalls.allow.iter().flat_map(CallRule::split) {
            let covered = |row| bound.syscalls.allow.iter().any(|wider| wider.covers(row));
            let listed = usage.allowances.iter().any(|(same, _)| *same == rule) || rule.rows().all(covered);
            if listed || bound.syscalls.default == Fallback::Allow {
                self.merged_calls.push(rule);
            } else {
                refused.push(rule.to_string());
            }
        }
        // What was learned on the other processor is kept for it.
        for rule in earlier.syscalls.allow.iter().filter(|rule| rule.rows().next().is_none()) {
            if bound.syscalls.default == Fallback::Allow || bound.syscalls.allow.contains(rule) {
                self.merged_calls.push(rule.clone());
            } else {
                refused.push(rule.to_string());
            }
        }
        let rules = bound.to_rules()?;
        for pattern in &earlier.allow_exec {
            let allowed =
                *pattern == literal_pattern(pattern.as_bytes()) && allows_program(&rules, pattern.as_bytes());
            let kept = allowed || bound.allow_exec.is_empty() || bound.allow_exec.contains(pattern);
            if kept { &mut self.merged_programs } else { &mut refused }.push(pattern.clone());
        }
        for mount in &earlier.mounts {
            if bound.mounts.iter().any(|given| given.guest == mount.guest) {
                *usage.mounts.entry(mount.guest.clone()).or_default() |= mount.access != Access::ReadOnly;
            } else {
                refused.push(mount.to_string());
            }
        }
        for destination in &earlier.network.allow {
            if bound.network.allow.iter().any(|given| includes(given, destination)) {
                usage.add_destination(destination.clone());
            } else {
                refused.push(destination.to_string());
            }
        }
        for rule in &earlier.network.allow_http {
            if requests::is_within(rule, &bound.network) {
                usage.requests.keep(rule.clone());
            } else {
                refused.push(rule.to_string());
            }
        }
        Ok(refused)
    }

    pub fn saw_threads(&self) -> bool {
        self.usage.lock().threaded
    }

    /// The mounts through which the runs' work would outlast the sandbox.
    pub fn output_mounts(&self) -> Vec<Mount> {
        let usage = self.usage.lock();
        let takes_output = |mount: &&Mount| match mount.access {
            Access::ReadWrite => usage.incomplete || !usage.never_wrote(mount),
            _ => is_saved(mount, &usage.policy),
        };
        usage.policy.mounts.iter().filter(takes_output).cloned().collect()
    }

    pub fn finish(self) -> Result<Learned> {
        let usage = self.usage.lock();
        if usage.incomplete {
            return Err(
                Error::new("the run did more than could be recorded").mend("learn from a shorter one")
            );
        }
        let mut learned =
            Learned { policy: usage.policy.clone(), remarks: Remarks::new(), notes: Vec::new() };
        learned.narrow_mounts(&usage);
        learned.narrow_programs(&usage, self.merged_programs)?;
        learned.narrow_calls(&usage, self.merged_calls);
        learned.narrow_network(&usage);
        if usage.cut_off {
            let note =
                "a process was killed before it finished, and may get further next time; --runs N sees more";
            learned.notes.push(note.into());
        }
        learned.policy.account = Default::default();
        learned.policy.faults.clear();
        learned.policy.imported = false;
        learned.policy.trap = Trap::Named;
        Ok(learned)
    }
}

impl Learned {
    fn remark(&mut self, subject: &str, remark: &str) {
        self.remarks.insert(subject.into(), remark.into());
    }

    fn narrow_mounts(&mut self, usage: &Usage) {
        let given = &usage.policy;
        let narrow = |mount: &Mount| match mount.access {
            Access::CopyOnWrite if is_saved(mount, given) => Some(mount.clone()),
            _ if !usage.needs_mount(mount) && !is_nested(mount, &given.mounts) => None,
            _ if usage.never_wrote(mount) => Some(Mount { access: Access::ReadOnly, ..mount.clone() }),
            _ => Some(mount.clone()),
        };
        self.policy.mounts = given.mounts.iter().filter_map(narrow).collect();
        let is_kept = |mount: &&Mount| self.policy.mounts.iter().any(|kept| kept.guest == mount.guest);
        let left_out = given.mounts.iter().filter(|mount| !is_kept(mount));
        self.notes.extend(
            left_out.map(|mount| format!("left out {}, which was never touched", mount.guest.display())),
        );
        self.remark("ro", "What it read and never changed.");
        self.remark("cow", "What it changed, inside the sandbox.");
        self.remark("rw", "What it changed on the host.");
    }

    fn narrow_programs(&mut self, usage: &Usage, mut patterns: Vec<String>) -> Result<()> {
        let rules = usage.policy.to_rules()?;
        let allowed = usage
            .programs
            .iter()
            .filter(|(path, only_command)| !**only_command || allows_program(&rules, path));
        patterns.extend(allowed.map(|(path, _)| literal_pattern(path)));
        patterns.sort();
        patterns.dedup();
        // An empty list would allow every program.
        if !patterns.is_empty() {
            self.policy.allow_exec = patterns;
            self.remark("allow-exec", "The programs that it ran, with symlinks resolved.");
        }
        Ok(())
    }

    fn narrow_calls(&mut self, usage: &Usage, mut rules: Vec<CallRule>) {
        let given = &usage.policy.syscalls;
        for (row, values) in
            usage.calls.iter().filter_map(|(number, values)| Some((table::row(*number)?, values)))
        {
            let unbounded =
                given.default == Fallback::Allow || given.allow.iter().any(|rule| rule.covers(row));
            match selector(row) {
                _ if !unbounded => {
                    let used = usage
                        .allowances
                        .iter()
                        .filter(|(rule, used)| *used && rule.conditions(row).is_some());
                    rules.extend(used.map(|(rule, _)| rule.clone()));
                }
                Some(arg) if values.len() <= 32 => {
                    rules.extend(values.iter().map(|value| only(row, arg, *value)))
                }
                _ => rules.push(CallRule::new(row, &[], None)),
            }
        }
        for row in RACY.iter().filter_map(|name| table::named(name)) {
            if usage.threaded && !usage.calls.contains_key(&row.number) && !given.may_deny(row) {
                rules.push(CallRule::new(row, &[], None));
                self.remark(row.name, "not seen, but threads may need it");
            }
        }
        rules.retain(|rule| rule.rows().all(|row| given.may_allow(row) && !Syscalls::is_implied(row)));
        rules.sort_by_cached_key(CallRule::to_string);
        rules.dedup();
        self.policy.syscalls.allow = rules;
        if given.default == Fallback::Allow {
            self.policy.syscalls.default = Fallback::Deny(Errno::EPERM);
        }
        self.remark("default", "The syscalls that it made. Any other is refused.");
    }

    fn narrow_network(&mut self, usage: &Usage) {
        let network = &mut self.policy.network;
        network.allow = usage.destinations.clone();
        network.allow.sort_by_cached_key(ToString::to_string);
        network.allow_http = usage.requests.rules();
        requests::keep_closed(network, &usage.policy.network);
        self.remark("allow-net", "Where it connected.");
        self.remark("allow-http", "The requests that it made.");
    }
}

/// Whether a run that passes without this rule shows nothing about the next one.
pub fn is_racy(rule: &CallRule) -> bool {
    rule.rows().any(|row| RACY.contains(&row.name))
}

fn only(row: &Row, arg: usize, value: u64) -> CallRule {
    let mask = row.args[arg].kind.significant_bits();
    CallRule::new(row, &[Condition { arg, mask, operator: Operator::Equal, value }], None)
}
