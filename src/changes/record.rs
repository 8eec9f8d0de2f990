//! Turns the entries that the supervisor exports into changes, by comparing them with the host.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;

use super::disk;
use super::format::{
    Change, Digest, Mount, PERMISSIONS, State, Unsaved, is_directory, is_entry_path, is_link_target,
};
use super::patch::MAX_TEXT;
use super::store::Store;
use crate::Error;
use crate::protocol::{Content, Entry};

/// Bounds the front's memory, and the manifest: about 500,000 entries with ordinary paths.
const MAX_NAME_BYTES: usize = 160 << 20;
const ENTRY_OVERHEAD: usize = 256;

/// Keeps contents, and bounds what that may cost, across all mounts.
pub struct Keeper<'a> {
    /// Without one, contents are only hashed.
    store: Option<&'a Store>,
    /// Room for bytes that take no space in the sandbox: holes, and the second names of a file.
    free_bytes: u64,
    /// Room for the host's former contents, which only `diff` reads.
    former_bytes: u64,
    name_bytes: usize,
    kept: HashSet<Digest>,
    /// By device, inode and time of change, since a running guest's inode numbers are reused.
    known: HashMap<(u64, u64, i64, i64), (u64, Digest)>,
}

impl<'a> Keeper<'a> {
    pub fn new(store: Option<&'a Store>, disk_limit: u64) -> Self {
        let (kept, known) = Default::default();
        Self {
            store,
            free_bytes: disk_limit,
            former_bytes: disk_limit,
            name_bytes: MAX_NAME_BYTES,
            kept,
            known,
        }
    }

    fn keep(&mut self, file: &File) -> io::Result<(u64, Digest)> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let identity = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        let size = metadata.len();
        let known = self.known.get(&identity);
        let paid_for = if known.is_some() { 0 } else { metadata.blocks().saturating_mul(512) };
        let left = self.free_bytes.checked_sub(size.saturating_sub(paid_for));
        self.free_bytes =
            left.ok_or_else(|| io::Error::other("holes and hard links add up to more than --disk"))?;
        if let Some(known) = known {
            return Ok(known.clone());
        }
        let digest = match self.store {
            Some(store) => store.keep(file, size)?,
            None => disk::copy(file, size, None)?,
        };
        self.kept.insert(digest.clone());
        self.known.insert(identity, (size, digest.clone()));
        Ok((size, digest))
    }

    /// Keeps what the host has at `path`, if there is room and `diff` could show it.
    fn keep_former(&mut self, path: &Path, size: u64, digest: &Digest) -> io::Result<()> {
        if let Some(store) = self.store
            && size <= MAX_TEXT.min(self.former_bytes)
            && self.kept.insert(digest.clone())
        {
            self.former_bytes -= size;
            store.keep(&disk::open_regular(AT_FDCWD, path)?, size)?;
        }
        Ok(())
    }

    fn has_room_for_name(&mut self, length: usize) -> bool {
        self.name_bytes = self.name_bytes.saturating_sub(length + ENTRY_OVERHEAD);
        self.name_bytes > 0
    }
}

/// What a run started from.
pub struct Baseline<'a> {
    pub started: SystemTime,
    /// The mount's changes that were resumed.
    pub resumed: Option<&'a Mount>,
    /// Whether the guest could not see the host's file at this guest path.
    pub is_hidden: &'a dyn Fn(&Path) -> bool,
}

/// Gathers the changes to one mount.
pub struct Recorder {
    mount: Mount,
    /// The mounted file's name, if the mount is one.
    root: PathBuf,
    afters: BTreeMap<PathBuf, (Option<State>, Option<SystemTime>)>,
    /// Paths beneath which the guest has nothing of the host's that `afters` does not list.
    replaced: Vec<PathBuf>,
    unsaved: BTreeMap<PathBuf, String>,
}

impl Recorder {
    /// `host` must be free of symlinks.
    pub fn new(host: &Path, guest: &Path) -> Self {
        let file = host.parent().zip(host.file_name()).filter(|_| host.is_file());
        let (host, root) = file.unwrap_or((host, "".as_ref()));
        let (host, guest, single_file) = (host.into(), guest.into(), file.is_some());
        Self {
            mount: Mount { host, guest, single_file, changes: Vec::new(), unsaved: Vec::new() },
            root: root.into(),
            afters: BTreeMap::new(),
            replaced: Vec::new(),
            unsaved: BTreeMap::new(),
        }
    }

    pub fn record(&mut self, entry: Entry, keeper: &mut Keeper) {
        let path = if self.mount.single_file { self.root.clone() } else { entry.path.to_path_buf() };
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
        let replaces = !matches!(entry.content, Content::Folder { whole: false, .. });
        let after = match entry.content {
            Content::Gone | Content::Special => (None, None),
            Content::Folder { mode, .. } => (Some(State::Directory { mode: mode & PERMISSIONS }), None),
            Content::Symlink { target } => match target.to_path_buf() {
                target if is_link_target(&target) => (Some(State::Symlink { target }), None),
                _ => return self.lose(path, "its target is impossible"),
            },
            Content::File { mode, modified, bytes } => match keeper.keep(&bytes.0.into()) {
                Ok((size, sha256)) => {
                    (Some(State::File { mode: mode & PERMISSIONS, size, sha256 }), Some(modified))
                }
                Err(error) => return self.lose(path, Error::from(error)),
            },
            Content::Lost { reason } => return self.lose(path, reason),
        };
        if replaces {
            self.replaced.push(path.clone());
        }
        self.afters.insert(path, after);
    }

    pub fn finish(mut self, baseline: &Baseline, keeper: &mut Keeper) -> Mount {
        self.list_deletions(baseline);
        // What an earlier run could not save is missing from this one too.
        for Unsaved { path, reason } in baseline.resumed.iter().flat_map(|mount| &mount.unsaved) {
            if !self.afters.contains_key(path) {
                self.lose(path.clone(), reason);
            }
        }
        let resumed: HashMap<&Path, &Change> =
            baseline.resumed.iter().flat_map(|mount| &mount.changes).map(|old| (&*old.path, old)).collect();
        for (path, (after, modified)) in std::mem::take(&mut self.afters) {
            let mut change = Change { path, before: None, after, raced: false, modified };
            match self.compare(&mut change, &resumed, baseline.started, keeper) {
                Ok(true) => self.mount.changes.push(change),
                Ok(false) => {}
                Err(error) => self.lose(change.path, format_args!("on the host: {}", Error::from(error))),
            }
        }
        self.mount.unsaved =
            self.unsaved.into_iter().map(|(path, reason)| Unsaved { path, reason }).collect();
        self.mount
    }

    fn lose(&mut self, path: PathBuf, reason: impl ToString) {
        self.unsaved.entry(path).or_insert_with(|| reason.to_string().chars().take(200).collect());
    }

    /// Names each host file beneath what the guest replaced. What it never saw stays, and so do the directories above.
    fn list_deletions(&mut self, baseline: &Baseline) {
        let mut visited = HashSet::new();
        let mut staying = Vec::new();
        while let Some(path) = self.replaced.pop() {
            if self.unsaved.contains_key(&path) || !visited.insert(path.clone()) {
                continue;
            }
            match self.visit(&path, baseline) {
                Ok(true) => {}
                Ok(false) => staying.push(path),
                Err(error) => self.lose(path, format_args!("on the host: {}", Error::from(error))),
            }
        }
        for path in staying.iter().chain(self.unsaved.keys()).flat_map(|path| path.ancestors()) {
            if matches!(self.afters.get(path), Some((None, _))) {
                self.afters.remove(path);
            }
        }
    }

    /// Notes one replaced host path, and queues what is in it. False if it has to stay.
    fn visit(&mut self, path: &Path, baseline: &Baseline) -> io::Result<bool> {
        if !is_entry_path(path) || (baseline.is_hidden)(&self.mount.guest_path(path)) {
            return Ok(false);
        }
        let host = self.mount.host.join(path);
        let Some(metadata) = disk::metadata(AT_FDCWD, &host)? else { return Ok(true) };
        if metadata.is_dir() {
            self.replaced.extend(disk::list(AT_FDCWD, &host)?.into_iter().map(|name| path.join(name)));
        } else if !metadata.is_file() && !metadata.is_symlink() {
            return Ok(false);
        }
        self.afters.entry(path.into()).or_default();
        Ok(true)
    }

    /// Fills in the host's side of a change. False if there turns out to be no difference.
    fn compare(
        &self,
        change: &mut Change,
        resumed: &HashMap<&Path, &Change>,
        started: SystemTime,
        keeper: &mut Keeper,
    ) -> io::Result<bool> {
        let host = self.mount.host.join(&change.path);
        let (now, metadata) = disk::inspect(&host)?.unzip();
        if now == change.after {
            return Ok(false);
        }
        // Whatever `apply` makes, its owner can read, check again and remove.
        match &mut change.after {
            Some(State::File { mode, .. }) => *mode |= 0o400,
            Some(State::Directory { mode }) => *mode |= 0o700,
            _ => {}
        }
        if let Some(State::File { size, sha256, .. }) = &now {
            keeper.keep_former(&host, *size, sha256)?;
        }
        let differs = now != change.after;
        change.raced =
            !is_directory(now.as_ref()) && metadata.is_some_and(|metadata| changed_since(&metadata, started));
        change.before = now;
        // The guest went on from the resumed version, whatever has become of the host's since.
        if let Some(old) = resumed.get(&*change.path).filter(|old| old.after != change.before) {
            change.raced = old.raced;
            change.before.clone_from(&old.before);
        }
        // The host has added it to a directory that the resumed run had deleted, so no guest ever saw it.
        let was_deleted =
            |old: &&Change| is_directory(old.before.as_ref()) && !is_directory(old.after.as_ref());
        change.raced |= change.before.is_some()
            && !resumed.contains_key(&*change.path)
            && change.path.ancestors().any(|above| resumed.get(above).is_some_and(was_deleted));
        Ok(differs && (change.before.is_some() || change.after.is_some()))
    }
}

/// A time in the future comes from another machine's clock, and tells nothing.
fn changed_since(metadata: &Metadata, started: SystemTime) -> bool {
    let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    (started..=SystemTime::now()).contains(&changed)
}
