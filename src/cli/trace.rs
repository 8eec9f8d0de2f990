//! `fumehood trace`.

use std::io::stderr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use parking_lot::Mutex;

use super::run;
use crate::audit::{Level, Recorder};
use crate::error::Context;
use crate::front::{console, open_log};
use crate::lab::trace::{Printer, Selection};
use crate::policy::select;
use crate::{Error, Result, Trap};

#[derive(clap::Args)]
pub struct Args {
    /// Show only these syscalls or @groups or, after a `!`, all others
    #[arg(short = 'e', long, value_name = "[!]SYSCALL[,...]")]
    only: Vec<String>,
    /// Show this many bytes of each string and buffer, at most 4096 [default: 32]
    #[arg(short = 's', long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=4096))]
    string_limit: Option<u16>,
    /// Print how often each syscall was made and failed, instead of the calls
    #[arg(short = 'c', long)]
    summary_only: bool,
    /// Accepted as in strace; every process is followed anyway
    #[arg(short = 'f', long, action = clap::ArgAction::Count)]
    follow_forks: u8,
    /// Write the trace to FILE instead of standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: run::Args,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let mut selection = Selection::default();
    for list in args.only.iter().map(|list| list.strip_prefix("trace=").unwrap_or(list)) {
        let (list, names) = match list.strip_prefix('!') {
            Some(rest) => (rest, &mut selection.except),
            None => (list, &mut selection.only),
        };
        if list.contains('!') {
            return Err(Error::new("in -e, `!` goes first and negates the whole list")
                .mend("give it a -e of its own"));
        }
        names.extend(select(list)?.iter().map(|row| row.name));
    }
    let mut printing = None;
    let ending = run::run_adjusted(args.run, |policy| {
        let out = match &args.output {
            Some(path) => open_log(path, false, policy)?,
            None => console::duplicate(stderr())?,
        };
        let printer = Arc::new(Mutex::new(Printer::new(out, selection, args.summary_only)));
        let shared = Arc::clone(&printer);
        let spool = Arc::new(Recorder::start(move |events| shared.lock().print(&events))?);
        printing = Some((Arc::clone(&spool), printer));
        policy.account.shown_bytes = args.string_limit.map(usize::from);
        *policy =
            policy.clone().trap(Trap::All).on_event(Level::Trace, move |event| spool.record(event.clone()));
        Ok(())
    });
    if let Some((spool, printer)) = printing {
        spool.flush();
        printer.lock().finish().context("cannot write the trace")?;
    }
    ending
}
