//! `fumehood report`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::audit::LogReader;
use crate::error::Context;
use crate::report::{Page, Report};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A log written by --audit
    audit: PathBuf,
    /// Print the report as JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let log = LogReader::open(&args.audit)?;
    match args.html {
        Some(file) if is_same_file(&file, &args.audit) => {
            return Err(Error::new("--html would overwrite the audit log").mend("give the page another name"));
        }
        Some(file) => {
            let page = Page::read(log)?;
            File::create(&file).and_then(|out| page.write(out)).context(file.display())?;
        }
        None => {
            let report = Report::read(log)?;
            let printed = if args.json {
                writeln!(io::stdout(), "{}", report.to_json())
            } else {
                write!(anstream::stdout(), "{report}")
            };
            if !printed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
                printed.context("standard output")?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| identity(other) == Some(one))
}
