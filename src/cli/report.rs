//! `fumehood report`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::audit::LogReader;
use crate::error::Context;
use crate::report::{Page, Report, Severity};
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A log written by --audit
    audit: PathBuf,
    #[command(flatten)]
    wishes: Wishes,
}

// What is to be made of a log.
#[derive(clap::Args)]
#[command(next_help_heading = "The report")]
pub struct Wishes {
    /// Print the report as JSON
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write the findings as SARIF 2.1.0
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Show only what is new since the run of this audit log
    #[arg(long, value_name = "LOG")]
    baseline: Option<PathBuf>,
    /// Exit with 1 if a finding is this severe
    #[arg(long, value_name = "SEVERITY", ignore_case = true)]
    fail_on: Option<Severity>,
}

pub fn execute(Args { audit, wishes }: Args) -> Result<ExitCode> {
    let baseline = wishes.prepare(&audit)?;
    wishes.carry_out(&audit, baseline, wishes.html.is_none())
}

impl Wishes {
    /// Refuses to overwrite a log, and reads the baseline.
    pub fn prepare(&self, log: &Path) -> Result<Option<Report>> {
        for (option, file) in self.outputs() {
            if self.baseline.as_deref().into_iter().chain([log]).any(|log| is_same_file(file, log)) {
                return Err(Error::new(format_args!("{option} would overwrite the audit log"))
                    .mend("give it another name"));
            }
        }
        Ok(self.baseline.as_deref().map(|path| Report::read(LogReader::open(path)?, None)).transpose()?)
    }

    pub fn outputs(&self) -> impl Iterator<Item = (&str, &Path)> {
        [("--html", &self.html), ("--sarif", &self.sarif)]
            .into_iter()
            .filter_map(|(option, file)| Some((option, file.as_deref()?)))
    }

    pub fn has_baseline_at(&self, log: &Path) -> bool {
        self.baseline.as_deref().is_some_and(|baseline| is_same_file(baseline, log))
    }

    pub fn carry_out(&self, log: &Path, baseline: Option<Report>, prints: bool) -> Result<ExitCode> {
        let reader = LogReader::open(log)?;
        let report = match &self.html {
            Some(file) => {
                let page = Page::read(reader, baseline)?;
                File::create(file).and_then(|out| page.write(out)).context(file.display())?;
                page.report
            }
            None => Report::read(reader, baseline)?,
        };
        if let Some(file) = &self.sarif {
            fs::write(file, report.to_sarif(log.as_os_str().as_encoded_bytes())).context(file.display())?;
        }
        let printed = match (prints, self.json) {
            (false, _) => Ok(()),
            (true, true) => writeln!(io::stdout(), "{}", report.to_json()),
            (true, false) => write!(anstream::stdout(), "{report}"),
        };
        if !printed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            printed.context("standard output")?;
        }
        match (self.fail_on, report.gap()) {
            (Some(least), _) if report.severity >= Some(least) => Ok(ExitCode::FAILURE),
            // A guest that floods its log must not pass for that.
            (Some(_), Some(gap)) => Err(Error::new(format_args!("--fail-on has no verdict, since {gap}"))),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    one == other || identity(one).is_some_and(|one| identity(other) == Some(one))
}
