//! Takes rules out of a policy for as long as a command behaves the same.

use std::path::PathBuf;

use super::learn::{Learner, is_racy};
use super::pool::Pool;
use super::trial::{Baseline, Subject};
use super::usage::is_nested;
use crate::policy::{Access, CallRule, Destination, Fallback, Mount, Policy, Publish};
use crate::{Error, Result};

/// Something that a policy allows.
#[derive(Clone, PartialEq)]
enum Grant {
    Call(CallRule),
    Program(String),
    Mount(Mount),
    /// Without this, the mount at that guest path is read-only.
    Writing(PathBuf),
    Tool(PathBuf),
    Variable((String, Option<String>)),
    Secret(String),
    Destination(Destination),
    Publish(Publish),
}

pub struct Minimized {
    pub policy: Policy,
    pub removed: usize,
    pub caveats: Vec<String>,
}

/// A policy that allows syscalls by default has none to take away, so it is narrowed by learning first.
pub fn minimize(subject: &Subject, given: &Policy, pool: Pool) -> Result<Minimized> {
    let learner = Learner::new(given);
    let baseline = Baseline::measure(subject, given, learner.watch(given.clone()))?;
    let (threaded, outputs) = (learner.saw_threads(), learner.output_mounts());
    let mut start = Policy { imported: false, ..given.clone() };
    if given.syscalls.default == Fallback::Allow {
        let learned = learner.finish()?.policy;
        (start.syscalls, start.allow_exec) = (learned.syscalls, learned.allow_exec);
    }
    let is_fixed = |grant: &Grant| match grant {
        Grant::Call(rule) => threaded && is_racy(rule),
        // Without its mount, an output would look the same inside the sandbox, and be lost with it.
        Grant::Mount(mount) => outputs.contains(mount) || is_nested(mount, &start.mounts),
        Grant::Publish(_) => subject.driver.is_some(),
        Grant::Writing(guest) => outputs.iter().any(|mount| mount.guest == *guest),
        _ => false,
    };
    let (fixed, loose): (Vec<_>, Vec<_>) = grants(&start).into_iter().partition(is_fixed);
    let policy_of = |kept: &[Grant]| with_only(&start, &[&fixed, kept].concat());
    let behaves = |kept: &[Grant]| {
        let policy = policy_of(kept);
        // An empty list allows every program. A sandbox that cannot start counts as different behaviour.
        let widens = policy.allow_exec.is_empty() && !start.allow_exec.is_empty();
        let same = |run| {
            baseline.differences(&run).is_empty()
                && baseline.leaves_the_same(&run, &outputs)
                && run.outcome == *baseline.outcome()
        };
        Ok(!widens && baseline.rerun(policy).is_ok_and(same))
    };
    let kept = pool.shrink(&loose, behaves)?;
    if pool.map("confirming", &[(); 3], |()| behaves(&kept))?.contains(&false) {
        return Err(Error::new("the command does not behave the same in every run under the smaller policy")
            .mend("use `policy learn --runs N` for a command whose calls vary"));
    }
    Ok(Minimized { policy: policy_of(&kept), removed: loose.len() - kept.len(), caveats: baseline.caveats() })
}

fn grants(policy: &Policy) -> Vec<Grant> {
    let calls = policy.syscalls.allow.iter().flat_map(CallRule::split);
    let writable = policy.mounts.iter().filter(|mount| mount.access != Access::ReadOnly);
    (policy.mounts.iter().cloned().map(Grant::Mount))
        .chain(writable.map(|mount| Grant::Writing(mount.guest.clone())))
        .chain(policy.tools.iter().cloned().map(Grant::Tool))
        .chain(
            policy
                .env
                .iter()
                .filter(|(name, _)| !policy.secrets.contains(name))
                .cloned()
                .map(Grant::Variable),
        )
        .chain(policy.secrets.iter().cloned().map(Grant::Secret))
        .chain(policy.network.allow.iter().cloned().map(Grant::Destination))
        .chain(policy.network.publish.iter().copied().map(Grant::Publish))
        .chain(policy.allow_exec.iter().cloned().map(Grant::Program))
        .chain(calls.map(Grant::Call))
        .collect()
}

fn with_only(start: &Policy, kept: &[Grant]) -> Policy {
    let mut policy = start.clone();
    let keeps = |grant| kept.contains(&grant);
    policy.mounts.retain(|mount| keeps(Grant::Mount(mount.clone())));
    for mount in policy.mounts.iter_mut().filter(|mount| !keeps(Grant::Writing(mount.guest.clone()))) {
        mount.access = Access::ReadOnly;
    }
    policy.tools.retain(|tool| keeps(Grant::Tool(tool.clone())));
    policy.secrets.retain(|name| keeps(Grant::Secret(name.clone())));
    policy
        .env
        .retain(|variable| keeps(Grant::Variable(variable.clone())) || policy.secrets.contains(&variable.0));
    policy.network.allow.retain(|destination| keeps(Grant::Destination(destination.clone())));
    policy.network.publish.retain(|ports| keeps(Grant::Publish(*ports)));
    policy.allow_exec.retain(|pattern| keeps(Grant::Program(pattern.clone())));
    let calls = start.syscalls.allow.iter().flat_map(CallRule::split);
    policy.syscalls.allow = calls.filter(|rule| keeps(Grant::Call(rule.clone()))).collect();
    policy
}
