//! `--out`: copies the regular files and directories of `/out` to the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, gettid, linkat, unlinkat};

use super::contents::{Cancel, Contents};
use super::disk::{self, Draft, shown};
use super::format::{PERMISSIONS, is_entry_path};
use super::git::{AllowList, Leaves};
use super::store::{Store, is_reserved, prepare_directory};
use crate::error::Context;
use crate::protocol::{Content, Entry};
use crate::{Error, Result};

/// Starts the name of a draft, whose writer holds a lock on it.
const DRAFT_PREFIX: &str = ".fumehood-out-";

/// The directory of `--out`, opened before the run.
pub struct Out {
    directory: File,
    /// Absolute, and free of symlinks.
    path: PathBuf,
}

/// One pass over `/out`.
pub struct Delivery<'a> {
    out: &'a Out,
    /// The directory of `--changes`, which may lie inside that of `--out`.
    store: Option<&'a Store>,
    allow_list: AllowList<'a>,
    cancel: Cancel<'a>,
    /// Files count by their length under each name, so holes and hard links multiply nothing.
    room: u64,
    /// The first thing left out, and why.
    first_omission: Option<String>,
    omissions: usize,
    failed: bool,
}

impl Out {
    pub fn create(path: &Path) -> Result<Self> {
        let opened =
            prepare_directory(path).and_then(|directory| Ok(Self { directory, path: path.canonicalize()? }));
        opened.context(format_args!("--out {}", shown(path)))
    }

    pub fn delivery<'a>(
        &'a self,
        store: Option<&'a Store>,
        disk_limit: u64,
        cancel: Cancel<'a>,
    ) -> Delivery<'a> {
        remove_stale_drafts(&self.directory, "".as_ref());
        let allow_list = AllowList::new(&self.path);
        Delivery {
            out: self,
            store,
            allow_list,
            cancel,
            room: disk_limit,
            first_omission: None,
            omissions: 0,
            failed: false,
        }
    }
}

impl Delivery<'_> {
    pub fn copy(&mut self, entry: Entry) {
        let path = entry.path.to_path_buf();
        let omission = match self.try_copy(&path, entry.content) {
            Ok(None) => return,
            Ok(Some(reason)) => reason,
            Err(error) => {
                if !std::mem::replace(&mut self.failed, true) {
                    self.first_omission = None;
                }
                Error::from(error).to_string()
            }
        };
        self.omissions += 1;
        self.first_omission.get_or_insert_with(|| format!("{} ({omission})", shown(&path)));
    }

    /// Gives a line on what was left out on purpose, and an error if the host failed to take something.
    pub fn finish(self) -> Result<Option<String>> {
        let Some(first) = self.first_omission else { return Ok(None) };
        let line = format!("--out did not copy {first}{}", super::and_more(self.omissions - 1));
        if self.failed { Err(Error::new(line)) } else { Ok(Some(line)) }
    }

    /// Gives the reason if the entry is left out on purpose.
    fn try_copy(&mut self, path: &Path, content: Content) -> io::Result<Option<String>> {
        let omit = |reason: &str| Ok(Some(reason.to_owned()));
        let (mode, file) = match content {
            Content::Directory { mode, .. } => (mode | 0o700, None),
            Content::File { mode, bytes, .. } => (mode | 0o400, Some(File::from(bytes.0))),
            Content::Lost { reason } => return omit(&crate::audit::printable(reason)),
            _ => return omit("not a regular file or directory"),
        };
        let leaves = if file.is_some() { Leaves::File } else { Leaves::Directory };
        if !is_entry_path(path) {
            return omit("an impossible name");
        }
        let host = self.out.path.join(path);
        if !self.allow_list.allows(&host, leaves) {
            return omit("git's hooks or configuration");
        }
        let in_store = self.store.and_then(|store| host.strip_prefix(&store.path).ok()?.iter().next());
        if in_store.is_some_and(is_reserved) {
            return omit("--changes uses that name");
        }
        let (parent, name) = match disk::open_parent(&self.out.directory, path) {
            Err(Errno::ELOOP | Errno::ENOTDIR | Errno::ENOENT) => return omit("its directory was left out"),
            opened => opened?,
        };
        match disk::metadata(&parent, name.as_ref())? {
            Some(there) if there.is_dir() && file.is_none() => {
                remove_stale_drafts(&parent, name.as_ref());
                return Ok(None);
            }
            Some(there) if there.is_symlink() => return omit("a symlink is in its way"),
            Some(there) if !there.is_file() || file.is_none() => {
                return omit("another kind of file is in its way");
            }
            _ => {}
        }
        let Some(file) = file else {
            mkdirat(&parent, name, Mode::from_bits_truncate(mode & PERMISSIONS))?;
            return Ok(None);
        };
        let size = file.metadata()?.len();
        let Some(room) = self.room.checked_sub(size) else {
            return omit("the lengths of the files add up to more than --disk");
        };
        self.room = room;
        write_file(parent, name, mode, Contents::new(&file, size)?, self.cancel)?;
        Ok(None)
    }
}

/// The copy has no name until it is whole, where the filesystem allows that, so a kill leaves nothing.
fn write_file(
    directory: File,
    name: &OsStr,
    mode: u32,
    contents: Contents,
    cancel: Cancel,
) -> io::Result<()> {
    // Sandboxes that run side by side may share the directory.
    let draft = Draft::named(directory, format!("{DRAFT_PREFIX}{}-{}.tmp", std::process::id(), gettid()));
    let flags = OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC;
    let (file, is_unnamed) =
        match openat(&draft.directory, ".", flags, Mode::from_bits_truncate(mode & PERMISSIONS)) {
            Err(Errno::EOPNOTSUPP) => (draft.create(mode)?, false),
            opened => (opened?.into(), true),
        };
    let _ = file.try_lock();
    contents.copy(Some(&file), cancel)?;
    if is_unnamed {
        let unnamed = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        linkat(AT_FDCWD, &*unnamed, &draft.directory, &*draft.name, AtFlags::AT_SYMLINK_FOLLOW)?;
    }
    Ok(draft.publish(name)?)
}

/// Removes the drafts that killed runs left in a directory.
fn remove_stale_drafts(parent: &File, directory: &Path) {
    let Ok(directory) = disk::open_directory(parent, directory) else { return };
    for name in disk::list(&directory, "".as_ref()).unwrap_or_default() {
        if name.as_bytes().starts_with(DRAFT_PREFIX.as_bytes())
            && let Ok(draft) = disk::open_regular(&directory, name.as_ref())
            && draft.try_lock_shared().is_ok()
        {
            let _ = unlinkat(&directory, &*name, UnlinkatFlags::NoRemoveDir);
        }
    }
}
