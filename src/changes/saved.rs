//! Reads a saved directory, which may have been damaged or forged.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use serde::Deserialize;

use super::contents::{Contents, NEVER};
use super::disk::{self, shown};
use super::format::{CONTENTS, Digest, MANIFEST, Manifest, Mount, NEWEST_VERSION, State};
use super::select::Exclusions;
use crate::error::Context;
use crate::{Error, Result};

const MAX_MANIFEST: u64 = 1 << 30;

/// What `--changes` saved.
pub struct Saved {
    /// Absolute, and free of symlinks.
    pub path: PathBuf,
    pub(super) directory: File,
    /// The path of the manifest that was read.
    pub manifest: PathBuf,
    pub(super) version: u32,
    pub mounts: Vec<Mount>,
}

impl Saved {
    /// `typed` is the directory, or one manifest in it.
    pub fn open(typed: &Path) -> Result<Self> {
        let unusable = |reason: Error| {
            Error::new(format_args!("{} holds no saved changes: {reason}", shown(typed)))
                .mend("name a directory that `run --changes` wrote")
        };
        let path = typed.canonicalize().map_err(|error| unusable(error.into()))?;
        let named_manifest = path.parent().zip(path.file_name()).filter(|_| path.is_file());
        let (path, name) = named_manifest.unwrap_or((&path, MANIFEST.as_ref()));
        let directory = open_named_directory(path).map_err(|error| unusable(error.into()))?;
        let file = disk::open_regular(&directory, name.as_ref()).context(name.display()).map_err(unusable)?;
        let Manifest { version, mut mounts } = read_manifest(&file).context(shown(&path.join(name)))?;
        mounts.iter_mut().for_each(|mount| mount.changes.sort_by(|a, b| a.path.cmp(&b.path)));
        Ok(Self { path: path.into(), directory, manifest: path.join(name), version, mounts })
    }

    /// A saved directory may lie inside its own mount, where the guest could write to a copy of it.
    pub(super) fn leaves_out(&self, mount: &Mount, path: &Path, exclusions: &Exclusions) -> bool {
        exclusions.cover(mount, path) || mount.host.join(path).starts_with(&self.path)
    }

    /// Opens saved contents without checking their digest.
    pub fn contents(&self, digest: &Digest, size: u64) -> io::Result<File> {
        let file = disk::open_regular(&self.directory, &Path::new(CONTENTS).join(digest.file_name()))?;
        if file.metadata()?.len() == size { Ok(file) } else { Err(damaged()) }
    }

    /// Checks saved contents, and copies them on the way if `to` is given.
    pub fn verify(&self, digest: &Digest, size: u64, to: Option<&File>) -> io::Result<()> {
        let file = self.contents(digest, size)?;
        if Contents::like(&file, size, digest).copy(to, NEVER)? == *digest { Ok(()) } else { Err(damaged()) }
    }

    /// The bytes that a copy of a saved file takes, which leaves out a sparse file's holes.
    pub fn data_size(&self, state: &State) -> u64 {
        let sparse = state.digest().filter(|digest| matches!(digest, Digest::Sparse(_)));
        let kept = sparse.and_then(|digest| self.contents(digest, state.size()).ok()?.metadata().ok());
        kept.map_or(state.size(), |kept| kept.blocks() * 512)
    }

    /// Reads and checks a saved file. The caller bounds its size.
    pub(super) fn read(&self, state: &State) -> io::Result<Vec<u8>> {
        let digest = state.digest().ok_or(ErrorKind::NotFound)?;
        read_checked(&self.contents(digest, state.size())?, state.size(), digest)
    }

    /// The same for a `before`, which the host may still have at `path` if it was too large to keep.
    pub(super) fn read_former(&self, state: &State, path: &Path) -> io::Result<Vec<u8>> {
        let from_host =
            || read_checked(&disk::open_regular(AT_FDCWD, path).ok()?, state.size(), state.digest()?).ok();
        let gone = || io::Error::other("it has changed on the host, and its former contents were not kept");
        self.read(state).or_else(|_| from_host().ok_or_else(gone))
    }
}

fn read_checked(file: &File, size: u64, digest: &Digest) -> io::Result<Vec<u8>> {
    if !disk::has_contents(file, size, digest, NEVER)? {
        return Err(damaged());
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

/// Opens a directory that the user named, through symlinks if need be.
pub(super) fn open_named_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)
}

/// Keeps a second writer or `apply` away from a saved directory for as long as it is open.
pub(super) fn lock(directory: &File) -> io::Result<()> {
    match directory.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Err(io::Error::other("another fumehood is using it")),
        // Some network filesystems have no locks on directories.
        Ok(()) | Err(std::fs::TryLockError::Error(_)) => Ok(()),
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "they do not match their digest")
}

pub(super) fn read_manifest(file: &File) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    if file.metadata()?.len() > MAX_MANIFEST {
        return Err(Error::new("it is over the limit of 1 GiB"));
    }
    let mut text = Vec::new();
    file.take(MAX_MANIFEST).read_to_end(&mut text)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let Versioned { version } = serde_json::from_slice(text).map_err(Error::new)?;
    if !(1..=NEWEST_VERSION).contains(&version) {
        let cause = format!("it has version {version}, and this fumehood reads up to {NEWEST_VERSION}");
        return Err(Error::new(cause).mend("use the fumehood that saved it"));
    }
    let manifest: Manifest = serde_json::from_slice(text).map_err(Error::new)?;
    manifest.mounts.iter().try_for_each(Mount::validate).map_err(Error::new)?;
    Ok(manifest)
}
