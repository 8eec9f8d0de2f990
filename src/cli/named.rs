//! `fumehood exec` and `fumehood kill`, which act on a sandbox that has a `--name`.

use std::ffi::OsString;
use std::process::ExitCode;

use nix::sys::signal::Signal;

use super::say;
use crate::front::control::{self, Client, Ended};
use crate::policy::variable;
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct ExecArgs {
    /// The sandbox's --name
    name: String,
    /// The working directory [default: the sandbox's]
    #[arg(long, value_name = "PATH")]
    cwd: Option<OsString>,
    /// Set a variable, or pass on yours
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Option<String>)>,
    /// The program, looked up on the guest's PATH, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct KillArgs {
    /// The sandbox's --name
    name: String,
    /// A name such as HUP, or a number
    #[arg(short, long, default_value = "TERM", value_parser = signal)]
    signal: i32,
}

pub fn exec(args: ExecArgs) -> Result<ExitCode> {
    let env = args.env.into_iter().filter_map(|(name, value)| {
        let value = value.map(Into::into).or_else(|| std::env::var_os(&name))?;
        Some((name.into(), value))
    });
    let Ended { status, explanation } = control::exec(&args.name, args.command, env.collect(), args.cwd)?;
    explanation.map(Error::new).into_iter().for_each(say);
    Ok(status.into())
}

pub fn kill(args: &KillArgs) -> Result<ExitCode> {
    Client::connect(&args.name)?.signal(args.signal).map(|()| ExitCode::SUCCESS)
}

pub fn signal(text: &str) -> Result<i32> {
    let name = format!("SIG{}", text.to_ascii_uppercase().trim_start_matches("SIG"));
    let number = text.parse().ok().filter(|number| (1..=libc::SIGRTMAX()).contains(number));
    number.or(name.parse().ok().map(|signal: Signal| signal as i32)).ok_or_else(|| {
        Error::new(format_args!("`{text}` is not a signal")).mend("give a name such as HUP, or a number")
    })
}
