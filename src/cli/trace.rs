//! `fumehood trace`.

use std::collections::HashSet;
use std::io::stderr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use super::run;
use crate::audit::{Level, Recorder};
use crate::error::Context;
use crate::front::{console, open_log};
use crate::lab::trace::Printer;
use crate::policy::select;
use crate::{Result, Trap};

#[derive(clap::Args)]
pub struct Args {
    /// Show only these syscalls or @groups
    #[arg(short = 'e', long, value_name = "SYSCALL[,...]")]
    only: Vec<String>,
    /// Write the trace to FILE instead of standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: run::Args,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let mut only = HashSet::new();
    for list in &args.only {
        only.extend(select(list.strip_prefix("trace=").unwrap_or(list))?.iter().map(|row| row.name));
    }
    let mut printing = None;
    let ending = run::run_adjusted(args.run, |policy| {
        let out = match &args.output {
            Some(path) => open_log(path, false, policy)?,
            None => console::duplicate(stderr())?,
        };
        let printer = Printer::new(out, only);
        let failure = printer.failure();
        let spool = Arc::new(Recorder::before(printer)?);
        printing = Some((Arc::clone(&spool), failure));
        *policy =
            policy.clone().trap(Trap::All).on_event(Level::Trace, move |event| spool.record(event.clone()));
        Ok(())
    });
    if let Some((spool, failure)) = printing {
        spool.flush();
        failure.get().map_or(Ok(()), Err).context("cannot write the trace")?;
    }
    ending
}
