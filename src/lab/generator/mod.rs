//! Tests whether a policy stops what it says: generated programs issue syscalls from inside the sandbox.

mod call;
mod canaries;
mod draw;
mod harness;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod machine;
mod program;

use std::mem::discriminant;

use serde::Serialize;

use self::call::Call;
use self::draw::Drawer;
use self::harness::{Attempt, Check, Harness};
use super::pool::Pool;
use crate::Result;
use crate::policy::{EFFECTS, Effect, Policy};

/// Sequences are drawn this many at a time, and the first batch with a failure is the last.
const BATCH: usize = 500;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// A denied effect is within reach through another call. The others are faults of fumehood's own.
    Hole,
    Verdict,
    Canary,
    Supervisor,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Flaw,
    pub detail: String,
    /// The calls that show it, for `replay`.
    pub calls: String,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub runs: usize,
    /// Sequences that blocked or were killed, and were judged only so far.
    pub cut_short: usize,
    /// Other ways to the denied effects that were tried.
    pub twins_tried: usize,
    pub findings: Vec<Finding>,
    pub caveats: Vec<&'static str>,
}

pub fn test(policy: &Policy, runs: usize, pool: Pool) -> Result<Report> {
    let harness = Harness::new(policy)?;
    let mut report = Report::default();
    if harness.is_filtered {
        report
            .caveats
            .push("a seccomp filter around fumehood may answer first, so any errno counts as a refusal");
    }
    let is_denied = |effect: &&Effect| {
        effect.rows().any(|row| policy.syscalls.names_in_denial(row))
            || foreign_denial(policy, effect).is_some()
    };
    for effect in EFFECTS.iter().filter(is_denied) {
        report.look_for_holes(&harness, effect, pool)?;
    }
    let mut drawer = Drawer::new(policy.seed, &policy.syscalls, &harness.canaries);
    while report.runs < runs {
        let batch = (report.runs..runs).take(BATCH).map(|_| call::parse(&drawer.sequence()));
        let batch = batch.collect::<Result<Vec<_>>>()?;
        let checks = pool.map("generating", &batch, |calls| Ok(harness.check(calls)))?;
        report.runs += batch.len();
        report.cut_short += checks.iter().filter(|check| **check == Check::CutShort).count();
        if let Some((calls, check)) = batch.iter().zip(checks).find(|(_, check)| flaw(check).is_some()) {
            report.findings.extend(reduce(&harness, calls, &check, pool)?);
            break;
        }
    }
    Ok(report)
}

/// Runs calls as a finding gives them, and returns each with its result.
pub fn replay(policy: &Policy, calls: &str) -> Result<Vec<String>> {
    let calls = call::parse(calls)?;
    Harness::new(policy)?.trace(&calls)
}

impl Report {
    fn look_for_holes(&mut self, harness: &Harness, effect: &Effect, pool: Pool) -> Result<()> {
        let ways = ways_to(effect)?;
        let attempts = pool.map("trying twins", &ways, |calls| harness.attempt(calls))?;
        self.twins_tried += ways.len();
        let results = || effect.rows().zip(&ways).zip(&attempts);
        let denied =
            results().find(|(_, attempt)| **attempt == Attempt::Denied).map(|((row, _), _)| row.name);
        let Some(denied) = denied.or_else(|| foreign_denial(&harness.policy, effect)) else { return Ok(()) };
        for ((open, calls), _) in results().filter(|(_, attempt)| **attempt == Attempt::Succeeded) {
            let (start, end) = (format!("{denied} is denied"), format!(" through {}", open.name));
            if !self
                .findings
                .iter()
                .any(|known| known.detail.starts_with(&start) && known.detail.ends_with(&end))
            {
                let detail = format!("{start}, but the guest can still {}{end}", effect.does);
                self.findings.push(Finding { kind: Flaw::Hole, detail, calls: call::join(calls) });
            }
        }
        Ok(())
    }
}

/// The ways that this processor has, each after its setup, in the order of [`Effect::rows`].
fn ways_to(effect: &Effect) -> Result<Vec<Vec<Call>>> {
    let is_native = |text: &&str| call::foreign_name(text).is_none();
    let setup = Vec::from_iter(effect.setup.split(';').filter(is_native)).join(";");
    effect.ways.iter().copied().filter(is_native).map(|way| call::parse(&format!("{setup}; {way}"))).collect()
}

/// A way that the policy denies outright and this processor lacks. Such a rule stops nothing here.
fn foreign_denial(policy: &Policy, effect: &Effect) -> Option<&'static str> {
    effect.foreign_name_in(policy.syscalls.deny.iter().filter(|rule| !rule.to_string().contains(" if ")))
}

fn flaw(check: &Check) -> Option<(Flaw, String)> {
    match check {
        Check::Passed | Check::CutShort => None,
        Check::Verdict(detail) => Some((Flaw::Verdict, detail.clone())),
        Check::Canary(detail) => Some((Flaw::Canary, (*detail).into())),
        Check::Supervisor(detail) => Some((Flaw::Supervisor, detail.clone())),
    }
}

/// Shrinks a failing sequence. Damage to a canary lasts, so it cannot show which calls caused it.
fn reduce(harness: &Harness, calls: &[Call], check: &Check, pool: Pool) -> Result<Option<Finding>> {
    let calls = match check {
        Check::Canary(_) => calls.to_vec(),
        _ => pool.shrink(calls, |fewer| Ok(discriminant(&harness.check(fewer)) == discriminant(check)))?,
    };
    Ok(flaw(check).map(|(kind, detail)| Finding { kind, detail, calls: call::join(&calls) }))
}

#[cfg(test)]
mod tests {
    use super::program::{Expect, Program};
    use super::*;
    use crate::Outcome;
    use crate::kernel::abi::Errno;

    #[test]
    fn every_way_to_an_effect_works_when_nothing_is_denied() {
        let harness = Harness::new(&Policy::new()).unwrap();
        let ways = EFFECTS.iter().flat_map(|effect| ways_to(effect).unwrap());
        // Many arm64 kernels are built without protection keys, and so without this call.
        let is_optional = |call: &Call| cfg!(target_arch = "aarch64") && call.row.name == "pkey_mprotect";
        let ways = ways.filter(|way| !way.iter().any(is_optional));
        let failing = ways.filter(|way| harness.attempt(way).unwrap() != Attempt::Succeeded);
        assert_eq!(failing.map(|way| call::join(&way)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn a_program_exits_with_the_place_of_the_first_unexpected_result() {
        let harness = Harness::new(&Policy::new()).unwrap();
        let calls = call::parse("getpid(); close(99)").unwrap();
        for (first, second, status) in [
            (Expect::Success, Expect::Failure(Errno::EBADF), 0),
            (Expect::Anything, Expect::AnyFailure, 0),
            (Expect::AnyFailure, Expect::Success, 1),
            (Expect::Success, Expect::Success, 2),
            (Expect::Success, Expect::Failure(Errno::EPERM), 2),
        ] {
            let mut program = Program::default();
            program.push(&calls[0], |_| first);
            program.push(&calls[1], |_| second);
            assert_eq!(harness.run(harness.policy.clone(), program).unwrap(), Outcome::Exited(status));
        }
    }

    #[test]
    fn denying_a_legacy_call_leaves_a_hole_whether_or_not_the_processor_has_it() {
        let policy = Policy::from_toml("deny = ['rmdir']").unwrap();
        let mut report = Report::default();
        let effect = EFFECTS.iter().find(|effect| effect.does == "remove a folder").unwrap();
        report.look_for_holes(&Harness::new(&policy).unwrap(), effect, Pool { jobs: 1 }).unwrap();
        let details = Vec::from_iter(report.findings.iter().map(|finding| &finding.detail));
        assert_eq!(details, ["rmdir is denied, but the guest can still remove a folder through unlinkat"]);
    }

    #[test]
    fn a_harmed_canary_is_noticed() {
        let harness = Harness::new(&Policy::new()).unwrap();
        assert!(harness.check(&[]) == Check::Passed);
        let _connection = std::net::TcpStream::connect(("127.0.0.1", harness.canaries.port())).unwrap();
        assert!(matches!(harness.check(&[]), Check::Canary(harm) if harm.contains("listener")));
        std::fs::write(harness.canaries.path("outside/canary"), "harmed").unwrap();
        assert!(matches!(harness.check(&[]), Check::Canary(harm) if harm.contains("file")));
    }
}
