//! Runs one command again and again, and tells whether it behaved as it did at first.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::driver::{Driver, NEVER_LISTENED};
use crate::audit::{Event, FileAccess, Level};
use crate::error::Context;
use crate::policy::{Access, Mount, Policy};
use crate::{ChangeKind, Error, Outcome, Result, Sandbox, Status};

const MOST_FILES: usize = 200;
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// A command and its standard input.
pub struct Subject {
    pub command: Vec<OsString>,
    pub input: Vec<u8>,
    /// If it is a server, the script that uses it.
    pub driver: Option<String>,
}

/// How a run ended, with a digest of each of its outputs.
pub struct Behaviour {
    pub outcome: Outcome,
    wall_time: Duration,
    /// Standard output, standard error, then the files. `None` for a file that cannot be read.
    outputs: Vec<Option<u64>>,
    /// What it changed in the writable mounts.
    changes: BTreeMap<PathBuf, ChangeKind>,
}

/// How the command behaves when nothing is in its way.
pub struct Baseline<'a> {
    subject: &'a Subject,
    /// What it writes.
    files: Vec<PathBuf>,
    expected: Behaviour,
    /// Which outputs were the same in every run. The others are not compared.
    steady: Vec<bool>,
    /// The changes that every run made.
    changes: BTreeMap<PathBuf, ChangeKind>,
}

impl Subject {
    /// Runs without changing a file of the host, and then reads `files` inside the sandbox.
    pub fn rehearse(&self, mut policy: Policy, files: &[PathBuf]) -> Result<Behaviour> {
        for mount in policy.mounts.iter_mut().filter(|mount| mount.access == Access::ReadWrite) {
            mount.access = Access::CopyOnWrite;
        }
        let out =
            policy.out.is_some().then(tempfile::tempdir).transpose().context("cannot make a directory")?;
        policy.out = out.as_ref().map(|directory| directory.path().into());
        (policy.changes, policy.base.snapshot, policy.account.log, policy.triage.capture) =
            Default::default();

        let driver = self.driver.as_deref().map(|script| Driver::new(script, &mut policy)).transpose()?;
        let sandbox = Sandbox::new(&policy)?;
        let mut command = sandbox.command("").into_main(&self.command);
        let (status, streams) = match (driver, command.input(&*self.input)) {
            (None, command) => command.output().map(|it| (it.status, [Some(it.stdout), Some(it.stderr)]))?,
            // What a server logs varies, and what its client got is what counts.
            (Some(driver), command) => driver
                .drive(&mut command.start(true)?)
                .map(|it| (it.status, [it.output, Some(Vec::new())]))?,
        };
        let contents = streams.into_iter().chain(files.iter().map(|path| sandbox.read(path).ok()));
        let outputs = contents.map(|bytes| bytes.as_deref().map(digest)).collect();
        let Status { outcome, wall_time, .. } = status;
        // A run that ended the whole sandbox leaves no changes to list, as it leaves no files to read.
        let changes =
            sandbox.changes().into_iter().flatten().map(|change| (change.path, change.kind)).collect();
        Ok(Behaviour { outcome, wall_time, outputs, changes })
    }
}

/// Completes "the command ...".
pub fn ending(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Signaled(_) | Outcome::Policy(_) => format!("was {outcome}"),
        _ => outcome.to_string(),
    }
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

impl<'a> Baseline<'a> {
    /// Runs three times: once under `watched`, which is `policy` with the caller's listeners, and twice plainly.
    pub fn measure(subject: &'a Subject, policy: &Policy, watched: Policy) -> Result<Self> {
        let written = Arc::new(Mutex::new(BTreeSet::new()));
        let sink = Arc::clone(&written);
        let watched = watched.on_event(Level::Access, move |event| {
            let mut files = sink.lock();
            let room = files.len() < MOST_FILES;
            files.extend(written_file(event).filter(|_| room));
        });
        let first = subject.rehearse(watched, &[])?;
        if !matches!(first.outcome, Outcome::Exited(_)) {
            return Err(Error::new(format_args!(
                "the command {} with nothing in its way",
                ending(&first.outcome)
            ))
            .mend("get it to exit under `fumehood run` first"));
        }
        first.outputs[0].ok_or_else(|| Error::new(NEVER_LISTENED))?;
        let files = Vec::from_iter(std::mem::take(&mut *written.lock()));
        let (expected, again) =
            (subject.rehearse(policy.clone(), &files)?, subject.rehearse(policy.clone(), &files)?);
        if expected.outcome != first.outcome || again.outcome != first.outcome {
            return Err(Error::new("the command's exit status differs from run to run")
                .mend("it must be repeatable to be compared"));
        }
        let steady = |(index, output)| {
            again.outputs.get(index) == Some(output)
                && first.outputs.get(index).is_none_or(|first| first == output)
        };
        let steady = expected.outputs.iter().enumerate().map(steady).collect();
        let mut changes = first.changes;
        changes
            .retain(|path, kind| [&expected, &again].iter().all(|run| run.changes.get(path) == Some(kind)));
        Ok(Self { subject, files, expected, steady, changes })
    }

    /// Runs under another policy, with a timeout that only a hang should reach.
    pub fn rerun(&self, policy: Policy) -> Result<Behaviour> {
        let patience = self.patience();
        let timeout = policy.limits.timeout.map_or(patience, |given| given.min(patience));
        self.subject.rehearse(policy.timeout(timeout), &self.files)
    }

    pub fn patience(&self) -> Duration {
        LEAST_PATIENCE + self.expected.wall_time * 10
    }

    pub fn outcome(&self) -> &Outcome {
        &self.expected.outcome
    }

    /// The names of the steady outputs that came out differently.
    pub fn differences(&self, run: &Behaviour) -> Vec<String> {
        self.names(|index| self.steady[index] && run.outputs[index] != self.expected.outputs[index])
    }

    /// Whether a run did what `differences` cannot see: it made the same changes in `mounts`, such as a
    /// deletion or a new directory, and wrote something to each output whose contents vary.
    pub fn leaves_the_same(&self, run: &Behaviour, mounts: &[Mount]) -> bool {
        let is_kept = |path: &PathBuf| mounts.iter().any(|mount| path.starts_with(&mount.guest));
        let is_filled = |output: &Option<u64>| output.is_some_and(|output| output != digest(b""));
        let mut files = self.expected.outputs.iter().zip(&run.outputs).skip(2);
        self.changes.iter().all(|(path, kind)| !is_kept(path) || run.changes.get(path) == Some(kind))
            && files.all(|(expected, output)| is_filled(output) || !is_filled(expected))
    }

    /// A line for each output that cannot be compared, and for a command that fails to begin with.
    pub fn caveats(&self) -> Vec<String> {
        let unsteady = self.names(|index| !self.steady[index]).into_iter();
        let failed =
            (*self.outcome() != Outcome::Exited(0)).then(|| format!("the command {}", self.outcome()));
        unsteady
            .map(|name| format!("{name} differs from run to run, and is not compared"))
            .chain(failed)
            .collect()
    }

    fn names(&self, wanted: impl Fn(usize) -> bool) -> Vec<String> {
        let files = self.files.iter().map(|path| path.display().to_string());
        let names = [STDOUT.into(), STDERR.into()].into_iter().chain(files);
        names.enumerate().filter(|(index, _)| wanted(*index)).map(|(_, name)| name).collect()
    }
}

const STDOUT: &str = "standard output";
pub const STDERR: &str = "standard error";

fn written_file(event: &Event) -> Option<PathBuf> {
    let writes = matches!(event.access, Some(FileAccess::Write | FileAccess::ReadWrite));
    let path = event.new_path.as_ref().or(event.path.as_ref().filter(|_| writes))?.to_path_buf();
    (event.succeeded() && !path.starts_with("/dev") && !path.starts_with("/proc")).then_some(path)
}
