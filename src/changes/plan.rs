//! Decides what `apply` will do, and finds every reason why it could not, before anything changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{AccessFlags, faccessat, geteuid};

use super::disk::{self, shown};
use super::format::{Change, Mount, State, is_directory};
use super::git::{self, Leaves};
use super::saved::{Saved, lock};
use super::select::Exclusions;
use crate::audit::printable;
use crate::error::Context;
use crate::{Error, Result};

/// A change that is still to be made.
pub(super) struct Step<'a> {
    pub change: &'a Change,
    /// What the check found at the path.
    pub found: Option<Metadata>,
}

/// What applying saved changes comes to on the host as it is now. Its paths are the host's.
pub struct Plan<'a> {
    pub(super) saved: &'a Saved,
    /// Parents come first.
    pub(super) steps: BTreeMap<PathBuf, Step<'a>>,
    /// Why the changes cannot be applied; each names its path.
    pub obstacles: Vec<String>,
    /// Changes to git's hooks and configuration that are left out.
    pub git_settings: Vec<String>,
    /// How many changes the host has already.
    pub done: usize,
}

/// The changes asked for, by host path.
type Wanted<'a> = BTreeMap<PathBuf, &'a Change>;

impl<'a> Plan<'a> {
    pub fn new(saved: &'a Saved, exclusions: &Exclusions, with_git_settings: bool) -> Result<Self> {
        lock(&saved.directory).context(shown(&saved.path))?;
        let mut plan =
            Self { saved, steps: BTreeMap::new(), obstacles: Vec::new(), git_settings: Vec::new(), done: 0 };
        let (mut wanted, mut left_out) = (Wanted::new(), Vec::new());
        for mount in &saved.mounts {
            plan.refuse_unsaved(mount, exclusions);
            for change in &mount.changes {
                let path = mount.host.join(&change.path);
                if saved.leaves_out(mount, &change.path, exclusions) {
                    left_out.push(path);
                } else if !with_git_settings && git::is_setting(&path, leaves(change)) {
                    plan.git_settings.push(shown(&path));
                    left_out.push(path);
                } else if wanted.insert(path.clone(), change).is_some_and(|other| other.after != change.after)
                {
                    plan.refuse(&path, "it was changed in two ways, through two mounts");
                }
            }
        }
        // A directory is not deleted while something in it is to stay.
        for path in left_out.iter().flat_map(|path| path.ancestors()) {
            if wanted.get(path).is_some_and(|change| change.after.is_none()) {
                wanted.remove(path);
            }
        }
        for (path, &change) in &wanted {
            match plan.check(path, change, &wanted) {
                Ok(Some(step)) => _ = plan.steps.insert(path.clone(), step),
                Ok(None) => plan.done += 1,
                Err(reason) => plan.refuse(path, reason),
            }
        }
        plan.check_room();
        if plan.obstacles.is_empty() {
            plan.check_contents();
        }
        Ok(plan)
    }

    /// Each change that is still to be made, as its status and its path.
    pub fn pending(&self) -> impl ExactSizeIterator<Item = (super::ChangeKind, String)> {
        self.steps.iter().map(|(path, Step { change, .. })| {
            let slash = if is_directory(change.after.as_ref().or(change.before.as_ref())) { "/" } else { "" };
            (change.kind(), shown(path) + slash)
        })
    }

    fn refuse(&mut self, path: &Path, reason: impl std::fmt::Display) {
        self.obstacles.push(format!("{}: {reason}", shown(path)));
    }

    /// Applying the rest could delete the only copy of a file that was moved.
    fn refuse_unsaved(&mut self, mount: &Mount, exclusions: &Exclusions) {
        for unsaved in mount.unsaved.iter().filter(|unsaved| !exclusions.cover(mount, &unsaved.path)) {
            let reason = format!("it was not saved ({})", printable(&unsaved.reason));
            self.refuse(&mount.host.join(&unsaved.path), reason);
        }
    }

    /// `None` if the host has the change already.
    fn check(&self, path: &Path, change: &'a Change, wanted: &Wanted) -> Result<Option<Step<'a>>> {
        let parent = path.parent().unwrap_or(path);
        let directory = disk::open_directory(AT_FDCWD, parent);
        match wanted.get(parent) {
            Some(above) if change.after.is_some() && !is_directory(above.after.as_ref()) => {
                return Err(Error::new("the saved changes put it inside something that is not a directory"));
            }
            None if directory.is_err() => {
                return Err(Error::new("its directory is gone or out of reach, or has become a symlink"));
            }
            _ => {}
        }
        let (now, found) = disk::inspect(path)?.unzip();
        if now == change.after {
            return Ok(None);
        }
        if change.raced {
            return Err(Error::new("it was changed on the host during the run"));
        }
        if now != change.before && !is_halfway(now.as_ref(), change) {
            return Err(Error::new("it has changed on the host since the run"));
        }
        if is_directory(now.as_ref()) && !is_directory(change.after.as_ref()) {
            let names = disk::list(AT_FDCWD, path)?;
            if let Some(name) = names.iter().find(|name| !wanted.contains_key(&path.join(name))) {
                return Err(Error::new(format_args!(
                    "it holds {}, which would be lost",
                    shown(name.as_ref())
                )));
            }
        }
        let only_chmod = is_directory(now.as_ref()) && is_directory(change.after.as_ref());
        let is_foreign = |metadata: &Metadata| !geteuid().is_root() && metadata.uid() != geteuid().as_raw();
        let mut needs_owner = only_chmod;
        // A directory that a step makes, or changes the mode of, is writable by then.
        let is_prepared =
            self.steps.get(parent).is_some_and(|above| is_directory(above.change.after.as_ref()));
        if let Some(directory) = directory.ok().filter(|_| !only_chmod && !is_prepared) {
            faccessat(&directory, ".", AccessFlags::W_OK, AtFlags::AT_EACCESS)
                .map_err(std::io::Error::from)
                .context("its directory cannot be written")?;
            let directory = directory.metadata()?;
            needs_owner = directory.mode() & libc::S_ISVTX != 0 && is_foreign(&directory);
        }
        if needs_owner && found.as_ref().is_some_and(is_foreign) {
            return Err(Error::new("it belongs to another user"));
        }
        Ok(Some(Step { change, found }))
    }

    /// Counts what each filesystem has to take beyond what the replaced files give back.
    fn check_room(&mut self) {
        let mut needs: HashMap<u64, (&Path, u64, u64)> = HashMap::new();
        for mount in &self.saved.mounts {
            let Ok(root) = disk::open_directory(AT_FDCWD, &mount.host) else { continue };
            let (Ok(metadata), Ok(space)) = (root.metadata(), fstatvfs(&root)) else { continue };
            // Some filesystems report no size at all.
            let free =
                if space.blocks() == 0 { u64::MAX } else { space.blocks_available() * space.fragment_size() };
            let (_, free, needed) = needs.entry(metadata.dev()).or_insert((&mount.host, free, 0));
            for step in
                mount.changes.iter().filter_map(|change| self.steps.get(&mount.host.join(&change.path)))
            {
                *free = free.saturating_add(step.found.as_ref().map_or(0, |found| found.blocks() * 512));
                if let Some(State::File { size, .. }) = step.change.after {
                    *needed = needed.saturating_add(size);
                }
            }
        }
        for (path, free, needed) in needs.into_values().filter(|(_, free, needed)| needed > free) {
            self.refuse(path, format_args!("the changes need {needed} bytes, and there is room for {free}"));
        }
    }

    fn check_contents(&mut self) {
        let mut checked = HashSet::new();
        for (path, step) in &self.steps {
            if let Some(State::File { size, sha256, .. }) = &step.change.after
                && checked.insert((sha256, size))
                && let Err(error) = self.saved.verify(sha256, *size, None)
            {
                self.obstacles.push(format!(
                    "{}: its saved contents are damaged: {}",
                    shown(path),
                    Error::from(error)
                ));
            }
        }
    }
}

fn leaves(change: &Change) -> Leaves {
    match change.after {
        None | Some(State::Directory { .. }) => Leaves::DirectoryOrNothing,
        Some(State::File { .. }) => Leaves::File,
        Some(State::Symlink { .. }) => Leaves::Symlink,
    }
}

/// Whether a killed `apply` could have left this: a directory without its mode yet, or nothing
/// between removing a directory and putting a file there, or the reverse.
fn is_halfway(now: Option<&State>, change: &Change) -> bool {
    let (was_directory, is_to_be_directory) =
        (is_directory(change.before.as_ref()), is_directory(change.after.as_ref()));
    match now {
        None => was_directory != is_to_be_directory,
        Some(State::Directory { .. }) => !was_directory && is_to_be_directory,
        Some(_) => false,
    }
}
