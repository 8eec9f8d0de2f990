//! Works out what the guest saw at a path, and whether the host changed it during the run.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;

use super::baseline::{Baseline, GIT_INDEX};
use super::contents::Contents;
use super::format::{Change, PERMISSIONS, State, is_directory};
use super::keeper::Keeper;
use super::patch::MAX_TEXT;
use super::{disk, git};
use crate::protocol::{Seen, Stamp};

/// What is known of a path as the parent of others.
#[derive(Clone, Copy, Default)]
struct Parent {
    /// The guest saw no directory of the host's there.
    unseen: bool,
    /// The host has removed or swapped the directory, or one above it.
    replaced: bool,
    /// Its ctime lies within the run, as it does once a name in it has come or gone.
    changed: bool,
}

/// One pass over a mount's changes, parents first.
pub struct Comparison<'a> {
    baseline: &'a Baseline,
    resumed: HashMap<&'a Path, &'a Change>,
    parents: HashMap<PathBuf, Parent>,
}

impl<'a> Comparison<'a> {
    pub fn new(baseline: &'a Baseline) -> Self {
        let then = baseline.root.as_ref().and_then(|root| root.metadata().ok());
        let now = disk::metadata(AT_FDCWD, &baseline.mount.host).unwrap_or(None);
        let inode = |root: &Metadata| (root.dev(), root.ino());
        let root = Parent {
            unseen: false,
            replaced: then.as_ref().map(inode) != now.as_ref().map(inode),
            changed: then.is_some_and(|root| baseline.changed_during_run(&root)),
        };
        let resumed = baseline.resumed_mount().into_iter().flat_map(|mount| &mount.changes);
        let resumed = resumed.map(|old| (&*old.path, old)).collect();
        Self { baseline, resumed, parents: [(PathBuf::new(), root)].into() }
    }

    /// Fills in `before` and `raced`. False if there turns out to be nothing to save.
    pub fn complete(&mut self, change: &mut Change, seen: Seen, keeper: &mut Keeper) -> io::Result<bool> {
        let host = self.baseline.mount.host.join(&change.path);
        let now = disk::metadata(AT_FDCWD, &host)?;
        let now = now.as_ref();
        let parent =
            change.path.parent().and_then(|path| self.parents.get(path)).copied().unwrap_or_default();
        let seen = if parent.unseen && matches!(seen, Seen::Unknown) { Seen::Nothing } else { seen };
        let this = self.as_parent(&seen, now, parent);
        if is_directory(change.after.as_ref()) || now.is_some_and(Metadata::is_dir) {
            self.parents.insert(change.path.clone(), this);
        }
        let cancel = keeper.cancel;
        let host_has =
            |state: &Option<State>| disk::has_state(&host, now, state.as_ref(), cancel).unwrap_or(false);
        if host_has(&change.after) {
            return Ok(false);
        }
        change.raced = this.replaced || self.is_raced(&seen, now, parent);
        let resumed = self.resumed.get(&*change.path);
        match resumed {
            Some(old) if host_has(&old.after) => (change.before, change.raced) = (old.after.clone(), false),
            // The guest went on from the resumed version, whatever has become of the host's since.
            Some(old) => {
                change.before.clone_from(&old.before);
                change.raced |= old.raced;
                self.keep_resumed_former(old, keeper);
            }
            None => change.before = self.state_seen(change, seen, now, keeper)?,
        }
        let is_before_known = !matches!(change.before, Some(State::File { digest: None, .. }));
        if git::is_index(&host) && is_before_known && !parent.replaced {
            // `apply` compares what is staged, and can tell a mere refresh from a conflict.
            change.raced = resumed.is_some_and(|old| old.raced);
        }
        change.raced |=
            resumed.is_none() && change.before.is_some() && self.is_beneath_resumed_deletion(&change.path);
        Ok(is_worth_saving(change, now))
    }

    fn as_parent(&self, seen: &Seen, now: Option<&Metadata>, parent: Parent) -> Parent {
        let directory = now.filter(|now| now.is_dir());
        let changed = directory.is_some_and(|now| self.baseline.changed_during_run(now));
        let (unseen, replaced) = match seen {
            // Some filesystems renumber inodes, so another number alone is no proof of another directory.
            Seen::Found { stamp, .. } if file_type(stamp) == libc::S_IFDIR => {
                (false, directory.is_none_or(|now| !is_same_inode(stamp, now) && stamp.ctime != ctime(now)))
            }
            Seen::Found { .. } | Seen::Nothing => (true, false),
            // Moving a directory into place changes the ctime of both it and its parent.
            Seen::Unknown => (false, changed && parent.changed),
        };
        Parent { unseen, replaced: replaced || parent.replaced, changed }
    }

    fn is_raced(&self, seen: &Seen, now: Option<&Metadata>, parent: Parent) -> bool {
        let changed = |now| self.baseline.changed_during_run(now);
        match (seen, now) {
            (Seen::Nothing, _) => now.is_some(),
            (Seen::Found { .. }, None) => true,
            (Seen::Found { stamp, .. }, Some(now)) if now.is_dir() => stamp.mode != now.mode(),
            (Seen::Found { stamp, .. }, Some(now)) => changed(now) || !is_untouched(stamp, now),
            (Seen::Unknown, None) => parent.changed,
            // A name that comes or goes sets both times, and a change of mode only the ctime.
            (Seen::Unknown, Some(now)) if now.is_dir() => changed(now) && ctime(now) != mtime(now),
            (Seen::Unknown, Some(now)) => changed(now),
        }
    }

    /// What the guest saw. A file has no digest if the host no longer has those contents.
    fn state_seen(
        &self,
        change: &Change,
        seen: Seen,
        now: Option<&Metadata>,
        keeper: &mut Keeper,
    ) -> io::Result<Option<State>> {
        let host = self.baseline.mount.host.join(&change.path);
        let (stamp, file) = match (seen, now) {
            (Seen::Nothing, _) | (Seen::Unknown, None) => return Ok(None),
            (Seen::Found { stamp, original }, _) => {
                let file = find_original(&host, &stamp, original.map(|file| file.0.into()), now)?;
                (stamp, file)
            }
            (Seen::Unknown, Some(now)) => {
                let is_original = now.is_file() && !change.raced;
                (stamp_of(&host, now)?, is_original.then(|| disk::open_regular(AT_FDCWD, &host)).transpose()?)
            }
        };
        let mode = stamp.mode & PERMISSIONS;
        let index_at_start = self.baseline.git_index.as_ref().filter(|_| change.path == Path::new(GIT_INDEX));
        Ok(Some(match (file_type(&stamp), stamp.target, file.as_ref().or(index_at_start)) {
            (libc::S_IFDIR, ..) => State::Directory { mode },
            (libc::S_IFLNK, Some(target), _) => State::Symlink { target: target.to_path_buf() },
            (libc::S_IFREG, _, None) => State::File { mode, size: stamp.size, digest: None },
            (libc::S_IFREG, _, Some(file)) => {
                let size = file.metadata()?.len();
                let digest = Contents::new(file, size)?.digest(keeper.cancel)?;
                if size <= MAX_TEXT || git::is_index(&host) {
                    keeper.keep_former(file, size, &digest);
                }
                State::File { mode, size, digest: Some(digest) }
            }
            _ => return Err(io::Error::other("not a regular file")),
        }))
    }

    fn keep_resumed_former(&self, old: &Change, keeper: &mut Keeper) {
        if let Some((saved, _)) = &self.baseline.resumed
            && let Some(State::File { size, digest: Some(digest), .. }) = &old.before
            && let Ok(file) = saved.contents(digest, *size)
        {
            keeper.keep_former(&file, *size, digest);
        }
    }

    /// What the host has put beneath a path where the resumed run left no directory, no guest has seen.
    fn is_beneath_resumed_deletion(&self, path: &Path) -> bool {
        let mut above = path.ancestors().filter_map(|above| self.resumed.get(above));
        above.any(|old| !is_directory(old.after.as_ref()))
    }
}

/// Whether the guest changed anything, once the mode is one that lets the owner read, check again and remove.
fn is_worth_saving(change: &mut Change, now: Option<&Metadata>) -> bool {
    let is_changed = change.before != change.after;
    match &mut change.after {
        Some(State::File { mode, .. }) if is_changed => *mode |= 0o400,
        Some(State::Directory { mode }) if is_changed => *mode |= 0o700,
        _ => {}
    }
    // `--resume` needs a directory that the host has removed, for the changes in it.
    change.before != change.after || is_directory(change.after.as_ref()) && !now.is_some_and(Metadata::is_dir)
}

/// Opens the regular file of `stamp`, if it still has the contents that the guest saw.
///
/// An mtime can be set back, so a new ctime must also have an explanation: a new mode, or the loss of the name.
fn find_original(
    host: &Path,
    stamp: &Stamp,
    kept: Option<File>,
    now: Option<&Metadata>,
) -> io::Result<Option<File>> {
    if file_type(stamp) != libc::S_IFREG {
        return Ok(None);
    }
    let looks_same = |file: &Metadata| (file.len(), mtime(file)) == (stamp.size, stamp.mtime);
    match now.filter(|now| is_same_inode(stamp, now)) {
        Some(now) if is_untouched(stamp, now) => disk::open_regular(AT_FDCWD, host).map(Some),
        Some(now) if looks_same(now) && now.mode() != stamp.mode => {
            Ok(kept.or_else(|| disk::open_regular(AT_FDCWD, host).ok()))
        }
        Some(_) => Ok(None),
        None => Ok(kept.filter(|file| file.metadata().is_ok_and(|file| looks_same(&file)))),
    }
}

fn stamp_of(host: &Path, now: &Metadata) -> io::Result<Stamp> {
    let target = now.is_symlink().then(|| disk::read_link(host)).transpose()?;
    Ok(Stamp {
        dev: now.dev(),
        ino: now.ino(),
        mode: now.mode(),
        size: now.len(),
        mtime: mtime(now),
        ctime: ctime(now),
        target: target.as_deref().map(Into::into),
    })
}

fn is_untouched(stamp: &Stamp, now: &Metadata) -> bool {
    is_same_inode(stamp, now)
        && (stamp.mode, stamp.size, stamp.mtime, stamp.ctime)
            == (now.mode(), now.len(), mtime(now), ctime(now))
}

fn is_same_inode(stamp: &Stamp, now: &Metadata) -> bool {
    (stamp.dev, stamp.ino) == (now.dev(), now.ino())
}

fn file_type(stamp: &Stamp) -> u32 {
    stamp.mode & libc::S_IFMT
}

fn mtime(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

fn ctime(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}
