//! A policy's syscall rules become a profile.
//!
//! A profile's rules have no order. So under a denying default, what `deny` takes out of an `allow` has to be
//! written into that rule's own comparisons.

use std::collections::BTreeMap;

use super::{ALLOW, Comparison, Converted, ERRNO, KILL, MASKED_EQUAL, NATIVE, Profile, Rule, operator_name};
use crate::kernel::abi::Errno;
use crate::kernel::table::{self, Row};
use crate::policy::{CallRule, Condition, Fallback, OnDeny, Operator, Policy, Syscalls};

/// What runc calls between installing the profile and starting the program.
#[rustfmt::skip]
const RUNTIME_NEEDS: &[&str] = &[
    "capget", "capset", "chdir", "close", "close_range", "epoll_ctl", "epoll_pwait", "execve", "faccessat2",
    "fchown", "fcntl", "fstat", "fstatfs", "futex", "getcwd", "getdents64", "getpid", "getppid", "nanosleep",
    "newfstatat", "openat", "openat2", "prctl", "read", "setgid", "setgroups", "setresgid", "setresuid", "setuid",
    "statx", "write",
];

const MOST_ALTERNATIVES: usize = 256;

/// Alternatives, each of comparisons that must all hold.
type AnyOf = Vec<Vec<Comparison>>;

struct Exporter<'a> {
    policy: &'a Policy,
    /// Calls with no comparisons, by action.
    plain: BTreeMap<Action, Vec<String>>,
    conditional: Vec<Rule>,
    notes: Vec<String>,
}

/// An action's name and its errno.
type Action = (&'static str, Option<u32>);

pub fn export(policy: &Policy) -> Converted<String> {
    let mut exporter =
        Exporter { policy, plain: BTreeMap::new(), conditional: Vec::new(), notes: Vec::new() };
    let needs = exporter.runtime_needs();
    table::ROWS.iter().filter(|row| !needs.contains(&row.name)).for_each(|row| exporter.add(row));
    let default = exporter.default();
    let Exporter { plain, conditional, mut notes, .. } = exporter;

    let mut syscalls: Vec<_> =
        plain.into_iter().map(|(action, names)| rule(names, action, Vec::new())).collect();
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

impl Exporter<'_> {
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
        let rules = &self.policy.syscalls;
        let always = vec![Vec::new()];
        if let Some(denial) = rules.deny.iter().find(|rule| rule.covers(row)) {
            self.emit(row, self.refusal(denial.errno), always);
        } else if row.always_denied() {
            let errno = row.errno();
            self.emit(
                row,
                if row.probe { (ERRNO, Some(errno as u32)) } else { self.refusal(Some(errno)) },
                always,
            );
        } else if rules.default == Fallback::Allow {
            for (errno, conditions) in
                rules.deny.iter().filter_map(|rule| Some((rule.errno, rule.conditions(row)?)))
            {
                let when = all_of(row, conditions).unwrap_or_else(|| self.too_hard(row, always.clone()));
                self.emit(row, self.refusal(errno), when);
            }
        } else {
            let when = allowed(rules, row).unwrap_or_else(|| self.too_hard(row, Vec::new()));
            self.emit(row, (ALLOW, None), when);
            let other_errno = |rule: &&CallRule| self.refusal(rule.errno) != self.default();
            if rules.deny.iter().filter(other_errno).any(|rule| rule.conditions(row).is_some()) {
                self.notes.push(format!("approximated the errno of {} by the default's", row.name));
            }
        }
    }

    fn too_hard(&mut self, row: &Row, instead: AnyOf) -> AnyOf {
        self.notes.push(format!("denied {} outright, since a profile cannot say its conditions", row.name));
        instead
    }

    fn emit(&mut self, row: &Row, action: Action, when: AnyOf) {
        // libseccomp refuses a rule that says the same as the default.
        if action == self.default() {
            return;
        }
        if when.iter().any(Vec::is_empty) {
            self.plain.entry(action).or_default().push(row.name.into());
        } else {
            self.conditional.extend(when.into_iter().map(|args| rule(vec![row.name.into()], action, args)));
        }
    }
}

/// When some `allow` matches the call and no `deny` does.
fn allowed(rules: &Syscalls, row: &Row) -> Option<AnyOf> {
    let allowances = rules.allow.iter().filter_map(|rule| rule.conditions(row));
    let implied = Syscalls::is_implied(row).then_some(&[][..]);
    let granted = allowances.chain(implied).map(|all| all_of(row, all)).collect::<Option<Vec<_>>>()?.concat();
    rules.deny.iter().filter_map(|rule| rule.conditions(row)).try_fold(granted, |granted, denial| {
        let escapes = denial.iter().map(|condition| comparisons(row, negated(*condition)));
        both(&granted, &escapes.collect::<Option<Vec<_>>>()?.concat())
    })
}

fn all_of(row: &Row, conditions: &[Condition]) -> Option<AnyOf> {
    conditions.iter().try_fold(vec![Vec::new()], |so_far, next| both(&so_far, &comparisons(row, *next)?))
}

/// `None` if one argument would be compared twice, which runtimes would read as an "or".
fn both(left: &AnyOf, right: &AnyOf) -> Option<AnyOf> {
    let join = |a: &Vec<Comparison>, b: &Vec<Comparison>| {
        let distinct = a.iter().all(|a| b.iter().all(|b| a.index != b.index));
        distinct.then(|| [&a[..], b].concat())
    };
    let pairs = left.iter().flat_map(|a| right.iter().map(move |b| join(a, b)));
    if left.len() * right.len() > MOST_ALTERNATIVES { None } else { pairs.collect() }
}

fn negated(condition: Condition) -> Condition {
    let operator = match condition.operator {
        Operator::Equal => Operator::NotEqual,
        Operator::NotEqual => Operator::Equal,
        Operator::Less => Operator::GreaterOrEqual,
        Operator::GreaterOrEqual => Operator::Less,
        Operator::Greater => Operator::LessOrEqual,
        Operator::LessOrEqual => Operator::Greater,
    };
    Condition { operator, ..condition }
}

fn comparisons(row: &Row, Condition { arg: index, mask, operator, value }: Condition) -> Option<AnyOf> {
    let masked = |value, value_two| vec![Comparison { index, value, value_two, op: MASKED_EQUAL.into() }];
    let unmasked = mask == row.args[index].kind.significant_bits();
    match operator {
        // The mask also keeps the register's unused half out of it.
        Operator::Equal if mask != u64::MAX && value & !mask == 0 => Some(vec![masked(mask, value)]),
        Operator::NotEqual if mask != u64::MAX && value & !mask == 0 => {
            let bits = (0..64).map(|shift| 1 << shift).filter(|bit| mask & bit != 0);
            Some(bits.map(|bit| masked(bit, !value & bit)).collect())
        }
        _ if unmasked => {
            Some(vec![vec![Comparison { index, value, value_two: 0, op: operator_name(operator).into() }]])
        }
        _ => None,
    }
}
