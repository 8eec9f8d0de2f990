//! Tests whether a program survives being refused: one denial or fault at a time.

mod plan;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;

use self::plan::{Injection, Planner};
use super::pool::Pool;
use super::trial::{Baseline, STDERR, Subject, ending};
use crate::audit::{Level, Text};
use crate::policy::{OnDeny, Policy, Trap};
use crate::{Outcome, Result};

/// How a program reacted to an injection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reaction {
    Crashed,
    Hung,
    /// It exited as it does when all is well, but its output was different.
    WrongOutput,
    /// It exited with an error, or did its work regardless.
    Handled,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Reaction,
    pub syscall: &'static str,
    pub path: Option<Text>,
    /// What happened, in a few words.
    pub detail: String,
    /// The options of `run` that make it happen.
    pub flags: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub runs: usize,
    /// Injections that `runs` left no room for.
    pub untried: usize,
    pub handled: usize,
    pub crashed: usize,
    pub hung: usize,
    pub wrong_output: usize,
    pub findings: Vec<Finding>,
    pub caveats: Vec<String>,
}

struct Experiment<'a> {
    baseline: Baseline<'a>,
    policy: &'a Policy,
}

pub fn test(subject: &Subject, policy: &Policy, most_runs: usize, pool: Pool) -> Result<Report> {
    let planner = Arc::new(Mutex::new(Planner::default()));
    let listener = Arc::clone(&planner);
    let watched =
        policy.clone().trap(Trap::All).on_event(Level::Calls, move |event| listener.lock().add(event));
    let experiment = Experiment { baseline: Baseline::measure(subject, policy, watched)?, policy };

    let mut plan = planner.lock().plan();
    plan.retain(|injection| injection.errno.is_some() || policy.on_deny == OnDeny::Errno);
    let untried = plan.split_off(most_runs.min(plan.len())).len();
    let reactions = pool.map("injecting", &plan, |injection| experiment.inject(injection))?;
    let count = |wanted| reactions.iter().filter(|(reaction, _)| *reaction == wanted).count();
    let mut report = Report {
        runs: plan.len(),
        untried,
        handled: count(Reaction::Handled),
        crashed: count(Reaction::Crashed),
        hung: count(Reaction::Hung),
        wrong_output: count(Reaction::WrongOutput),
        caveats: experiment.baseline.caveats(),
        ..Report::default()
    };
    let suspects = distinct(plan.into_iter().zip(reactions).collect());
    let confirmed = pool.map("confirming", &suspects, |suspect| experiment.confirm(suspect))?;
    for (finding, (injection, _)) in confirmed.into_iter().zip(&suspects) {
        match finding {
            Some(finding) if report.findings.iter().any(|known| known.flags == finding.flags) => {}
            Some(finding) => report.findings.push(finding),
            None => {
                report.caveats.push(format!("{} went wrong once, but not again", injection.flag().join(" ")))
            }
        }
    }
    Ok(report)
}

type Suspect = (Injection, (Reaction, String));

/// One injection for each way in which a syscall made things go wrong. A fault says more than a denial.
fn distinct(mut results: Vec<Suspect>) -> Vec<Suspect> {
    results.retain(|(_, (reaction, _))| *reaction != Reaction::Handled);
    let faulted: Vec<_> =
        results.iter().filter(|(injection, _)| injection.errno.is_some()).cloned().collect();
    results.retain(|(injection, (reaction, _))| {
        let same = |(other, (kind, _)): &Suspect| other.syscall == injection.syscall && kind == reaction;
        injection.errno.is_some() || !faulted.iter().any(same)
    });
    results.sort_by(|(a, first), (b, second)| (first, a.syscall).cmp(&(second, b.syscall)));
    results.dedup_by(|(a, first), (b, second)| (first, a.syscall) == (second, b.syscall));
    results
}

impl Experiment<'_> {
    fn inject(&self, injection: &Injection) -> Result<(Reaction, String)> {
        let run = self.baseline.rerun(injection.applied_to(self.policy)?)?;
        let mut differences = self.baseline.differences(&run);
        differences.retain(|output| output != STDERR);
        Ok(match &run.outcome {
            same if same == self.baseline.outcome() && !differences.is_empty() => (
                Reaction::WrongOutput,
                format!("{same}, but {} came out differently", differences.join(" and ")),
            ),
            same if same == self.baseline.outcome() => (Reaction::Handled, String::new()),
            // This is how a shell reports the crash of its child.
            Outcome::Exited(code) if CRASHES.contains(&(i32::from(*code) - 128)) => {
                (Reaction::Crashed, ending(&run.outcome))
            }
            Outcome::Exited(_) | Outcome::Policy(_) => (Reaction::Handled, String::new()),
            Outcome::Signaled(_) | Outcome::Memory | Outcome::Disk => {
                (Reaction::Crashed, ending(&run.outcome))
            }
            Outcome::Timeout | Outcome::Cpu | Outcome::Output => (Reaction::Hung, ending(&run.outcome)),
        })
    }

    /// Repeats a suspect injection in its shortest form or, if that shows nothing, in its original form.
    fn confirm(&self, (injection, reaction): &Suspect) -> Result<Option<Finding>> {
        let every_call = (!injection.must_aim).then(|| Injection { nth: None, ..injection.clone() });
        for injection in every_call.iter().chain([injection]) {
            if self.inject(injection)? == *reaction {
                let (kind, detail) = reaction.clone();
                let mut flags = injection.flag().to_vec();
                if kind == Reaction::Hung && self.policy.limits.timeout.is_none() {
                    flags
                        .extend(["--timeout".into(), format!("{}s", self.baseline.patience().as_secs() + 1)]);
                }
                let Injection { syscall, path, .. } = injection.clone();
                return Ok(Some(Finding { kind, syscall, path, detail, flags }));
            }
        }
        Ok(None)
    }
}

const CRASHES: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE];
