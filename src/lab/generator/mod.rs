//! Tests whether a policy stops what it says: generated programs issue syscalls from inside the sandbox.

mod call;
mod canaries;
mod draw;
mod harness;
mod x86_64;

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
    for effect in
        EFFECTS.iter().filter(|effect| effect.rows().any(|row| policy.syscalls.names_in_denial(row)))
    {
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
        let ways = effect.ways.iter().map(|way| call::parse(&format!("{}; {way}", effect.setup)));
        let ways = ways.collect::<Result<Vec<_>>>()?;
        let attempts = pool.map("trying twins", &ways, |calls| harness.attempt(calls))?;
        self.twins_tried += ways.len();
        let results = || effect.rows().zip(&ways).zip(&attempts);
        let Some(((denied, _), _)) = results().find(|(_, attempt)| **attempt == Attempt::Denied) else {
            return Ok(());
        };
        for ((open, calls), _) in results().filter(|(_, attempt)| **attempt == Attempt::Succeeded) {
            let (start, end) = (format!("{} is denied", denied.name), format!(" through {}", open.name));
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
    use super::*;

    #[test]
    fn every_way_to_an_effect_works_when_nothing_is_denied() {
        let harness = Harness::new(&Policy::new()).unwrap();
        let ways = EFFECTS
            .iter()
            .flat_map(|effect| effect.ways.iter().map(|way| format!("{}; {way}", effect.setup)));
        let works = |way: &String| harness.attempt(&call::parse(way).unwrap()).unwrap() == Attempt::Succeeded;
        assert_eq!(ways.filter(|way| !works(way)).collect::<Vec<_>>(), [""; 0]);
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
