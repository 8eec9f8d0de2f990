//! `fumehood run`.

use std::ffi::OsString;
use std::io::{IsTerminal, stderr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use super::options::Options;
use super::result_file::ResultFile;
use super::{say, worktree};
use crate::front::console;
use crate::front::site::EarlyStart;
use crate::policy::Publish;
use crate::{Policy, Result};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub options: Options,
    /// Write how the run ended to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    pub result: Option<PathBuf>,
    /// The program, looked up on the guest's PATH, and its arguments [default: the policy's `command`, or the image's]
    #[arg(required_unless_present_any = ["policy", "image", "from"], trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

/// Starts the supervisor before the command line is parsed, if it is sure to want the default walls.
pub fn start_early() -> Option<EarlyStart> {
    is_run_with_default_walls(std::env::args_os().skip(1)).then(EarlyStart::begin)
}

/// Whoever asks for no walls may be on a host that punishes the mere attempt at a namespace.
fn is_run_with_default_walls(mut words: impl Iterator<Item = OsString>) -> bool {
    let may_choose_walls = |word: OsString| {
        ["--walls", "--policy"].iter().any(|flag| word.as_bytes().starts_with(flag.as_bytes()))
    };
    words.next().is_some_and(|command| command == "run") && !words.any(may_choose_walls)
}

pub fn run(args: Args) -> Result<ExitCode> {
    run_adjusted(args, |_| Ok(()))
}

/// Runs the command under the policy of the options, as `adjust` leaves it.
pub fn run_adjusted(args: Args, adjust: impl FnOnce(&mut Policy) -> Result<()>) -> Result<ExitCode> {
    let result = args.result.as_deref().map(ResultFile::create).transpose()?;
    let ending = args.options.policy().and_then(|mut policy| {
        adjust(&mut policy)?;
        // A script pays nothing for hints unless it asks for the result, and sees nothing unexpected.
        let is_watched = stderr().is_terminal();
        let policy = policy.hints(is_watched || result.is_some());
        let status =
            console::run(&policy, policy.command_or(&args.command)?, |open| say_ports(&policy, open))?;
        status.notices.iter().for_each(say);
        status.explanation(&policy).into_iter().for_each(say);
        if !status.success() {
            worktree::advice(&policy).for_each(say);
        }
        if is_watched {
            status.hints().iter().for_each(|line| say(format_args!("hint: {line}")));
        }
        Ok(status)
    });
    let recorded = result.map_or(Ok(()), |file| file.write(ending.as_ref()));
    let status = ending?;
    recorded.map(|()| status.outcome.status().into())
}

/// Says which host ports were picked, since the user could not know.
pub fn say_ports(policy: &Policy, published: &[Publish]) {
    for (_, open) in policy.network.publish.iter().zip(published).filter(|(asked, _)| asked.host.port() == 0)
    {
        say(format_args!("port {} is published at {}", open.guest_port, open.host));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_that_cannot_have_chosen_its_walls_starts_early() {
        let starts_early = |line: &str| is_run_with_default_walls(line.split_whitespace().map(Into::into));
        assert!(starts_early("run --memory 1G -- true"));
        for line in ["", "batch", "run --walls none true", "run --walls=none true", "run --policy=own.toml"] {
            assert!(!starts_early(line), "{line}");
        }
    }
}
