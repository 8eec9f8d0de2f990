//! A policy's syscall rules become a profile for this processor.
//!
//! A profile's rules have no order, and a policy's first match decides. So each rule is written without what
//! earlier rules with other actions match.

use std::collections::BTreeMap;

use super::region::{Region, Shape};
use super::{ALLOW, Comparison, Converted, ERRNO, KILL, NATIVE, Profile, Rule};
use crate::kernel::abi::Errno;
use crate::kernel::table::{self, Row};
use crate::policy::{Condition, Fallback, OnDeny, Policy, Syscalls};

/// What runc calls between installing the profile and starting the program.
#[rustfmt::skip]
const RUNTIME_NEEDS: &[&str] = &[
    "capget", "capset", "chdir", "close", "close_range", "epoll_ctl", "epoll_pwait", "execve", "faccessat2",
    "fchown", "fcntl", "fstat", "fstatfs", "futex", "getcwd", "getdents64", "getpid", "getppid", "nanosleep",
    "newfstatat", "openat", "openat2", "prctl", "read", "setgid", "setgroups", "setresgid", "setresuid", "setuid",
    "statx", "write",
];

/// A filter has at most 4,096 instructions, and a rule with comparisons can take ten.
const RULES_THAT_FIT: usize = 350;

struct Exporter<'a> {
    policy: &'a Policy,
    /// Calls with no comparisons, by action.
    plain: BTreeMap<Action, Vec<String>>,
    conditional: Vec<Rule>,
    notes: Vec<String>,
}

/// An action's name and its errno.
type Action = (&'static str, Option<u32>);
/// An action, with the conditions that must all hold for it.
type Clause<'a> = (Action, &'a [Condition]);

pub fn export(policy: &Policy) -> Converted<String> {
    let mut exporter =
        Exporter { policy, plain: BTreeMap::new(), conditional: Vec::new(), notes: Vec::new() };
    let needs = if policy.imported { Vec::new() } else { exporter.runtime_needs() };
    table::ROWS.iter().filter(|row| !needs.contains(&row.name)).for_each(|row| exporter.add(row));
    let default = exporter.default();
    let Exporter { plain, conditional, mut notes, .. } = exporter;

    let mut syscalls: Vec<_> =
        plain.into_iter().map(|(action, names)| rule(names, action, Vec::new())).collect();
    if conditional.len() > RULES_THAT_FIT {
        notes.push(format!(
            "the conditions take {} rules, which may be too many for the kernel to load",
            conditional.len()
        ));
    }
    syscalls.extend(conditional);
    if !needs.is_empty() {
        notes.push(format!("added {}, which a container runtime needs to start", needs.join(", ")));
        let names = needs.into_iter().map(Into::into).collect();
        let comment = Some("For the container runtime, which starts the program under this profile.".into());
        syscalls.push(Rule { comment, ..rule(names, (ALLOW, None), Vec::new()) });
    }
    let kept = Policy { syscalls: policy.syscalls.clone(), on_deny: policy.on_deny, ..Policy::new() };
    let mut lost: Vec<_> =
        policy.to_flags(&kept).into_iter().step_by(2).map(|flag| flag[2..].to_owned()).collect();
    lost.dedup();
    if !lost.is_empty() {
        notes.push(format!("dropped {}, which a seccomp profile cannot say", lost.join(", ")));
    }
    let profile = Profile {
        default_action: default.0.into(),
        default_errno_ret: default.1,
        architectures: vec![NATIVE.into()],
        syscalls,
        ..Profile::default()
    };
    Converted { value: serde_json::to_string_pretty(&profile).unwrap_or_default(), notes }
}

fn rule(names: Vec<String>, (action, errno_ret): Action, args: Vec<Comparison>) -> Rule {
    Rule { names, action: action.into(), errno_ret, args, ..Rule::default() }
}

impl<'a> Exporter<'a> {
    fn default(&self) -> Action {
        match self.policy.syscalls.default {
            Fallback::Allow => (ALLOW, None),
            Fallback::Deny(errno) => self.refusal(Some(errno)),
        }
    }

    fn refusal(&self, errno: Option<Errno>) -> Action {
        match self.policy.on_deny {
            OnDeny::Kill => (KILL, None),
            OnDeny::Errno => (ERRNO, Some(errno.unwrap_or(Errno::EPERM) as u32)),
        }
    }

    /// What the runtime needs and only the default refuses. What `deny` names stays denied.
    fn runtime_needs(&mut self) -> Vec<&'static str> {
        let rules = &self.policy.syscalls;
        let refused =
            RUNTIME_NEEDS.iter().filter_map(|name| table::named(name)).filter(|row| rules.may_deny(row));
        let (denied, missing): (Vec<_>, Vec<_>) = refused.partition(|row| rules.names_in_denial(row));
        self.notes.extend(
            denied.iter().map(|row| format!("a container runtime may not start without {}", row.name)),
        );
        missing.into_iter().map(|row| row.name).collect()
    }

    fn add(&mut self, row: &Row) {
        let clauses = self.clauses(row);
        let by_action = self.disjoint(&clauses).unwrap_or_else(|| {
            self.notes
                .push(format!("denied {} outright, since its conditions take too many rules", row.name));
            let refusal = clauses.iter().map(|(action, _)| *action).find(|action| action.0 != ALLOW);
            refusal.map(|action| (action, vec![Vec::new()])).into_iter().collect()
        });
        let default = self.default();
        // libseccomp refuses a rule that says the same as the default.
        for (action, rules) in by_action.into_iter().filter(|(action, _)| *action != default) {
            if rules.iter().any(Vec::is_empty) {
                self.plain.entry(action).or_default().push(row.name.into());
            } else {
                self.conditional
                    .extend(rules.into_iter().map(|args| rule(vec![row.name.into()], action, args)));
            }
        }
    }

    /// What decides a call before the default does, in order.
    fn clauses(&self, row: &Row) -> Vec<Clause<'a>> {
        let rules = &self.policy.syscalls;
        let denials =
            rules.deny.iter().filter_map(|rule| Some((self.refusal(rule.errno), rule.conditions(row)?)));
        let mut clauses: Vec<_> = denials.collect();
        if row.always_denied() && !self.policy.imported {
            let errno = row.errno();
            clauses
                .push((if row.probe { (ERRNO, Some(errno as u32)) } else { self.refusal(Some(errno)) }, &[]));
        } else {
            let implied = Syscalls::is_implied(row).then_some(&[][..]);
            let allowances = rules.allow.iter().filter_map(|rule| rule.conditions(row)).chain(implied);
            clauses.extend(allowances.map(|conditions| ((ALLOW, None), conditions)));
        }
        clauses
    }

    /// The rules for each action but the default. No call matches rules of two actions.
    fn disjoint(&self, clauses: &[Clause]) -> Option<BTreeMap<Action, Vec<Vec<Comparison>>>> {
        let mut regions = BTreeMap::<Action, Region>::new();
        for (index, &(action, conditions)) in clauses.iter().enumerate() {
            if action != self.default() {
                let mut earlier = clauses[..index].iter().filter(|(other, _)| *other != action);
                let own = earlier.try_fold(Region::of(conditions), |own, (_, other)| own.without(other))?;
                regions.entry(action).or_default().add(own);
            }
        }
        let shape = Shape::of(regions.values());
        regions.into_iter().map(|(action, region)| Some((action, region.to_rules(&shape)?))).collect()
    }
}
