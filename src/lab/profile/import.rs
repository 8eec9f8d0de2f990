//! A profile becomes a policy for this processor and a guest with no capabilities.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    ALLOW, Circumstances, Comparison, Converted, ERRNO, MASKED_EQUAL, NATIVE_NAMES, Profile, Rule,
    operator_name,
};
use crate::error::Context;
use crate::kernel::abi::Errno;
use crate::kernel::arch;
use crate::kernel::table::{self, Row};
use crate::policy::{self, CallRule, Condition, Fallback, OnDeny, Operator, Policy};
use crate::{Error, Result};

/// The oldest kernel that fumehood runs on, with which `minKernel` is compared.
const KERNEL_FLOOR: [u32; 2] = [6, 1];
/// How many names a note about what changes nothing gives.
const NAMES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Allow,
    Fail(Errno),
    Kill,
}

#[derive(Default)]
struct Importer {
    policy: Policy,
    /// Where the policy differs from the profile.
    notes: Vec<String>,
    /// What is left out without changing anything, by the reason.
    moot: BTreeMap<String, BTreeSet<String>>,
    /// The part of the profile that new notes refer to.
    subject: String,
    killers: Vec<String>,
    fails: bool,
}

/// Reads a profile, or the `config.json` of a container that has one.
pub fn import(json: &str) -> Result<Converted<Policy>> {
    let document: Value = serde_json::from_str(json).context("not JSON")?;
    let profile: Profile = match document.pointer("/linux/seccomp") {
        Some(inner) => serde_json::from_value(inner.clone()),
        None => serde_json::from_str(json),
    }
    .context("not a seccomp profile")?;

    let mut importer = Importer { subject: "the default".into(), ..Importer::default() };
    let default =
        importer.action(&profile.default_action, profile.default_errno_ret, &profile.default_errno)?;
    importer.policy.syscalls.default = importer.refusal(default).map_or(Fallback::Allow, Fallback::Deny);
    for (number, rule) in (1..).zip(&profile.syscalls) {
        importer.subject = format!("rule {number}");
        importer.add(rule).context(format_args!("rule {number}"))?;
    }
    for flag in &profile.flags {
        importer.notes.push(format!("dropped the flag {flag}"));
    }
    Ok(importer.finish())
}

impl Importer {
    fn note(&mut self, note: impl std::fmt::Display) {
        self.notes.push(format!("{}: {note}", self.subject));
    }

    fn dropped(&mut self, names: &[&str], why: &str) {
        if !names.is_empty() {
            self.note(format_args!("dropped {} ({why})", names.join(", ")));
        }
    }

    fn pass_over(&mut self, names: &[&str], why: &str) {
        if !names.is_empty() {
            self.moot.entry(why.into()).or_default().extend(names.iter().map(|name| name.to_string()));
        }
    }

    fn action(&mut self, action: &str, number: Option<u32>, name: &Option<String>) -> Result<Action> {
        let (converted, approximation) = match action {
            ALLOW => return Ok(Action::Allow),
            ERRNO => {
                let errno =
                    name.clone().filter(|name| !name.is_empty()).unwrap_or(number.unwrap_or(1).to_string());
                match policy::errno(&errno) {
                    Ok(errno) => return Ok(Action::Fail(errno)),
                    Err(_) => (Action::Fail(Errno::EPERM), format!("errno {errno} as EPERM")),
                }
            }
            "SCMP_ACT_KILL_PROCESS" => return Ok(Action::Kill),
            "SCMP_ACT_KILL" | "SCMP_ACT_KILL_THREAD" | "SCMP_ACT_TRAP" => {
                (Action::Kill, format!("{action} as SCMP_ACT_KILL_PROCESS"))
            }
            "SCMP_ACT_LOG" => (Action::Allow, format!("{action} as allowing")),
            "SCMP_ACT_TRACE" | "SCMP_ACT_NOTIFY" => {
                (Action::Fail(Errno::ENOSYS), format!("{action} as ENOSYS"))
            }
            _ => return Err(Error::new(format_args!("unknown action `{action}`"))),
        };
        self.note(format_args!("approximated {approximation}"));
        Ok(converted)
    }

    /// The errno of an action that refuses. A policy either kills for all denials or for none, so both are counted.
    fn refusal(&mut self, action: Action) -> Option<Errno> {
        match action {
            Action::Allow => None,
            Action::Fail(errno) => {
                self.fails = true;
                Some(errno)
            }
            Action::Kill => {
                self.killers.push(self.subject.clone());
                Some(Errno::EPERM)
            }
        }
    }

    fn add(&mut self, rule: &Rule) -> Result<()> {
        let names: Vec<&str> = rule.names.iter().chain(&rule.name).map(String::as_str).collect();
        if let Some(why) = inapplicable(&rule.includes, &rule.excludes) {
            match why {
                Inapplicable::Never(why) => self.pass_over(&names, why),
                Inapplicable::OnSomeHosts(why) => self.dropped(&names, &why),
            }
            return Ok(());
        }
        let action = self.action(&rule.action, rule.errno_ret, &rule.errno)?;
        let (mut unknown, mut refused) = (Vec::new(), Vec::new());
        for name in names {
            match table::named(name) {
                None => unknown.push(name),
                Some(row) => {
                    refused.extend((row.always_denied() && action == Action::Allow).then_some(name));
                    self.add_call(row, action, &rule.args)?;
                }
            }
        }
        self.pass_over(&unknown, &format!("are not syscalls on {}", arch::NAME));
        self.pass_over(&refused, "are allowed only in an export, since fumehood always refuses them");
        Ok(())
    }

    fn add_call(&mut self, row: &Row, action: Action, comparisons: &[Comparison]) -> Result<()> {
        // Runtimes take comparisons as alternatives once two are of the same argument.
        let repeats = comparisons.len() > 6
            || (1..comparisons.len())
                .any(|at| comparisons[..at].iter().any(|c| c.index == comparisons[at].index));
        let alternatives = if repeats { comparisons.chunks(1).collect() } else { vec![comparisons] };
        let refusal = self.refusal(action);
        for all in alternatives {
            let (usable, stray): (Vec<_>, Vec<_>) = all.iter().partition(|c| c.index < row.args.len());
            if !stray.is_empty() && refusal.is_none() {
                self.dropped(&[row.name], "it compares an argument that the call does not have");
                continue;
            } else if !stray.is_empty() {
                self.note(format_args!(
                    "approximated {} without an argument that it does not have",
                    row.name
                ));
            }
            let conditions =
                usable.into_iter().map(|c| self.condition(row, c)).collect::<Result<Vec<_>>>()?;
            let rule = CallRule::new(row, &conditions, refusal.filter(|errno| *errno != Errno::EPERM));
            let rules = &mut self.policy.syscalls;
            match refusal {
                Some(_) if !rules.deny.contains(&rule) => rules.deny.push(rule),
                None if rules.default != Fallback::Allow && !rules.allow.contains(&rule) => {
                    rules.allow.push(rule)
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn condition(&mut self, row: &Row, comparison: &Comparison) -> Result<Condition> {
        let Comparison { index: arg, value, value_two, ref op } = *comparison;
        let (mask, operator, value) = match Operator::ALL.into_iter().find(|each| operator_name(*each) == op)
        {
            Some(operator) => (u64::MAX, operator, value),
            None if op == MASKED_EQUAL => (value, Operator::Equal, value_two & value),
            None => return Err(Error::new(format_args!("unknown comparison `{op}`"))),
        };
        let bits = row.args[arg].kind.significant_bits();
        if value > bits {
            self.note(format_args!("approximated {value:#x} by the bits of it that {} heeds", row.name));
        }
        Ok(Condition { arg, mask: mask & bits, operator, value: value & bits })
    }

    fn finish(mut self) -> Converted<Policy> {
        self.killers.dedup();
        if self.fails {
            self.notes.extend(self.killers.iter().map(|subject| {
                format!("{subject}: approximated killing as EPERM, since other denials give an errno")
            }));
        } else if !self.killers.is_empty() {
            self.policy.on_deny = OnDeny::Kill;
        }
        self.notes.dedup();
        for (why, names) in self.moot {
            let shown = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(String::as_str)).join(", ");
            let more = crate::changes::and_more(names.len().saturating_sub(NAMES_SHOWN));
            self.notes.push(format!("these {why}: {shown}{more}"));
        }
        self.policy.imported = true;
        Converted { value: self.policy, notes: self.notes }
    }
}

enum Inapplicable {
    /// A runtime would leave it out too.
    Never(&'static str),
    OnSomeHosts(String),
}

/// Why a rule does not apply to a guest, if it does not.
fn inapplicable(includes: &Circumstances, excludes: &Circumstances) -> Option<Inapplicable> {
    let native = |of: &Circumstances| of.arches.iter().any(|arch| NATIVE_NAMES.contains(&&**arch));
    let reached = |version: &str| version.split('.').map(|part| part.parse().unwrap_or(0)).le(KERNEL_FLOOR);
    if native(excludes) || !(includes.arches.is_empty() || native(includes)) {
        Some(Inapplicable::Never("are for another architecture"))
    } else if !includes.caps.is_empty() {
        Some(Inapplicable::Never("need capabilities, and a guest has none"))
    } else if let Some(version) = includes.min_kernel.as_ref().filter(|version| !reached(version)) {
        Some(Inapplicable::OnSomeHosts(format!("needs Linux {version}, which a host may lack")))
    } else {
        excludes
            .min_kernel
            .as_ref()
            .filter(|version| reached(version))
            .map(|_| Inapplicable::Never("are for older kernels"))
    }
}
