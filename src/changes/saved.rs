//! Reads a saved directory, which may have been damaged or forged.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::disk::{self, shown};
use super::format::{CONTENTS, Digest, MANIFEST, Manifest, Mount, VERSION};
use super::select::Exclusions;
use crate::error::Context;
use crate::{Error, Result};

const MAX_MANIFEST: u64 = 1 << 30;

/// What `--changes` saved.
pub struct Saved {
    /// Absolute, and free of symlinks.
    pub path: PathBuf,
    pub(super) directory: File,
    pub mounts: Vec<Mount>,
}

impl Saved {
    pub fn open(typed: &Path) -> Result<Self> {
        let unusable = |reason: Error| {
            Error::new(format_args!("{} holds no saved changes: {reason}", shown(typed)))
                .mend("name a directory that `run --changes` wrote")
        };
        let path = typed.canonicalize().map_err(|error| unusable(error.into()))?;
        let directory = open_named_directory(&path).map_err(|error| unusable(error.into()))?;
        let manifest =
            disk::open_regular(&directory, MANIFEST.as_ref()).context(MANIFEST).map_err(unusable)?;
        let mounts = parse(&manifest).context(shown(&typed.join(MANIFEST)))?;
        Ok(Self { path, directory, mounts })
    }

    /// A saved directory may lie inside its own mount, where the guest could write to a copy of it.
    pub(super) fn leaves_out(&self, mount: &Mount, path: &Path, exclusions: &Exclusions) -> bool {
        exclusions.cover(mount, path) || mount.host.join(path).starts_with(&self.path)
    }

    /// Opens saved contents without checking their digest.
    pub fn contents(&self, digest: &Digest, size: u64) -> io::Result<File> {
        let file = disk::open_regular(&self.directory, &Path::new(CONTENTS).join(digest.as_str()))?;
        if file.metadata()?.len() == size { Ok(file) } else { Err(damaged()) }
    }

    /// Checks saved contents, and copies them on the way if `to` is given.
    pub fn verify(&self, digest: &Digest, size: u64, to: Option<&File>) -> io::Result<()> {
        if disk::copy(&self.contents(digest, size)?, size, to)? == *digest { Ok(()) } else { Err(damaged()) }
    }

    /// Reads and checks saved contents. The caller bounds `size`.
    pub(super) fn read(&self, digest: &Digest, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.contents(digest, size)?.read_exact_at(&mut bytes, 0)?;
        if Digest::of(Sha256::new_with_prefix(&bytes)) == *digest { Ok(bytes) } else { Err(damaged()) }
    }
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

fn parse(file: &File) -> Result<Vec<Mount>> {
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
    if version != VERSION {
        let cause = format!("it has version {version}, and this fumehood reads version {VERSION}");
        return Err(Error::new(cause).mend("use the fumehood that saved it"));
    }
    let Manifest { mounts, .. } = serde_json::from_slice(text).map_err(Error::new)?;
    mounts.iter().try_for_each(Mount::validate).map_err(Error::new)?;
    Ok(mounts)
}
