//! `fumehood policy`.

mod files;
mod fuzz;
mod narrow;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;

use crate::audit::shell_word;
use crate::error::Context;
use crate::lab::pool::Pool;
use crate::lab::trial::Subject;
use crate::{Policy, Result};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Validate a policy file, and list what a run never used
    Check(files::CheckArgs),
    /// Print a Docker or OCI seccomp profile as a policy
    Import(files::ConvertArgs),
    /// Print a policy's syscall rules as a Docker seccomp profile
    Export(files::ConvertArgs),
    /// Run a command, and print the tight policy under which it runs again
    Learn(narrow::LearnArgs),
    /// Take rules away for as long as a command behaves the same, and print what is left
    Minimize(narrow::MinimizeArgs),
    /// Test a command under denials and faults or, with no command, test the policy
    Fuzz(fuzz::Args),
}

pub fn execute(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Check(args) => files::check(args),
        Command::Import(args) => files::import(args),
        Command::Export(args) => files::export(args),
        Command::Learn(args) => narrow::learn(args),
        Command::Minimize(args) => narrow::minimize(args),
        Command::Fuzz(args) => fuzz::execute(args),
    }
}

// The options of the commands that run something many times.
#[derive(clap::Args)]
struct Reruns {
    /// Give every run this file as its standard input, which is otherwise empty
    #[arg(long, value_name = "FILE", requires = "command")]
    input: Option<PathBuf>,
    #[command(flatten)]
    drive: Drive,
    /// How many sandboxes run at a time [default: one for each processor]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Drive {
    /// For a server: once it listens, run this on the host with `sh -c`, and then stop it. $PORT_80 is where port 80 is published
    #[arg(long, value_name = "SCRIPT")]
    drive: Option<String>,
}

impl Reruns {
    fn subject(&self, command: &[OsString]) -> Result<Subject> {
        let read =
            |path: &PathBuf| std::fs::read(path).context(format_args!("cannot read {}", path.display()));
        let input = self.input.as_ref().map_or(Ok(Vec::new()), read)?;
        Ok(Subject { command: command.to_vec(), input, driver: self.drive.drive.clone() })
    }

    fn pool(&self, policy: &Policy) -> Pool {
        let jobs =
            self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        // Two sandboxes cannot have the same port or name.
        let is_single = policy.network.publish.iter().any(|publish| publish.host.port() != 0)
            || policy.lifetime.name.is_some();
        Pool { jobs: if is_single { 1 } else { jobs } }
    }
}

/// Words as a shell reads them, with the values of the policy's secrets masked.
fn command_line(words: impl IntoIterator<Item: Into<OsString>>, policy: &Policy) -> String {
    let given =
        policy.env.iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?).into()));
    let inherited = std::env::vars_os().map(|(name, value)| [name, value].join("=".as_ref()));
    let mut secrets = crate::audit::Secrets::default();
    secrets.add_from_env(&policy.secrets, &given.chain(inherited).collect::<Vec<OsString>>());
    let quote = |word: OsString| {
        let mut text = word.as_encoded_bytes().into();
        secrets.mask_text(&mut text);
        shell_word(&text.to_bytes())
    };
    words.into_iter().map(Into::into).map(quote).collect::<Vec<_>>().join(" ")
}
