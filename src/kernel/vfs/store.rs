//! The private folder that holds the bytes of the guest's files, under numbers of its own choosing.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use nix::fcntl::{AtFlags, openat};
use nix::sys::stat::{Mode, UtimensatFlags, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, mkfifoat, unlinkat};
use parking_lot::Mutex;

use super::ledger::Ledger;
use super::node::{FileId, Node};
use crate::host::files;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, OpenFlags, Stat, Timespec};

const PRIVATE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);

pub struct Store {
    folder: OwnedFd,
    pub id: FileId,
    pub ledger: Ledger,
    next_number: AtomicU64,
    /// The node that each stored file belongs to.
    nodes: Mutex<HashMap<FileId, Weak<Node>>>,
}

/// An entry of the store. Dropping it removes the name; the bytes last as long as any descriptor.
pub struct Stored {
    store: Arc<Store>,
    number: u64,
    pub id: FileId,
}

impl Store {
    pub fn new(folder: OwnedFd) -> Result<Arc<Self>, Errno> {
        let id = FileId::of(&files::stat(&folder)?);
        Ok(Arc::new(Self {
            folder,
            id,
            ledger: Ledger::default(),
            next_number: AtomicU64::new(0),
            nodes: Mutex::default(),
        }))
    }

    pub fn create_file(self: &Arc<Self>, flags: OpenFlags) -> Result<(Stored, OwnedFd), Errno> {
        let mut stored = self.new_entry();
        let file = stored.open(flags | OpenFlags::CREAT | OpenFlags::EXCL)?;
        stored.id = FileId::of(&files::stat(&file)?);
        Ok((stored, file))
    }

    pub fn create_unnamed(&self, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        openat(
            &self.folder,
            ".",
            files::host_flags(flags | OpenFlags::TMPFILE | OpenFlags::DIRECTORY),
            PRIVATE,
        )
    }

    pub fn create_fifo(self: &Arc<Self>) -> Result<Stored, Errno> {
        self.create_with(|name| mkfifoat(&self.folder, name, PRIVATE))
    }

    /// An empty folder that cannot be searched, so that not even `..` leads out of it.
    pub fn create_dead_end(self: &Arc<Self>) -> Result<Stored, Errno> {
        self.create_with(|name| mkdirat(&self.folder, name, Mode::S_IRUSR))
    }

    /// Gives a name to a file from `create_unnamed`.
    pub fn adopt(self: &Arc<Self>, proc: &ProcDir, file: BorrowedFd) -> Result<Stored, Errno> {
        let source = ProcDir::own_path(file);
        let stored = self.create_with(|name| {
            linkat(proc, source.as_str(), &self.folder, name, AtFlags::AT_SYMLINK_FOLLOW)
        })?;
        self.ledger.changing(stored.number, || Ok(stored))
    }

    pub fn assign(&self, id: FileId, node: &Arc<Node>) {
        self.nodes.lock().insert(id, Arc::downgrade(node));
    }

    pub fn node_of(&self, id: FileId) -> Option<Arc<Node>> {
        self.nodes.lock().get(&id)?.upgrade()
    }

    /// The node whose bytes have this name in the store.
    pub fn node_named(&self, name: &[u8]) -> Option<Arc<Node>> {
        let stat = fstatat(&self.folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        self.node_of(FileId::of(&stat.into()))
    }

    fn new_entry(self: &Arc<Self>) -> Stored {
        Stored {
            store: Arc::clone(self),
            number: self.next_number.fetch_add(1, Relaxed),
            id: FileId::default(),
        }
    }

    fn create_with(
        self: &Arc<Self>,
        create: impl FnOnce(&str) -> Result<(), Errno>,
    ) -> Result<Stored, Errno> {
        let mut stored = self.new_entry();
        create(&stored.name())?;
        stored.id = FileId::of(&stored.stat()?);
        Ok(stored)
    }
}

impl AsFd for Store {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

impl Stored {
    pub fn open(&self, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        let open = || self.open_uncounted(flags);
        let is_for_change =
            flags.writes() && !flags.contains(OpenFlags::ACCESS_MODE) || flags.contains(OpenFlags::TRUNC);
        if is_for_change { self.store.ledger.changing(self.number, open) } else { open() }
    }

    /// Never waits. A FIFO stays out of the ledger, whose own opens would wait for a writer.
    pub fn open_fifo(&self, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        self.open_uncounted(flags | OpenFlags::NONBLOCK)
    }

    fn open_uncounted(&self, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        openat(&self.store.folder, self.name().as_str(), files::host_flags(flags), PRIVATE)
    }

    pub fn stat(&self) -> Result<Stat, Errno> {
        fstatat(&self.store.folder, self.name().as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).map(Stat::from)
    }

    pub fn set_times(&self, times: &[Timespec; 2]) -> Result<(), Errno> {
        let [atime, mtime] = times.map(|time| TimeSpec::new(time.seconds, time.nanoseconds));
        utimensat(&self.store.folder, self.name().as_str(), &atime, &mtime, UtimensatFlags::NoFollowSymlink)
    }

    fn name(&self) -> String {
        self.number.to_string()
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.store.nodes.lock().remove(&self.id);
        // Whatever stays behind goes with the whole store.
        let unlink = || _ = unlinkat(&self.store.folder, self.name().as_str(), UnlinkatFlags::NoRemoveDir);
        self.store.ledger.removing(self.store.as_fd(), self.number, unlink);
    }
}
