//! Finds the repository that a host directory is in, as git would.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;

use crate::changes::disk;

/// Only this much of a configuration or of a list of patterns is read.
const MAX_FILE: u64 = 8 << 20;

pub struct Repository {
    /// The top of the work tree.
    pub top: PathBuf,
    /// What `.git` names, if it is a file.
    pub link: Option<PathBuf>,
    /// Holds the work tree's `HEAD` and index.
    pub git_directory: PathBuf,
    /// Holds the objects and the configuration, which work trees share.
    pub common_directory: PathBuf,
}

impl Repository {
    /// The repository whose work tree starts at `top`.
    pub fn at(top: &Path) -> Option<Self> {
        let link = read_path(&top.join(".git"), "gitdir: ");
        let git_directory = top.join(link.as_deref().unwrap_or(".git".as_ref())).canonicalize().ok()?;
        git_directory.join("HEAD").symlink_metadata().ok()?;
        let common = read_path(&git_directory.join("commondir"), "").unwrap_or_default();
        let common_directory = git_directory.join(common).canonicalize().ok()?;
        Some(Self { top: top.into(), link, git_directory, common_directory })
    }

    pub fn containing(directory: &Path) -> Option<Self> {
        directory.ancestors().find_map(Self::at)
    }

    /// Whether objects are named by SHA-256, and not by SHA-1.
    pub fn uses_sha256(&self) -> bool {
        let config = read(&self.common_directory.join("config")).unwrap_or_default().to_ascii_lowercase();
        String::from_utf8_lossy(&config)
            .lines()
            .any(|line| line.replace([' ', '\t'], "") == "objectformat=sha256")
    }
}

/// Reads a regular file whose path is free of symlinks.
pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    disk::open_regular(AT_FDCWD, path).ok()?.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn read_path(file: &Path, prefix: &str) -> Option<PathBuf> {
    Some(OsStr::from_bytes(read(file)?.strip_prefix(prefix.as_bytes())?.trim_ascii_end()).into())
}
