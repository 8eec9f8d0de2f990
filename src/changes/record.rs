//! Turns the entries that the supervisor exports into the changes to one mount.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::AT_FDCWD;

use super::baseline::Baseline;
use super::compare::Comparison;
use super::disk;
use super::format::{Change, Dropped, Mount, PERMISSIONS, State, Unsaved, is_entry_path, is_link_target};
use super::keeper::Keeper;
use crate::Error;
use crate::protocol::{Content, Entry, MAX_ENTRY_PATH, Seen};

pub struct Recorder<'a> {
    baseline: &'a Baseline,
    /// Whether the guest could not see the host's file at this guest path.
    is_hidden: &'a dyn Fn(&Path) -> bool,
    paths: BTreeMap<PathBuf, GuestSide>,
    /// Paths beneath which the guest has nothing of the host's that `paths` does not list.
    replaced: HashSet<PathBuf>,
    unsaved: BTreeMap<PathBuf, String>,
    dropped: Option<Dropped>,
}

struct GuestSide {
    after: Option<State>,
    modified: Option<SystemTime>,
    seen: Seen,
}

impl<'a> Recorder<'a> {
    pub fn new(baseline: &'a Baseline, is_hidden: &'a dyn Fn(&Path) -> bool) -> Self {
        let (paths, replaced, unsaved, dropped) = Default::default();
        Self { baseline, is_hidden, paths, replaced, unsaved, dropped }
    }

    pub fn record(&mut self, entry: Entry, keeper: &mut Keeper) {
        let single_file = self.baseline.mount.single_file;
        let path = if single_file { self.baseline.file_name.clone() } else { entry.path.to_path_buf() };
        let target_length =
            if let Content::Symlink { target } = &entry.content { target.as_str().len() } else { 0 };
        if !keeper.has_room_for_name(path.as_os_str().len() + target_length) {
            return self.lose(PathBuf::new(), "there are too many changes");
        }
        if !is_entry_path(&path) {
            let reason =
                if let Content::Lost { reason } = &entry.content { reason } else { "a name is impossible" };
            return self.lose(PathBuf::new(), reason);
        }
        // The guest does not look up the host's names in a directory that it has replaced.
        let was_looked_up = !single_file && !path.parent().is_some_and(|above| self.replaced.contains(above));
        let seen = match entry.seen {
            Seen::Nothing if !was_looked_up => Seen::Unknown,
            seen => seen,
        };
        let host_size = match &seen {
            Seen::Found { stamp, .. } => stamp.size,
            _ => self.baseline.former.as_ref().map_or(0, |former| former.size(&path)),
        };
        if entry.loses_attributes {
            self.dropped.get_or_insert_with(|| Dropped { first: path.clone(), count: 0 }).count += 1;
        }
        let replaces = !matches!(entry.content, Content::Directory { whole: false, .. });
        let (after, modified) = match entry.content {
            Content::Gone | Content::Special => (None, None),
            Content::Directory { mode, .. } => (Some(State::Directory { mode: mode & PERMISSIONS }), None),
            Content::Symlink { target } => match target.to_path_buf() {
                target if is_link_target(&target) => (Some(State::Symlink { target }), None),
                _ => return self.lose(path, "its target is impossible"),
            },
            Content::File { mode, modified, bytes } => match keeper.keep(&bytes.0.into(), host_size) {
                Ok((size, digest)) => (
                    Some(State::File { mode: mode & PERMISSIONS, size, digest: Some(digest) }),
                    Some(modified),
                ),
                Err(error) => return self.lose(path, Error::from(error)),
            },
            Content::Lost { reason } => return self.lose(path, reason),
        };
        if replaces {
            self.replaced.insert(path.clone());
        }
        self.paths.insert(path, GuestSide { after, modified, seen });
    }

    /// The changes are in the order of their paths. `unsaved` has only what this run lost.
    pub fn finish(mut self, keeper: &mut Keeper) -> io::Result<Mount> {
        let staying = self.list_deletions(keeper)?;
        let mut mount = Mount { dropped_attributes: self.dropped.take(), ..self.baseline.mount.clone() };
        let mut comparison = Comparison::new(self.baseline);
        for (path, GuestSide { after, modified, seen }) in std::mem::take(&mut self.paths) {
            (keeper.cancel)()?;
            let stays = after.is_none() && staying.contains(&path);
            let mut change = Change { path, before: None, after, raced: false, modified };
            let is_change = match &self.baseline.former {
                Some(former) => former.complete(&mut change, keeper),
                None => comparison.complete(&mut change, seen, keeper),
            };
            match is_change {
                _ if stays => {}
                Ok(true) => mount.changes.push(change),
                Ok(false) => {}
                Err(error) => self.lose(change.path, format_args!("on the host: {}", Error::from(error))),
            }
        }
        (keeper.cancel)()?;
        mount.unsaved = self.unsaved.into_iter().map(|(path, reason)| Unsaved { path, reason }).collect();
        Ok(mount)
    }

    fn lose(&mut self, path: PathBuf, reason: impl ToString) {
        self.unsaved.entry(path).or_insert_with(|| reason.to_string().chars().take(200).collect());
    }

    /// Adds each host file beneath what the guest replaced. Returns the paths that must not be deleted: what is
    /// hidden, special or unsaved, and the directories above.
    fn list_deletions(&mut self, keeper: &Keeper) -> io::Result<HashSet<PathBuf>> {
        let mut queue: Vec<PathBuf> = self.replaced.drain().collect();
        let (mut visited, mut staying) = (HashSet::new(), Vec::new());
        while let Some(path) = queue.pop() {
            (keeper.cancel)()?;
            if self.unsaved.contains_key(&path) || !visited.insert(path.clone()) {
                continue;
            }
            match self.visit(&path, &mut queue) {
                Ok(true) => {}
                Ok(false) => staying.push(path),
                Err(error) => self.lose(path, format_args!("on the host: {}", Error::from(error))),
            }
        }
        Ok(staying
            .iter()
            .chain(self.unsaved.keys())
            .flat_map(|path| path.ancestors())
            .map(Into::into)
            .collect())
    }

    /// Notes one replaced host path, and queues what is in it. False if it has to stay.
    fn visit(&mut self, path: &Path, queue: &mut Vec<PathBuf>) -> io::Result<bool> {
        let mount = &self.baseline.mount;
        if let Some(parent) = path.parent().filter(|_| path.as_os_str().len() > MAX_ENTRY_PATH) {
            self.lose(parent.into(), format_args!("it held a path of more than {MAX_ENTRY_PATH} bytes"));
            return Ok(false);
        }
        if !is_entry_path(path) || (self.is_hidden)(&mount.guest_path(path)) {
            return Ok(false);
        }
        let Some((file_type, names)) = self.list_original(path)? else { return Ok(true) };
        if ![libc::S_IFDIR, libc::S_IFREG, libc::S_IFLNK].contains(&file_type) {
            return Ok(false);
        }
        queue.extend(names.into_iter().map(|name| path.join(name)));
        self.paths.entry(path.into()).or_insert(GuestSide {
            after: None,
            modified: None,
            seen: Seen::Unknown,
        });
        Ok(true)
    }

    /// The type bits of what is at `path` outside the sandbox, and the names in it.
    fn list_original(&self, path: &Path) -> io::Result<Option<(u32, Vec<OsString>)>> {
        if let Some(former) = &self.baseline.former {
            return former.list(path);
        }
        let host = self.baseline.mount.host.join(path);
        let Some(metadata) = disk::metadata(AT_FDCWD, &host)? else { return Ok(None) };
        let names = if metadata.is_dir() { disk::list(AT_FDCWD, &host)? } else { Vec::new() };
        Ok(Some((metadata.mode() & libc::S_IFMT, names)))
    }
}
