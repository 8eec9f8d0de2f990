//! `--out`: copies the regular files and directories of `/out` to the host.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{Mode, mkdirat};

use super::disk::{self, Draft, shown};
use super::format::{PERMISSIONS, is_entry_path};
use super::git::{self, Leaves};
use super::store::prepare_directory;
use crate::error::Context;
use crate::protocol::{Content, Entry};
use crate::{Error, Result};

/// The directory of `--out`, opened before the run.
pub struct Out {
    directory: File,
    /// Absolute, and free of symlinks.
    path: PathBuf,
}

/// One pass over `/out`.
pub struct Delivery<'a> {
    out: &'a Out,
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

    pub fn delivery(&self, disk_limit: u64) -> Delivery<'_> {
        Delivery { out: self, room: disk_limit, first_omission: None, omissions: 0, failed: false }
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
            Content::Folder { mode, .. } => (mode | 0o700, None),
            Content::File { mode, bytes, .. } => (mode | 0o400, Some(File::from(bytes.0))),
            Content::Lost { reason } => return omit(&crate::audit::printable(reason)),
            _ => return omit("not a regular file or directory"),
        };
        let leaves = if file.is_some() { Leaves::File } else { Leaves::DirectoryOrNothing };
        if !is_entry_path(path) {
            return omit("an impossible name");
        }
        if git::is_setting(&self.out.path.join(path), leaves) {
            return omit("git's hooks or configuration");
        }
        let (parent, name) = match disk::open_parent(&self.out.directory, path) {
            Err(Errno::ELOOP | Errno::ENOTDIR | Errno::ENOENT) => return omit("its directory was left out"),
            opened => opened?,
        };
        match disk::metadata(&parent, name.as_ref())? {
            Some(there) if there.is_dir() && file.is_none() => return Ok(None),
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
        // Sandboxes that run side by side may share the directory.
        let writer = format!("{} {}", std::process::id(), nix::unistd::gettid());
        let draft = Draft::new(&parent, writer.as_ref());
        disk::copy(&file, size, Some(&draft.create(mode)?))?;
        draft.publish(name)?;
        Ok(None)
    }
}
