//! Shell completions and man pages, made from the command line's own definition.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, print};
use crate::Result;
use crate::error::Context;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for each command into this directory, instead of printing the main one
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
}

pub fn completions(args: CompletionsArgs) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "fumehood", &mut script);
    print(|out| out.write_all(&script))
}

pub fn man(args: ManArgs) -> Result<ExitCode> {
    let Some(directory) = args.directory else {
        return print(|out| clap_mangen::Man::new(Cli::command().disable_help_subcommand(true)).render(out));
    };
    let written = std::fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory));
    written.context(format_args!("cannot write to {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
