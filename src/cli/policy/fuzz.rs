//! `policy fuzz`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use serde::Serialize;

use super::{Reruns, command_line};
use crate::audit::{printable, printable_json};
use crate::cli::options::Options;
use crate::cli::{print, say};
use crate::error::Context;
use crate::lab::generator::{self, Flaw};
use crate::lab::survival::{self, Reaction};
use crate::{Error, Policy, Result};

#[derive(clap::Args)]
pub struct Args {
    /// How many injections to try at most or, with no command, how many sequences to generate
    #[arg(long, value_name = "N", default_value = "200")]
    runs: NonZeroUsize,
    /// Make the calls of a finding about a policy, and print their results
    #[arg(long, value_name = "CALLS", conflicts_with_all = ["command", "runs", "json", "jobs"])]
    replay: Option<String>,
    #[command(flatten)]
    reruns: Reruns,
    /// The program to test, and its arguments
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

/// A finding in words, and the command line that shows it again.
struct Entry {
    headline: String,
    repeat: String,
}

pub fn execute(args: &Args) -> Result<ExitCode> {
    // The fuzzer itself reports a call that gets around a denial, so the usual warning is left out.
    let policy = args.options.quiet_policy()?;
    match &args.replay {
        Some(calls) => {
            let lines = generator::replay(&policy, calls)?;
            print(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}")))
        }
        None if args.command.is_empty() && args.reruns.drive.drive.is_some() => {
            Err(Error::new("--drive needs a server to drive").mend("give its command after --"))
        }
        None if args.command.is_empty() => test_policy(args, &policy),
        None => test_program(args, &policy),
    }
}

fn test_program(args: &Args, policy: &Policy) -> Result<ExitCode> {
    let subject = args.reruns.subject(&args.command)?;
    let report = survival::test(&subject, policy, args.runs.get(), args.reruns.pool(policy))?;
    report.caveats.iter().for_each(|caveat| say(format_args!("warning: {}", printable(caveat))));

    let options =
        command_line(["fumehood".into(), "run".into()].into_iter().chain(args.options.to_flags()?), policy);
    let input = args.reruns.input.iter().map(|file| format!(" < {}", command_line([file], policy)));
    let command = command_line(&args.command, policy) + &input.collect::<String>();
    let entry = |finding: &survival::Finding| {
        let kind = match finding.kind {
            Reaction::Crashed => "crashed",
            Reaction::Hung => "hung",
            Reaction::WrongOutput => "wrong output",
            Reaction::Handled => "handled",
        };
        let place = finding.path.as_ref().map(|path| format!(" on {path}")).unwrap_or_default();
        Entry {
            headline: format!(
                "{kind}: when {} failed{place}, the command {}",
                finding.syscall, finding.detail
            ),
            repeat: format!("{options} {} -- {command}", command_line(&finding.flags, policy)),
        }
    };
    let survival::Report { runs, handled, crashed, hung, wrong_output, untried, .. } = report;
    let mut summary = format!(
        "{runs} runs: {handled} handled, {crashed} crashed, {hung} hung, {wrong_output} with wrong output"
    );
    if untried > 0 {
        summary += &format!("; {untried} more injections need --runs {}", runs + untried);
    }
    conclude(args, &report, &report.findings.iter().map(entry).collect::<Vec<_>>(), &summary)
}

fn test_policy(args: &Args, policy: &Policy) -> Result<ExitCode> {
    let report = generator::test(policy, args.runs.get(), args.reruns.pool(policy))?;
    report.caveats.iter().for_each(|caveat| say(format_args!("warning: {caveat}")));
    let options = args.options.to_flags()?;
    let entry = |finding: &generator::Finding| {
        let kind = match finding.kind {
            Flaw::Hole => "hole",
            Flaw::Verdict | Flaw::Canary | Flaw::Supervisor => "fault in fumehood",
        };
        let words = ["fumehood", "policy", "fuzz"].into_iter().chain(options.iter().map(String::as_str));
        Entry {
            headline: format!("{kind}: {}", finding.detail),
            repeat: command_line(words.chain(["--replay", &finding.calls]), policy),
        }
    };
    let generator::Report { runs, cut_short, twins_tried, .. } = report;
    let summary = format!("{runs} sequences ({cut_short} cut short) and {twins_tried} twins tried");
    conclude(args, &report, &report.findings.iter().map(entry).collect::<Vec<_>>(), &summary)
}

/// Prints the report. The exit status is 1 if it has findings.
fn conclude(args: &Args, report: &impl Serialize, entries: &[Entry], summary: &str) -> Result<ExitCode> {
    let mut json = serde_json::to_value(report).context("cannot write the report")?;
    for (index, entry) in entries.iter().enumerate() {
        json["findings"][index]["repeat"] = entry.repeat.as_str().into();
    }
    print(|out| {
        if args.reruns.json {
            return writeln!(out, "{}", printable_json(format!("{json:#}")));
        }
        for Entry { headline, repeat } in entries {
            writeln!(out, "{}\n    {repeat}\n", printable(headline))?;
        }
        match entries.len() {
            0 => writeln!(out, "No findings. {summary}."),
            1 => writeln!(out, "1 finding. {summary}."),
            count => writeln!(out, "{count} findings. {summary}."),
        }
    })?;
    Ok(if entries.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
