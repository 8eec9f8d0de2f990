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

/// Starts the supervisor before the command line is parsed, if that is a `run` which cannot choose its walls.
pub fn start_early() -> Option<EarlyStart> {
    let mut words = std::env::args_os().skip(1);
    let may_choose_walls =
        |word: OsString| [&b"--walls"[..], b"--policy"].iter().any(|flag| word.as_bytes().starts_with(flag));
    (words.next()? == "run" && !words.any(may_choose_walls)).then(EarlyStart::begin)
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
