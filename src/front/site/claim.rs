//! Directories that belong to a live sandbox, and can be told from those of a crashed one.
//!
//! The front holds a lock on each, which the kernel releases however the front ends. Whoever gets the lock of a
//! directory may remove it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "fumehood-";
const DIGITS: usize = 16;
const ATTEMPTS: usize = 16;

#[derive(Debug)]
pub struct Claim {
    pub path: PathBuf,
    pub directory: File,
}

impl Claim {
    /// Makes a private directory in `parent`.
    pub fn create(parent: &Path) -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let path = parent.join(format!("{PREFIX}{:0DIGITS$x}", random()));
            DirBuilder::new().mode(0o700).create(&path)?;
            match Self::take(&path) {
                Ok(Some(claim)) => return Ok(claim),
                // Another start swept it away before we had locked it.
                Ok(None) => {}
                Err(error) => {
                    _ = fs::remove_dir(&path);
                    return Err(error);
                }
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    /// The caller's own directories in `parent` whose sandboxes are gone.
    pub fn abandoned(parent: &Path) -> impl Iterator<Item = Self> + use<> {
        let entries = fs::read_dir(parent).into_iter().flatten().map_while(Result::ok);
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_claim_name))
            .filter_map(|entry| Self::take(&entry.path()).ok().flatten())
            .filter(|claim| {
                claim.directory.metadata().is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw())
            })
    }

    /// Shares the lock of a directory that `create` made. `None` for any other.
    pub fn share(path: &Path) -> io::Result<Option<Self>> {
        if !path.file_name().and_then(|name| name.to_str()).is_some_and(is_claim_name) {
            return Ok(None);
        }
        let directory = File::open(path)?;
        directory.try_lock_shared()?;
        Ok(Some(Self { path: path.into(), directory }))
    }

    fn take(path: &Path) -> io::Result<Option<Self>> {
        let directory =
            match File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)) => {
                    return Ok(None);
                }
                directory => directory?,
            };
        match directory.try_lock() {
            // Names are never used twice, so if it is still there, it is the one that we locked.
            Ok(()) => Ok(path.exists().then(|| Self { path: path.into(), directory })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

fn is_claim_name(name: &str) -> bool {
    name.strip_prefix(PREFIX)
        .is_some_and(|id| id.len() == DIGITS && id.bytes().all(|c| c.is_ascii_hexdigit()))
}

/// The standard library seeds its hashers from the kernel. The pid tells forked callers apart.
pub fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unlocked_directories_of_ours_are_abandoned() {
        let parent = tempfile::tempdir().unwrap();
        let _live = Claim::create(parent.path()).unwrap();
        let crashed = parent.path().join("fumehood-0123456789abcdef");
        fs::create_dir(&crashed).unwrap();
        fs::create_dir(parent.path().join("fumehood-notes")).unwrap();
        std::os::unix::fs::symlink("fumehood-notes", parent.path().join("fumehood-aaaaaaaaaaaaaaaa"))
            .unwrap();

        let found: Vec<_> = Claim::abandoned(parent.path()).map(|claim| claim.path).collect();
        assert_eq!(found, [crashed]);
    }

    #[test]
    fn a_sweep_never_takes_a_directory_from_a_concurrent_start() {
        let parent = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..100 {
                        let claim = Claim::create(parent.path()).unwrap();
                        Claim::abandoned(parent.path())
                            .for_each(|stale| fs::remove_dir(&stale.path).unwrap());
                        fs::remove_dir(&claim.path).unwrap();
                    }
                });
            }
        });
    }
}
