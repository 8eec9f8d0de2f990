//! The `fumehood` command line.

mod batch;
mod changes;
mod doctor;
mod image;
mod inspect;
mod interrupt;
mod job_format;
mod manual;
#[cfg(feature = "mcp")]
mod mcp;
mod named;
mod options;
mod policy;
mod ps;
mod report;
mod result_file;
mod run;
mod serve;
mod syscalls;
mod termination;
mod trace;
mod worktree;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::{Error, Result};

/// Runs untrusted programs in a sandbox that needs no root, daemon or namespaces.
#[derive(Parser)]
#[command(name = "fumehood", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command in a new sandbox, and destroy it
    Run(run::Args),
    /// Run a command, and print each of its syscalls as strace would
    Trace(trace::Args),
    /// Run a suspicious command among decoys, and report what it did
    ///
    /// Its defaults differ from those of `run`, which are shown below: --net decoy, --decoy-secrets, --wait all,
    /// --timeout 60s, and a log and captures in a new temporary directory.
    Inspect(inspect::Args),
    /// List your sandboxes that have a --name, with what they use
    Ps(ps::Args),
    /// Run a command in a named sandbox, under its policy
    Exec(named::ExecArgs),
    /// Signal the main process of a named sandbox
    Kill(named::KillArgs),
    /// Pull, list and remove container images
    #[command(subcommand)]
    Image(image::Command),
    /// Show what `run --changes` saved
    Diff(changes::DiffArgs),
    /// Carry out on the host what `run --changes` saved
    Apply(changes::ApplyArgs),
    /// Show what a program did and tried, from its audit log
    Report(report::Args),
    /// Check, convert, learn, minimize and fuzz policies
    #[command(subcommand)]
    Policy(Box<policy::Command>),
    /// Show how each syscall is handled, and why
    Syscalls(syscalls::Args),
    /// Show what this host offers, which limits are exact, and how to get the rest
    Doctor(doctor::Args),
    /// Run JSON Lines of jobs, each in its own sandbox, and print their results
    Batch(batch::Args),
    /// Serve one sandbox over the Model Context Protocol, on standard input and output
    #[cfg(feature = "mcp")]
    Mcp(mcp::Args),
    /// Print a completion script for a shell
    Completions(manual::CompletionsArgs),
    /// Print the man page
    Man(manual::ManArgs),
    /// Hold a sandbox open for the Python package
    #[command(hide = true)]
    Serve(serve::Args),
}

impl Command {
    fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Inspect(args) => inspect::execute(args),
            Self::Ps(args) => ps::execute(&args),
            Self::Exec(args) => named::exec(args),
            Self::Kill(args) => named::kill(&args),
            Self::Image(command) => image::execute(command),
            Self::Policy(command) => policy::execute(&command),
            Self::Syscalls(args) => syscalls::execute(&args),
            Self::Batch(args) => batch::run(args),
            #[cfg(feature = "mcp")]
            Self::Mcp(args) => mcp::run(args),
            Self::Completions(args) => manual::completions(args),
            Self::Man(args) => manual::man(args),
            Self::Serve(args) => serve::run(args),
            Self::Doctor(args) => doctor::execute(args),
            Self::Trace(args) => trace::execute(args),
            Self::Report(args) => report::execute(args),
            Self::Diff(args) => changes::diff(&args),
            Self::Apply(args) => changes::apply(&args),
        }
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    // No guest may read or trace this process, which holds the user's environment and terminal.
    let _ = nix::sys::prctl::set_dumpable(false);
    crate::kernel::logging::init();
    crate::host::name_service::use_only_built_in();
    crate::host::launch::limit_heaps(1);
    crate::host::launch::make_room_for_descriptors(io::stderr().as_fd());
    let _early = run::start_early();
    let ended = match Cli::try_parse() {
        Ok(cli) => cli.command.execute(),
        Err(error) => explain_usage(&error).inspect_err(result_file::salvage),
    };
    ended.unwrap_or_else(|error| {
        say(&error);
        error.status().into()
    })
}

/// Writes to standard output. A reader that has seen enough is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Writes one of fumehood's own lines to standard error, unless nobody is reading that.
fn say(line: impl Display) {
    let mut stderr = std::io::stderr();
    if crate::front::can_write(stderr.as_fd(), Duration::from_millis(200)) {
        let _ = stderr.write_all(format!("fumehood: {line}\n").as_bytes());
    }
}

/// Prints help that was asked for, and folds clap's report of a mistake into one line.
fn explain_usage(error: &clap::Error) -> Result<ExitCode> {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return Ok(if error.use_stderr() { 125.into() } else { ExitCode::SUCCESS });
    }
    let report = error.render().to_string();
    let parts: Vec<String> = report
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more information"))
        .map(|part| part.trim().trim_start_matches("error: ").trim_start_matches("tip: "))
        .map(|part| part.lines().map(str::trim).collect::<Vec<_>>().join(" "))
        .collect();
    let mistake = Error::new(parts.join("; "));
    let has_mend = parts.len() > 1 || error.kind() == ErrorKind::ValueValidation;
    Err(if has_mend { mistake } else { mistake.mend("see --help") })
}
