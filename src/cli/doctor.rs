//! `fumehood doctor`: what this host offers, and how to get the rest.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use crate::error::Context;
use crate::front::site::survey::{Finding, Status, survey};
use crate::{Command, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    /// Whether a sandbox can run.
    ready: bool,
    walls: Vec<&'static str>,
    exact_limits: Vec<&'static str>,
    sampled_limits: Vec<&'static str>,
    checks: Vec<Finding>,
}

/// Each limit that a result can call exact, with the check that it needs to be so.
const LIMITS: [(&str, Option<&str>); 4] =
    [("memory", Some("cgroup")), ("disk", Some("tmpfs")), ("pids", None), ("max-output", None)];

/// Exits with 1 if no sandbox can run here.
pub fn execute(args: Args) -> Result<ExitCode> {
    let mut checks = survey();
    checks.push(trial());
    let report = Report::of(checks);
    let text =
        if args.json { serde_json::to_string(&report).context("cannot write JSON")? } else { report.text() };
    writeln!(std::io::stdout(), "{text}").context("cannot write the report")?;
    Ok(if report.ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Finds what no probe can, such as a security module's objections.
fn trial() -> Finding {
    match Command::new("true").timeout(Duration::from_secs(20)).output().map(|output| output.status) {
        Ok(status) if status.success() => Finding::new("trial", Status::Ok, "a sandbox ran `true`"),
        Ok(status) => Finding::new("trial", Status::Failed, format_args!("`true` {}", status.outcome)),
        Err(error) => Finding::new("trial", Status::Failed, error),
    }
}

impl Report {
    fn of(checks: Vec<Finding>) -> Self {
        let has = |name: &str| checks.iter().any(|check| check.name == name && check.status == Status::Ok);
        let limits = |exact| {
            LIMITS.iter().filter(move |(_, need)| need.is_none_or(has) == exact).map(|(limit, _)| *limit)
        };
        Self {
            version: 1,
            ready: checks.iter().all(|check| check.status != Status::Failed),
            walls: ["namespaces", "landlock"].into_iter().filter(|wall| has(wall)).collect(),
            exact_limits: limits(true).collect(),
            sampled_limits: limits(false).chain(["cpu-time"]).collect(),
            checks,
        }
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for check in &self.checks {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Absent => "absent",
                Status::Failed => "FAILED",
            };
            _ = writeln!(text, "{status:7}{:18}{}", check.name, check.detail);
            if let Some(mend) = check.mend {
                _ = writeln!(text, "{:25}mend: {mend}", "");
            }
        }
        if !self.ready {
            return text + "\nNo sandbox can run here until what FAILED is mended.";
        }
        let walls = if self.walls.is_empty() { "none".into() } else { self.walls.join(", ") };
        let (exact, sampled) = (self.exact_limits.join(", "), self.sampled_limits.join(", "));
        format!(
            "{text}\nSandboxes run here. Outer walls: {walls}. Exact limits: {exact}. Sampled limits: {sampled}."
        )
    }
}
