//! Carries out a plan. Each system call leaves the host in a state that a new plan recognises.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, fchownat, symlinkat, unlinkat};

use super::disk::{self, Draft, shown};
use super::format::{State, is_directory};
use super::plan::{Plan, Step};
use crate::error::Context;
use crate::{Error, Result};

impl Plan<'_> {
    /// Makes the changes, unless there is an obstacle.
    pub fn apply(&self) -> Result<()> {
        self.ensure_possible()?;
        self.operations().try_for_each(|(path, operation)| {
            let mend = "mend that and apply again, which goes on from here";
            operation().context(shown(path)).map_err(|error| error.mend(mend))
        })
    }

    pub fn ensure_possible(&self) -> Result<()> {
        if self.obstacles.is_empty() {
            return Ok(());
        }
        Err(Error::new("nothing was applied").mend("mend the paths above, or leave them out with --exclude"))
    }

    /// Modes of existing directories, which may open the way; removals, deepest first; then the rest.
    pub(super) fn operations(&self) -> impl Iterator<Item = (&Path, impl FnOnce() -> io::Result<()>)> {
        let chmods = self.steps.iter().filter(|(_, step)| step.keeps_directory());
        let removals = self.steps.iter().rev().filter(|(_, step)| step.removes());
        let writes =
            self.steps.iter().filter(|(_, step)| !step.keeps_directory() && step.change.after.is_some());
        let phases = chmods.map(|step| (step, false)).chain(removals.map(|step| (step, true)));
        phases.chain(writes.map(|step| (step, false))).map(move |((path, step), removing)| {
            let operation = move || {
                let (directory, name) = disk::open_parent(AT_FDCWD, path)?;
                if removing { remove(&directory, name, step) } else { self.write(&directory, name, step) }
            };
            (path.as_path(), operation)
        })
    }

    fn write(&self, directory: &File, name: &OsStr, step: &Step) -> io::Result<()> {
        let draft = Draft::new(directory, name);
        match &step.change.after {
            Some(State::File { mode, size, sha256 }) => {
                let file = draft.create(0o600)?;
                self.saved.verify(sha256, *size, Some(&file))?;
                file.set_permissions(Permissions::from_mode(*mode))?;
            }
            Some(State::Symlink { target }) => symlinkat(target, directory, &*draft.name)?,
            Some(State::Directory { mode }) => {
                return make_directory(directory, name, *mode, step.keeps_directory());
            }
            None => return Ok(()),
        }
        let replaced = step.found.as_ref().filter(|_| !step.removes());
        if let Some(old) = replaced {
            // A replaced file keeps its owner, where this user may see to that.
            let (owner, group) = (Some(old.uid().into()), Some(old.gid().into()));
            let _ = fchownat(directory, &*draft.name, owner, group, AtFlags::AT_SYMLINK_NOFOLLOW);
        }
        ensure_untouched(directory, name, replaced)?;
        Ok(draft.publish(name)?)
    }
}

impl Step<'_> {
    fn found_directory(&self) -> bool {
        self.found.as_ref().is_some_and(Metadata::is_dir)
    }

    fn keeps_directory(&self) -> bool {
        self.found_directory() && is_directory(self.change.after.as_ref())
    }

    /// A rename replaces a file or a symlink at one stroke; anything else has to go first.
    fn removes(&self) -> bool {
        let after = self.change.after.as_ref();
        self.found.is_some() && (after.is_none() || self.found_directory() != is_directory(after))
    }
}

fn remove(directory: &File, name: &OsStr, step: &Step) -> io::Result<()> {
    if step.found_directory() {
        return Ok(unlinkat(directory, name, UnlinkatFlags::RemoveDir)?);
    }
    ensure_untouched(directory, name, step.found.as_ref())?;
    Ok(unlinkat(directory, name, UnlinkatFlags::NoRemoveDir)?)
}

fn make_directory(parent: &File, name: &OsStr, mode: u32, exists: bool) -> io::Result<()> {
    if !exists {
        mkdirat(parent, name, Mode::S_IRWXU)?;
    }
    let directory = disk::open(parent, name.as_ref(), OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
    // A shared directory stays shared.
    let hosts_own = directory.metadata()?.mode() & (libc::S_ISGID | libc::S_ISVTX);
    directory.set_permissions(Permissions::from_mode(mode | hosts_own))
}

/// A long `apply` leaves time for an edit after the check.
fn ensure_untouched(directory: &File, name: &OsStr, checked: Option<&Metadata>) -> io::Result<()> {
    let stamp =
        |metadata: &Metadata| (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec());
    if disk::metadata(directory, name.as_ref())?.as_ref().map(stamp) == checked.map(stamp) {
        return Ok(());
    }
    Err(io::Error::other("it changed on the host just now"))
}
