//! `fumehood diff` and `fumehood apply`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::{print, say};
use crate::Result;
use crate::changes::diff::{Page, Review, counted};
use crate::changes::{Exclusions, Plan, RawPatch, Saved};
use crate::front::WORK;

/// How many paths of one sort are named before the rest are counted.
const MAX_LISTED: usize = 20;

#[derive(Args)]
struct Selection {
    /// A directory that `run --changes` wrote
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Leave out matching paths and what is in them; a bare name matches at any depth
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Leave out untracked files that .gitignore named before the run
    #[arg(long)]
    exclude_ignored: bool,
}

impl Selection {
    fn open(&self) -> Result<(Saved, Exclusions)> {
        let (saved, mut exclusions) = (Saved::open(&self.directory)?, Exclusions::new(&self.exclude)?);
        if self.exclude_ignored {
            let count = exclusions.add_ignored(&saved);
            say(format_args!("left out {} that git ignores", counted(count as u64, "change")));
        }
        Ok((saved, exclusions))
    }
}

#[derive(Args)]
pub struct DiffArgs {
    #[command(flatten)]
    selection: Selection,
    /// Show only what is beneath this guest directory, and name it from there
    #[arg(long, value_name = "GUESTDIR")]
    relative: Option<PathBuf>,
    /// Show only how many lines changed in each file
    #[arg(long, group = "form")]
    stat: bool,
    /// List the changes as JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Write a patch for `git apply`, with binary files and unescaped control characters; never for a terminal
    #[arg(long, group = "form")]
    raw: bool,
}

#[derive(Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    selection: Selection,
    /// Check everything and list the changes, but make none
    #[arg(long)]
    dry_run: bool,
    /// Also apply what is not history in git directories, such as hooks and configuration, which can make git run any command
    #[arg(long)]
    include_git_config: bool,
}

pub fn diff(args: &DiffArgs) -> Result<ExitCode> {
    let (saved, exclusions) = args.selection.open()?;
    let mut review = Review::new(&saved, &exclusions);
    review.within = args.relative.as_ref().map(|directory| Path::new(WORK).join(directory));
    if args.raw {
        let patch = RawPatch::new(review)?;
        say_some(&patch.notes());
        return print(|out| patch.write(&mut Page { out, colour: false, raw: true }));
    }
    if !args.json {
        say_some(&review.notes());
    }
    let colour =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    print(|out| {
        let page = &mut Page { out, colour, raw: false };
        match args {
            DiffArgs { stat: true, .. } => review.write_stat(page),
            DiffArgs { json: true, .. } => review.write_json(page),
            _ => review.write_patch(page),
        }
    })
}

pub fn apply(args: &ApplyArgs) -> Result<ExitCode> {
    let (saved, exclusions) = args.selection.open()?;
    let plan = Plan::new(&saved, &exclusions, args.include_git_config)?;
    say_some(&plan.obstacles);
    plan.ensure_possible()?;
    if !args.dry_run {
        plan.apply()?;
    }
    print(|out| plan.pending().try_for_each(|(status, path)| writeln!(out, "{status:8} {path}")))?;
    let left_out = |path| {
        format!("left out {path}, through which git can run commands; --include-git-config applies it")
    };
    say_some(&plan.git_settings.iter().map(left_out).collect::<Vec<_>>());
    let in_base = saved.mounts.iter().filter(|mount| mount.base.is_some()).map(|it| it.changes.len() as u64);
    if let count @ 1.. = in_base.sum() {
        say(format_args!("left out {} to the image or snapshot", counted(count, "change")));
    }
    let verb = if args.dry_run { "would apply" } else { "applied" };
    let done = if plan.done > 0 { format!("; the host already had {}", plan.done) } else { String::new() };
    say(format_args!("{verb} {}{done}", counted(plan.pending().len() as u64, "change")));
    Ok(ExitCode::SUCCESS)
}

fn say_some(lines: &[String]) {
    lines.iter().take(MAX_LISTED).for_each(say);
    if lines.len() > MAX_LISTED {
        say(format_args!("and {} more", lines.len() - MAX_LISTED));
    }
}
