//! The host directory that holds a guest's files when there is no private tmpfs.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, mkdirat};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;
use nix::unistd::{UnlinkatFlags, fchown, unlinkat};

use super::claim::Claim;
use crate::{Error, Result};

const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// The supervisor keeps the guest's tree in its memory, so the real one is shallow.
const MAX_DEPTH: usize = 8;

/// Removed on drop.
pub struct Store(Claim);

impl Store {
    /// Also returns the directory for the supervisor. It lies inside the claim, which stays the caller's, so that
    /// no other process with the sandbox's uid can reach it.
    pub fn create(size: u64, uid: Option<u32>) -> Result<(Self, OwnedFd)> {
        in_best_place(size, |place| Self::create_in(place, uid))
    }

    fn create_in(place: &Path, uid: Option<u32>) -> std::io::Result<(Self, OwnedFd)> {
        let store = Self(Claim::create(place)?);
        mkdirat(&store.0.directory, c"store", Mode::S_IRWXU)?;
        let directory = openat(&store.0.directory, c"store", DIRECTORY, Mode::empty())?;
        fchown(&directory, uid.map(Into::into), uid.map(Into::into))?;
        Ok((store, directory))
    }

    /// The directory that the store was made in.
    pub fn place(&self) -> &Path {
        self.0.path.parent().unwrap_or(&self.0.path)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let emptied = empty(self.0.directory.as_fd(), MAX_DEPTH).map_err(Into::into);
        if let Err(error) = emptied.and_then(|()| std::fs::remove_dir(&self.0.path)) {
            tracing::warn!("cannot remove {}: {error}", self.0.path.display());
        }
    }
}

/// A temporary directory that several sandboxes use, in this process or others. The last to let go removes it.
pub struct Shared(Option<Claim>);

impl Shared {
    /// In the place with most room, since its size is not known.
    pub fn create() -> Result<Self> {
        let claim = in_best_place(u64::MAX, Claim::create)?;
        claim.directory.lock_shared()?;
        Ok(Self(Some(claim)))
    }

    /// `None` if it is no such directory.
    pub fn join(path: &Path) -> std::io::Result<Option<Self>> {
        Ok(Claim::share(path)?.map(|claim| Self(Some(claim))))
    }

    pub fn path(&self) -> &Path {
        self.0.as_ref().map_or("".as_ref(), |claim| &claim.path)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        drop(self.0.take().filter(|claim| claim.directory.try_lock().is_ok()).map(Store));
    }
}

fn in_best_place<T>(size: u64, create: impl Fn(&Path) -> std::io::Result<T>) -> Result<T> {
    let mut places: Vec<_> = places().filter_map(|place| Some((merit(&place, size)?, place))).collect();
    places.sort_by_key(|(merit, _)| Reverse(*merit));
    places.iter().find_map(|(_, place)| create(place).ok()).ok_or_else(|| {
        Error::new("there is nowhere to keep the sandbox's files")
            .mend("set TMPDIR to a writable directory that is not mounted noexec")
    })
}

pub fn sweep() {
    places().flat_map(|place| Claim::abandoned(&place)).map(Store).for_each(drop);
}

fn places() -> impl Iterator<Item = PathBuf> {
    let chosen = ["TMPDIR", "XDG_RUNTIME_DIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    chosen.filter(|place| place.is_absolute()).chain(["/dev/shm", "/tmp", "/var/tmp"].map(PathBuf::from))
}

/// Room matters most, then speed. A guest's programs are mapped from the store, so noexec rules a place out.
fn merit(place: &Path, size: u64) -> Option<(u64, bool)> {
    let found =
        statfs(place).ok().filter(|it| !it.flags().intersects(FsFlags::ST_NOEXEC | FsFlags::ST_RDONLY))?;
    let room = found.blocks_available().saturating_mul(found.block_size() as u64);
    Some((room.min(size), found.filesystem_type() == TMPFS_MAGIC))
}

fn empty(directory: BorrowedFd<'_>, depth: usize) -> nix::Result<()> {
    let mut listing = Dir::openat(directory, c".", DIRECTORY, Mode::empty())?;
    for entry in listing.iter() {
        let entry = entry?;
        if ![c".", c".."].contains(&entry.file_name()) {
            remove(directory, entry.file_name(), depth)?;
        }
    }
    Ok(())
}

/// Unlike `remove_dir_all`, copes with directories that nobody may open, and never follows a symlink.
fn remove(parent: BorrowedFd<'_>, name: &CStr, depth: usize) -> nix::Result<()> {
    match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => {}
        done => return done,
    }
    match unlinkat(parent, name, UnlinkatFlags::RemoveDir) {
        Err(Errno::ENOTEMPTY) if depth > 0 => {}
        done => return done,
    }
    // Root may lack the right to do this, and does not need it.
    _ = fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink);
    empty(openat(parent, name, DIRECTORY, Mode::empty())?.as_fd(), depth - 1)?;
    unlinkat(parent, name, UnlinkatFlags::RemoveDir)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn removal_opens_locked_directories_and_follows_no_link() {
        let (place, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("canary"), "alive").unwrap();
        let (store, _) = Store::create_in(place.path(), None).unwrap();
        let locked = store.0.path.join("store/locked");
        fs::create_dir(&locked).unwrap();
        symlink(outside.path(), locked.join("link")).unwrap();
        fs::set_permissions(&locked, fs::Permissions::from_mode(0o000)).unwrap();

        drop(store);
        assert_eq!(fs::read_dir(place.path()).unwrap().count(), 0);
        assert!(outside.path().join("canary").exists());
    }
}
