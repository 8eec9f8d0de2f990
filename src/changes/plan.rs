//! Decides what `apply` will do, and finds every reason why it could not, before anything changes.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat, geteuid};

use super::contents::NEVER;
use super::disk::{self, shown};
use super::format::{Change, Mount, State, is_directory};
use super::git::{self, AllowList, Side};
use super::room;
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
    /// Changes in git directories that are left out, since they are not on the allow-list.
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
        let (mut wanted, mut left_out, mut not_allowed) = (Wanted::new(), Vec::new(), HashSet::new());
        if saved.mounts.iter().all(|mount| mount.base.is_some()) && !saved.mounts.is_empty() {
            return Err(Error::new("these are changes to an image or a snapshot, and not to the host")
                .mend("make a patch with `fumehood diff --raw --relative GUESTDIR`"));
        }
        for mount in saved.mounts.iter().filter(|mount| mount.base.is_none()) {
            plan.refuse_unsaved(mount, exclusions);
            let mut allow_list = AllowList::new(&mount.host);
            for change in &mount.changes {
                let path = mount.host.join(&change.path);
                if saved.leaves_out(mount, &change.path, exclusions) {
                    left_out.push(path);
                } else if !with_git_settings && !allow_list.allows(&path, change.after.as_ref().into()) {
                    not_allowed.extend(
                        change.after.as_ref().filter(|after| after.size() > 0).and_then(State::digest),
                    );
                    plan.git_settings.push(shown(&path));
                    left_out.push(path);
                } else if wanted.insert(path.clone(), change).is_some_and(|other| other.after != change.after)
                {
                    plan.refuse(&path, "it was changed in two ways, through two mounts");
                }
            }
        }
        // A file that was moved to a path which is not allowed stays where it is.
        let is_moved = |change: &Change| {
            let digest = change.before.as_ref().and_then(State::digest);
            change.after.is_none() && digest.is_some_and(|digest| not_allowed.contains(digest))
        };
        for (path, _) in wanted.extract_if(.., |_, change| is_moved(change)) {
            plan.git_settings.push(shown(&path));
            left_out.push(path);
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
        plan.obstacles.extend(room::shortages(&plan));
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
        let found = disk::metadata(AT_FDCWD, path)?;
        if !self.is_pending(path, found.as_ref(), change)? {
            return Ok(None);
        }
        let found_directory = found.as_ref().is_some_and(Metadata::is_dir);
        if found_directory && !is_directory(change.after.as_ref()) {
            let names = disk::list(AT_FDCWD, path)?;
            if let Some(name) = names.iter().find(|name| !wanted.contains_key(&path.join(name))) {
                return Err(Error::new(format_args!(
                    "it holds {}, which would be lost",
                    shown(name.as_ref())
                )));
            }
        }
        let only_chmod = found_directory && is_directory(change.after.as_ref());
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

    /// Whether the host still lacks the change. Fails if making it would undo one of the host's.
    fn is_pending(&self, path: &Path, found: Option<&Metadata>, change: &Change) -> Result<bool> {
        let [before, after] = [&change.before, &change.after].map(Option::as_ref);
        let host_has = |state| disk::has_state(path, found, state, NEVER);
        // A directory that both sides made keeps the host's mode.
        let both_made = found.is_some_and(Metadata::is_dir) && is_directory(after) && !is_directory(before);
        if both_made || host_has(after)? {
            return Ok(false);
        }
        // A killed `apply` leaves this between removing a directory and putting a file there, or the reverse.
        let is_halfway = found.is_none() && is_directory(before) != is_directory(after);
        if !change.raced && (is_halfway || host_has(before)?) {
            return Ok(true);
        }
        match git::index_to_keep(self.saved, change, path) {
            Some(Side::Guest) => Ok(true),
            Some(Side::Host) => Ok(false),
            None if change.raced => Err(Error::new("it was changed on the host during the run")),
            None => Err(Error::new("it has changed on the host since the run")),
        }
    }

    fn check_contents(&mut self) {
        let mut checked = HashSet::new();
        for (path, step) in &self.steps {
            if let Some(State::File { size, digest: Some(digest), .. }) = &step.change.after
                && checked.insert((digest, size))
                && let Err(error) = self.saved.verify(digest, *size, None)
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
