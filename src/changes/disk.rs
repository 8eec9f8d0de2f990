//! Host files, reached without following any symlink.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use sha2::{Digest as _, Sha256};

use super::contents::{Cancel, Contents};
use super::format::{Digest, PERMISSIONS, State, hex};
use crate::audit::printable;

/// A path as it may be shown to the user.
pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// Opens `path` relative to `directory`. `O_PATH | O_NOFOLLOW` opens a final symlink itself.
pub fn open(directory: impl AsFd, path: &Path, flags: OFlag) -> nix::Result<File> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(directory, path, how).map(File::from)
}

pub fn open_directory(directory: impl AsFd, path: &Path) -> nix::Result<File> {
    open(directory, path, OFlag::O_PATH | OFlag::O_DIRECTORY)
}

/// Opens the directory that holds `path`, and gives the name within it.
pub fn open_parent(directory: impl AsFd, path: &Path) -> nix::Result<(File, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    Ok((open_directory(directory, parent)?, name))
}

/// Opens a regular file for reading, and nothing else: opening a FIFO would hang.
pub fn open_regular(directory: impl AsFd, path: &Path) -> io::Result<File> {
    let is_regular = |file: &File| file.metadata().is_ok_and(|metadata| metadata.is_file());
    if is_regular(&open(&directory, path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?) {
        let file = open(&directory, path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        if is_regular(&file) {
            return Ok(file);
        }
    }
    Err(io::Error::other("not a regular file"))
}

/// Describes what is at `path`. Nothing is beneath a file or a symlink.
pub fn metadata(directory: impl AsFd, path: &Path) -> io::Result<Option<Metadata>> {
    match open(directory, path, OFlag::O_PATH | OFlag::O_NOFOLLOW) {
        Ok(file) => file.metadata().map(Some),
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

pub fn read_link(path: &Path) -> io::Result<PathBuf> {
    let (parent, name) = open_parent(AT_FDCWD, path)?;
    Ok(readlinkat(parent, name)?.into())
}

/// Whether what was `found` at an absolute host path has this state. A file is read only if all else agrees.
pub fn has_state(
    path: &Path,
    found: Option<&Metadata>,
    state: Option<&State>,
    cancel: Cancel,
) -> io::Result<bool> {
    let Some((found, state)) = found.zip(state) else { return Ok(found.is_none() && state.is_none()) };
    let has_mode = |mode: &u32| found.mode() & PERMISSIONS == *mode;
    Ok(match state {
        State::Directory { mode } => found.is_dir() && has_mode(mode),
        State::Symlink { target } => found.is_symlink() && read_link(path)?.as_os_str() == target.as_os_str(),
        State::File { mode, size, digest: Some(digest) } => {
            found.is_file()
                && has_mode(mode)
                && found.len() == *size
                && has_contents(&open_regular(AT_FDCWD, path)?, *size, digest, cancel)?
        }
        State::File { digest: None, .. } => false,
    })
}

pub fn has_contents(file: &File, size: u64, digest: &Digest, cancel: Cancel) -> io::Result<bool> {
    Ok(file.metadata()?.len() == size && Contents::like(file, size, digest).digest(cancel)? == *digest)
}

pub fn list(directory: impl AsFd, path: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::from_fd(open(directory, path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?.into())? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    Ok(names)
}

/// A name under which something is made, before a rename puts it in place.
///
/// The name depends only on a key, such as the final name, so a second attempt removes what a killed one left.
pub struct Draft {
    pub directory: File,
    pub name: String,
    is_published: bool,
}

impl Draft {
    pub fn name_for(key: &OsStr) -> String {
        format!(".fumehood-{}.tmp", hex(&Sha256::digest(key.as_bytes())[..8]))
    }

    pub fn new(directory: File, key: &OsStr) -> Self {
        Self::named(directory, Self::name_for(key))
    }

    pub fn named(directory: File, name: String) -> Self {
        let draft = Self { directory, name, is_published: false };
        draft.remove();
        draft
    }

    /// Makes the draft an empty file. The umask applies to `mode`.
    pub fn create(&self, mode: u32) -> nix::Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        openat(&self.directory, &*self.name, flags, Mode::from_bits_truncate(mode & PERMISSIONS))
            .map(File::from)
    }

    pub fn publish(mut self, target: impl AsRef<OsStr>) -> nix::Result<()> {
        renameat(&self.directory, &*self.name, &self.directory, target.as_ref())?;
        self.is_published = true;
        Ok(())
    }

    /// If this fails with the name still there, creating it fails and says why.
    fn remove(&self) {
        if unlinkat(&self.directory, &*self.name, UnlinkatFlags::NoRemoveDir) == Err(Errno::EISDIR) {
            let _ = unlinkat(&self.directory, &*self.name, UnlinkatFlags::RemoveDir);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_published {
            self.remove();
        }
    }
}
