//! `policy learn` and `policy minimize`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::Value;

use super::{Drive, Reruns, command_line};
use crate::audit::{printable, printable_json};
use crate::cli::interrupt::Interrupts;
use crate::cli::options::Options;
use crate::cli::{print, say};
use crate::error::Context;
use crate::lab::driver::{Driver, NEVER_LISTENED};
use crate::lab::learn::{Learned, Learner};
use crate::lab::minimize::{self, Minimized};
use crate::lab::trial::ending;
use crate::policy::Remarks;
use crate::{Command, Error, Outcome, Policy, Result, Stdio};

#[derive(clap::Args)]
pub struct LearnArgs {
    /// Run the command this many times, and allow what any of the runs did
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    /// Also allow what an earlier learned policy does, as far as the options allow it
    #[arg(long, value_name = "FILE")]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    drive: Drive,
    /// Print the policy as JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments; its output goes to standard error
    #[arg(required_unless_present = "policy", trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct MinimizeArgs {
    #[command(flatten)]
    reruns: Reruns,
    /// The program and its arguments
    #[arg(required_unless_present = "policy", trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

pub fn learn(args: &LearnArgs) -> Result<ExitCode> {
    let given = args.options.policy()?;
    let words = given.command_or(&args.command)?;
    let mut learner = Learner::new(&given);
    for path in &args.merge {
        let refused = learner
            .merge(&Policy::from_file(path)?)
            .context(format_args!("cannot merge {}", path.display()))?;
        if !refused.is_empty() {
            say(format_args!(
                "warning: left out what the options do not allow: {}",
                printable(refused.join(", "))
            ));
        }
    }
    let interrupts = Interrupts::catch(given.lifetime.is_service)?;
    let mut finished = true;
    for _ in 0..args.runs.get() {
        let mut policy = learner.watch(given.clone());
        let driver =
            args.drive.drive.as_deref().map(|script| Driver::new(script, &mut policy)).transpose()?;
        let mut command = Command::with_policy("", policy).into_main(&words);
        command.stdin(Stdio::inherit()).stdout(io::stderr().as_fd().try_clone_to_owned()?);
        let mut child = interrupts.spawn(&mut command)?;
        let driven = driver.map(|driver| driver.drive(&mut child)).transpose()?;
        match driven.as_ref().map(|driven| &driven.output) {
            Some(Some(output)) => io::stderr().write_all(output)?,
            Some(None) => return Err(Error::new(NEVER_LISTENED)),
            None => {}
        }
        let outcome = driven.map_or_else(|| child.wait(), |driven| Ok(driven.status))?.outcome;
        if outcome != Outcome::Exited(0) {
            let ending = ending(&outcome);
            say(format_args!("warning: the command {ending}, so the policy may lack what a whole run needs"));
        }
        finished &= matches!(outcome, Outcome::Exited(_));
        if interrupts.happened() {
            break;
        }
    }
    let Learned { policy, remarks, notes } = learner.finish()?;
    let heading = format!("Learned from: {}", command_line(&words, &given));
    notes.iter().for_each(|note| say(printable(note)));
    print_policy(&policy.to_toml(&heading, &remarks), args.json)?;
    Ok(if finished { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn minimize(args: &MinimizeArgs) -> Result<ExitCode> {
    let given = args.options.policy()?;
    let subject = args.reruns.subject(&given.command_or(&args.command)?)?;
    let Minimized { policy, removed, caveats } =
        minimize::minimize(&subject, &given, args.reruns.pool(&given))?;
    caveats.iter().for_each(|caveat| say(format_args!("warning: {}", printable(caveat))));
    let heading = format!(
        "Minimized for: {}\nRules taken away with no change in its exit status or output: {removed}.",
        command_line(&subject.command, &given)
    );
    print_policy(&policy.to_toml(&heading, &Remarks::new()), args.reruns.json)
}

fn print_policy(toml: &str, as_json: bool) -> Result<ExitCode> {
    if as_json {
        let keys: Value = toml::from_str(toml).context("cannot write the policy")?;
        return print(|out| writeln!(out, "{}", printable_json(format!("{keys:#}"))));
    }
    print(|out| write!(out, "{toml}"))
}
