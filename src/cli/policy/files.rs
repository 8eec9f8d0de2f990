//! `policy check`, `policy import` and `policy export`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use crate::audit::{printable, printable_json};
use crate::cli::{print, say};
use crate::error::Context;
use crate::kernel::arch;
use crate::lab::profile::{self, Converted};
use crate::lab::unused;
use crate::policy::{Remarks, read_text};
use crate::{Policy, Result};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// A policy file
    file: PathBuf,
    /// List what the policy allows and the run of this audit log never used
    #[arg(long, value_name = "AUDIT")]
    against: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ConvertArgs {
    /// The file to convert; what is dropped or approximated is named on standard error
    file: PathBuf,
}

pub fn check(args: &CheckArgs) -> Result<ExitCode> {
    let policy = Policy::from_file(&args.file)?;
    policy.to_rules()?;
    let warnings = warnings(&policy);
    let unused = args.against.as_deref().map(|log| unused::find(&policy, log)).transpose()?;
    if args.json {
        let report = json!({ "warnings": warnings, "unused": unused });
        return print(|out| writeln!(out, "{}", printable_json(format!("{report:#}"))));
    }
    let caveats = unused.iter().flat_map(|unused| &unused.caveats).copied();
    for warning in warnings.iter().map(String::as_str).chain(caveats) {
        say(format_args!("warning: {}", printable(warning)));
    }
    print(|out| match unused.as_ref().map(unused::Unused::lists) {
        None => writeln!(out, "{} is valid", args.file.display()),
        Some(lists) if lists.is_empty() => {
            writeln!(out, "The log shows nothing that is allowed and never used.")
        }
        Some(lists) => {
            writeln!(out, "Allowed and never used:")?;
            lists
                .iter()
                .try_for_each(|(what, items)| writeln!(out, "  {what}: {}", printable(items.join(", "))))
        }
    })
}

/// Warnings about settings that are valid, but probably mistakes.
fn warnings(policy: &Policy) -> Vec<String> {
    let missing = policy.mounts.iter().filter(|mount| !mount.host.exists());
    let has_effect = |row| policy.syscalls.may_allow(row) || (policy.imported && row.always_denied());
    // A rule without rows is for the other processor.
    let native = policy.syscalls.allow.iter().filter(|rule| rule.rows().next().is_some());
    let futile = native.filter(|rule| !rule.rows().any(has_effect));
    (policy.syscalls.open_twins().into_iter())
        .chain(missing.map(|mount| format!("{} does not exist here", mount.host.display())))
        .chain(
            futile.map(|rule| format!("allowing {rule} has no effect, since the table or `deny` refuses it")),
        )
        .collect()
}

pub fn import(args: &ConvertArgs) -> Result<ExitCode> {
    let Converted { value, notes } = profile::import(&read_text(&args.file)?).context(args.file.display())?;
    notes.iter().for_each(|note| say(printable(note)));
    let heading = format!("Imported from {}, for {} and no capabilities.", args.file.display(), arch::NAME);
    print(|out| write!(out, "{}", value.to_toml(&heading, &Remarks::new())))
}

pub fn export(args: &ConvertArgs) -> Result<ExitCode> {
    let Converted { value, notes } = profile::export(&Policy::from_file(&args.file)?);
    notes.iter().for_each(say);
    print(|out| writeln!(out, "{value}"))
}
