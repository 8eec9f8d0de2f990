//! The private directory that holds the bytes of the guest's files, under numbers of its own choosing.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::fcntl::{AtFlags, openat};
use nix::sys::stat::{Mode, UtimensatFlags, fstatat, futimens, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, mkfifoat, unlinkat};

use super::copy::Copies;
use super::ledger::Ledger;
use super::{FileId, Quota};
use crate::host::files;
use crate::kernel::abi::{Errno, OpenFlags, Stat, Timespec};
use crate::kernel::liveness;

const PRIVATE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);

pub struct Store {
    directory: OwnedFd,
    pub id: FileId,
    pub ledger: Ledger,
    pub copies: Copies,
    /// inotify reports the closes of readers, and would take the ledger's for the guest's.
    pub(super) is_watched: AtomicBool,
    next_number: AtomicU64,
}

/// An entry of the store. Dropping it removes the name.
pub struct Stored {
    store: Arc<Store>,
    number: u64,
    pub id: FileId,
    /// A regular file's, by the clock of its other times.
    pub birth: Timespec,
    /// The latest snapshot has these bytes.
    is_saved: AtomicBool,
}

impl Store {
    pub fn new(directory: OwnedFd, quota: Quota) -> Result<Arc<Self>, Errno> {
        let (id, ledger) = (FileId::of(&files::stat(&directory)?), Ledger::new(quota, directory.as_fd()));
        let (copies, is_watched, next_number) = Default::default();
        Ok(Arc::new(Self { directory, id, ledger, copies, is_watched, next_number }))
    }

    pub fn create_file(self: &Arc<Self>, flags: OpenFlags) -> Result<(Arc<Stored>, OwnedFd), Errno> {
        self.create_unshared_file(flags).map(|(stored, file)| (Arc::new(stored), file))
    }

    pub(super) fn create_unshared_file(
        self: &Arc<Self>,
        flags: OpenFlags,
    ) -> Result<(Stored, OwnedFd), Errno> {
        let mut stored = self.new_entry();
        let file = stored.open(flags | OpenFlags::CREAT | OpenFlags::EXCL)?;
        let stat = files::stat(&file)?;
        (stored.id, stored.birth) = (FileId::of(&stat), stat.ctime);
        Ok((stored, file))
    }

    pub(super) fn create_fifo(self: &Arc<Self>) -> Result<Arc<Stored>, Errno> {
        self.create_with(|name| mkfifoat(&self.directory, name, PRIVATE))
    }

    /// Not even `..` leads out of it.
    pub(super) fn create_unsearchable_directory(self: &Arc<Self>) -> Result<Arc<Stored>, Errno> {
        self.create_with(|name| mkdirat(&self.directory, name, Mode::S_IRUSR))
    }

    pub(super) fn stat(&self, name: &[u8]) -> Result<Stat, Errno> {
        fstatat(&self.directory, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(Stat::from)
    }

    pub(super) fn open(&self, number: u64, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        openat(&self.directory, number.to_string().as_str(), files::host_flags(flags), PRIVATE)
    }

    fn new_entry(self: &Arc<Self>) -> Stored {
        let number = self.next_number.fetch_add(1, Relaxed);
        let (id, birth, is_saved) = Default::default();
        Stored { store: Arc::clone(self), number, id, birth, is_saved }
    }

    fn create_with(
        self: &Arc<Self>,
        create: impl FnOnce(&str) -> Result<(), Errno>,
    ) -> Result<Arc<Stored>, Errno> {
        let mut stored = self.new_entry();
        create(&stored.name())?;
        stored.id = FileId::of(&stored.stat()?);
        Ok(Arc::new(stored))
    }
}

impl AsFd for Store {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

impl Stored {
    /// Opens a regular file.
    pub fn open(&self, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        // A test for liveness holds a lease for an instant, which would fail an open that may not wait.
        let file = self.store.open(self.number, flags - OpenFlags::NONBLOCK)?;
        if flags.contains(OpenFlags::NONBLOCK) {
            files::set_status_flags(&file, flags)?;
        }
        self.note_opened(flags);
        Ok(file)
    }

    pub(super) fn note_opened(&self, flags: OpenFlags) {
        if flags.writes() && !flags.contains(OpenFlags::ACCESS_MODE) || flags.contains(OpenFlags::TRUNC) {
            self.store.ledger.opened_for_writing(self.number);
            self.mark_unsaved();
        }
    }

    /// Gives it the times of a file that is made now. `file` is a descriptor of it.
    pub(super) fn renew_times(&mut self, file: BorrowedFd) -> Result<(), Errno> {
        futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW)?;
        files::stat(file).map(|stat| self.birth = stat.ctime)
    }

    pub fn is_saved(&self) -> bool {
        self.is_saved.load(SeqCst)
    }

    /// Returns whether it was saved already, and has not been opened for writing since.
    pub fn mark_saved(&self) -> bool {
        self.is_saved.swap(true, SeqCst)
    }

    pub fn mark_unsaved(&self) {
        self.is_saved.store(false, SeqCst);
    }

    /// Opens a FIFO or a directory.
    pub(super) fn open_special(&self, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        self.store.open(self.number, flags)
    }

    /// Whether a regular file is open or mapped anywhere. `None` if the store has no leases.
    pub(super) fn is_open(&self) -> Option<bool> {
        let probe = self.store.open(self.number, OpenFlags::RDONLY);
        probe.map_or(Some(true), |probe| liveness::is_open(probe.as_fd()))
    }

    /// Tells the ledger the size of a file that only the supervisor writes to.
    pub(super) fn record_size(&self) -> Result<(), Errno> {
        self.stat().map(|stat| self.store.ledger.record_size(self.number, &stat))
    }

    pub fn stat(&self) -> Result<Stat, Errno> {
        self.store.stat(self.name().as_bytes())
    }

    pub fn set_times(&self, times: &[Timespec; 2]) -> Result<(), Errno> {
        let [atime, mtime] = times.map(|time| TimeSpec::new(time.seconds, time.nanoseconds));
        let (directory, name) = (&self.store.directory, self.name());
        utimensat(directory, name.as_str(), &atime, &mtime, UtimensatFlags::NoFollowSymlink)
    }

    fn name(&self) -> String {
        self.number.to_string()
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        // Whatever stays behind goes with the whole store.
        let unlink = || _ = unlinkat(&self.store.directory, self.name().as_str(), UnlinkatFlags::NoRemoveDir);
        self.store.ledger.removing(self.store.as_fd(), self.number, unlink);
    }
}
