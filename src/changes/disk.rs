//! Host files, reached without following any symlink.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use sha2::{Digest as _, Sha256};

use super::format::{Digest, PERMISSIONS, State};
use crate::audit::printable;

const CHUNK: u64 = 128 << 10;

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

/// Reads the state of an absolute host path.
pub fn inspect(path: &Path) -> io::Result<Option<(State, Metadata)>> {
    let Some(metadata) = metadata(AT_FDCWD, path)? else { return Ok(None) };
    let mode = metadata.mode() & PERMISSIONS;
    let state = if metadata.is_dir() {
        State::Directory { mode }
    } else if metadata.is_symlink() {
        let (parent, name) = open_parent(AT_FDCWD, path)?;
        State::Symlink { target: readlinkat(parent, name)?.into() }
    } else {
        let size = metadata.len();
        State::File { mode, size, sha256: copy(&open_regular(AT_FDCWD, path)?, size, None)? }
    };
    Ok(Some((state, metadata)))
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

/// Hashes exactly `size` bytes and copies them to an empty file, leaving holes for runs of zeros.
pub fn copy(from: &File, size: u64, to: Option<&File>) -> io::Result<Digest> {
    static ZEROS: [u8; CHUNK as usize] = [0; CHUNK as usize];
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; size.min(CHUNK) as usize];
    for offset in (0..size).step_by(CHUNK as usize) {
        let chunk = &mut buffer[..(size - offset).min(CHUNK) as usize];
        from.read_exact_at(chunk, offset).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("it is shorter than expected"),
            _ => error,
        })?;
        hasher.update(&chunk);
        match to {
            Some(to) if *chunk == ZEROS => to.set_len(offset + CHUNK)?,
            Some(to) => to.write_all_at(chunk, offset)?,
            None => {}
        }
    }
    Ok(Digest::of(hasher))
}

/// A name under which something is made, before a rename puts it in place.
///
/// The name depends only on a key, such as the final name, so a second attempt removes what a killed one left.
pub struct Draft<'a> {
    directory: &'a File,
    pub name: String,
}

impl<'a> Draft<'a> {
    pub fn name_for(key: &OsStr) -> String {
        let digest = Digest::of(Sha256::new_with_prefix(key.as_bytes()));
        format!(".fumehood-{}.tmp", &digest.as_str()[..16])
    }

    pub fn new(directory: &'a File, key: &OsStr) -> Self {
        let draft = Self { directory, name: Self::name_for(key) };
        draft.remove();
        draft
    }

    /// Makes the draft an empty file. The umask applies to `mode`.
    pub fn create(&self, mode: u32) -> nix::Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        openat(self.directory, &*self.name, flags, Mode::from_bits_truncate(mode & PERMISSIONS))
            .map(File::from)
    }

    pub fn publish(self, target: impl AsRef<OsStr>) -> nix::Result<()> {
        renameat(self.directory, &*self.name, self.directory, target.as_ref())
    }

    fn remove(&self) {
        // If this fails with the name still there, creating it fails and says why.
        let _ = unlinkat(self.directory, &*self.name, UnlinkatFlags::NoRemoveDir);
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.remove();
    }
}
