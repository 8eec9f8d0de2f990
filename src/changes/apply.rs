//! Carries out a plan. A kill or a power cut at any point leaves a state that a new plan recognises.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, fchownat, symlinkat, unlinkat};

use super::disk::{self, Draft, shown};
use super::flush::Flush;
use super::format::{State, is_directory};
use super::plan::{Plan, Step};
use crate::error::Context;
use crate::{Error, Result};

/// Each draft of a batch holds a descriptor.
const MAX_BATCH: usize = 256;
/// A replaced file takes room beside its draft until the batch ends.
const MAX_REPLACED_BYTES: u64 = 1 << 20;

/// Steps whose drafts are synced together, and only then renamed into place.
type Batch<'a> = Vec<(&'a Path, &'a Step<'a>)>;

impl Plan<'_> {
    /// Makes the changes, unless there is an obstacle.
    pub fn apply(&self) -> Result<()> {
        self.ensure_possible()?;
        self.carry_out().map_err(|error| error.mend("mend that and apply again, which goes on from here"))
    }

    pub fn ensure_possible(&self) -> Result<()> {
        if self.obstacles.is_empty() {
            return Ok(());
        }
        Err(Error::new("nothing was applied").mend("mend the paths above, or leave them out with --exclude"))
    }

    /// Modes of existing directories, which may open the way; removals, deepest first; then the rest.
    fn carry_out(&self) -> Result<()> {
        let flush = &mut Flush::default();
        for (path, step) in self.steps.iter().filter(|(_, step)| step.keeps_directory()) {
            set_directory_mode(AT_FDCWD, path, step, flush).context(shown(path))?;
        }
        for (path, step) in self.steps.iter().rev().filter(|(_, step)| step.removes()) {
            remove(path, step, flush).context(shown(path))?;
        }
        for batch in self.batches() {
            let mut drafts = Vec::new();
            for (path, step) in batch {
                let draft = self.write_draft(path, step, flush).context(shown(path))?;
                if is_directory(step.change.after.as_ref()) {
                    // The next drafts may go into it.
                    publish(draft, path, step, flush).context(shown(path))?;
                } else {
                    drafts.push((draft, path, step));
                }
            }
            flush.sync().context("cannot sync")?;
            for (draft, path, step) in drafts {
                publish(draft, path, step, flush).context(shown(path))?;
            }
        }
        flush.sync().context("cannot sync")
    }

    /// The steps that make something, in order.
    pub(super) fn batches(&self) -> Vec<Batch<'_>> {
        let (mut batches, mut batch, mut replaced) = (Vec::new(), Batch::new(), 0);
        for (path, step) in &self.steps {
            if step.change.after.is_some() && !step.keeps_directory() {
                batch.push((path, step));
                replaced += step.replaces().map_or(0, |old| old.blocks() * 512);
            }
            if batch.len() == MAX_BATCH || replaced >= MAX_REPLACED_BYTES {
                batches.push(std::mem::take(&mut batch));
                replaced = 0;
            }
        }
        batches.push(batch);
        batches
    }

    fn write_draft(&self, path: &Path, step: &Step, flush: &mut Flush) -> io::Result<Draft> {
        let (directory, name) = disk::open_parent(AT_FDCWD, path)?;
        let draft = Draft::new(directory, name);
        let (directory, name) = (&draft.directory, &*draft.name);
        match &step.change.after {
            Some(State::File { mode, size, digest: Some(digest) }) => {
                let file = draft.create(0o600)?;
                self.saved.verify(digest, *size, Some(&file))?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                flush.add(file)?;
            }
            Some(State::Symlink { target }) => symlinkat(target, directory, name)?,
            Some(State::Directory { .. }) => {
                mkdirat(directory, name, Mode::S_IRWXU)?;
                set_directory_mode(directory, name.as_ref(), step, flush)?;
            }
            Some(State::File { digest: None, .. }) | None => {
                return Err(io::Error::other("nothing to write"));
            }
        }
        if let Some(old) = step.replaces() {
            // A replaced file keeps its owner, where this user may see to that.
            let (owner, group) = (Some(old.uid().into()), Some(old.gid().into()));
            let _ = fchownat(directory, name, owner, group, AtFlags::AT_SYMLINK_NOFOLLOW);
        }
        Ok(draft)
    }
}

impl Step<'_> {
    fn found_directory(&self) -> bool {
        self.found.as_ref().is_some_and(Metadata::is_dir)
    }

    fn keeps_directory(&self) -> bool {
        self.found_directory() && is_directory(self.change.after.as_ref())
    }

    /// A rename replaces a file or a symlink in one step; anything else has to be removed first.
    pub(super) fn removes(&self) -> bool {
        let after = self.change.after.as_ref();
        self.found.is_some() && (after.is_none() || self.found_directory() != is_directory(after))
    }

    /// What the rename of the draft replaces.
    pub(super) fn replaces(&self) -> Option<&Metadata> {
        self.found.as_ref().filter(|_| !self.removes())
    }
}

fn publish(draft: Draft, path: &Path, step: &Step, flush: &mut Flush) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    ensure_untouched(&draft.directory, name, step.replaces())?;
    flush.add_directory(&draft.directory)?;
    Ok(draft.publish(name)?)
}

fn remove(path: &Path, step: &Step, flush: &mut Flush) -> io::Result<()> {
    let (directory, name) = disk::open_parent(AT_FDCWD, path)?;
    if step.found_directory() {
        unlinkat(&directory, name, UnlinkatFlags::RemoveDir)?;
    } else {
        ensure_untouched(&directory, name, step.found.as_ref())?;
        unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir)?;
    }
    flush.add_directory(&directory)
}

fn set_directory_mode(from: impl AsFd, path: &Path, step: &Step, flush: &mut Flush) -> io::Result<()> {
    let Some(State::Directory { mode }) = step.change.after else { return Ok(()) };
    let directory = disk::open(from, path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
    // A shared directory stays shared.
    let hosts_own = directory.metadata()?.mode() & (libc::S_ISGID | libc::S_ISVTX);
    directory.set_permissions(Permissions::from_mode(mode | hosts_own))?;
    flush.add(directory)
}

/// A long `apply` leaves time for an edit after the check.
fn ensure_untouched(directory: &File, name: &OsStr, checked: Option<&Metadata>) -> io::Result<()> {
    let stamp = |file: &Metadata| (file.ino(), file.mode(), file.len(), file.mtime(), file.mtime_nsec());
    if disk::metadata(directory, name.as_ref())?.as_ref().map(stamp) == checked.map(stamp) {
        return Ok(());
    }
    Err(io::Error::other("it changed on the host just now"))
}
