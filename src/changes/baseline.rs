//! What a run starts from in one mount.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AT_FDCWD;

use super::disk;
use super::format::{Mount, State};
use super::former::Former;
use super::saved::Saved;

pub(super) const GIT_INDEX: &str = ".git/index";

pub struct Baseline {
    /// The mount, with no changes.
    pub mount: Mount,
    /// The mounted file's name, or empty if the mount is a directory.
    pub(super) file_name: PathBuf,
    pub(super) started: SystemTime,
    /// The directory `mount.host` at the start, if that path leads to it.
    pub(super) root: Option<File>,
    /// [`GIT_INDEX`] at the start. Any `git status` on the host may replace it.
    pub(super) git_index: Option<File>,
    /// In place of the host.
    pub(super) former: Option<Former>,
    /// The save that is resumed, and the number of this mount in it.
    pub resumed: Option<(Arc<Saved>, usize)>,
}

impl Baseline {
    /// `host` must be free of symlinks.
    pub fn new(host: &Path, guest: &Path) -> Self {
        let file = host.parent().zip(host.file_name()).filter(|_| host.is_file());
        let (host, file_name) = file.unwrap_or((host, "".as_ref()));
        let root = disk::open_directory(AT_FDCWD, host).ok();
        let (host, guest, single_file) = (host.into(), guest.into(), file.is_some());
        Self {
            mount: Mount { host, guest, single_file, ..Mount::default() },
            file_name: file_name.into(),
            started: SystemTime::now(),
            git_index: root.as_ref().and_then(|root| disk::open_regular(root, GIT_INDEX.as_ref()).ok()),
            root,
            former: None,
            resumed: None,
        }
    }

    /// For a mount of an image or a snapshot.
    pub fn of_base(former: Former, guest: &Path) -> Self {
        let file = guest.parent().zip(guest.file_name()).filter(|_| former.is_single_file());
        let (host, file_name) = file.unwrap_or((guest, "".as_ref()));
        let (host, guest, base) = (host.into(), guest.into(), Some(former.id.clone()));
        let mount = Mount { host, guest, single_file: file.is_some(), base, ..Mount::default() };
        let (file_name, started, former) = (file_name.into(), SystemTime::now(), Some(former));
        Self { mount, file_name, started, root: None, git_index: None, former, resumed: None }
    }

    /// Whether `saved` holds changes to the same host directory or file.
    pub fn is_source_of(&self, saved: &Mount) -> bool {
        (&saved.host, saved.single_file, &saved.base)
            == (&self.mount.host, self.mount.single_file, &self.mount.base)
            && saved.file_name().is_none_or(|name| name == self.file_name)
    }

    pub fn resumed_mount(&self) -> Option<&Mount> {
        self.resumed.as_ref().map(|(saved, number)| &saved.mounts[*number])
    }

    /// Adds what the resumed run could not save, since `mount` lacks it too.
    ///
    /// A file that the guest has written again is no longer missing, unless it may have been moved there from a
    /// host file that the save deletes or replaces.
    pub fn inherit_unsaved(&self, mount: &mut Mount) {
        let Some((saved, number)) = &self.resumed else { return };
        let mut changes = saved.mounts.iter().flat_map(|mount| &mount.changes);
        let may_be_moved = changes.any(|change| matches!(change.before, Some(State::File { .. })));
        let is_rewritten = |path: &PathBuf| {
            let found = mount.changes.binary_search_by_key(&path, |change| &change.path);
            found.is_ok_and(|at| matches!(mount.changes[at].after, Some(State::File { .. })))
        };
        let missing =
            saved.mounts[*number].unsaved.iter().filter(|old| may_be_moved || !is_rewritten(&old.path));
        mount.unsaved.extend(missing.cloned());
        mount.unsaved.sort_by(|a, b| a.path.cmp(&b.path));
        mount.unsaved.dedup_by(|a, b| a.path == b.path);
    }

    /// Whether an inode's ctime lies within the run. A time in the future is another machine's, and tells nothing.
    pub(super) fn changed_during_run(&self, metadata: &Metadata) -> bool {
        let ctime = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        (self.started..=SystemTime::now()).contains(&ctime)
    }
}
