//! The virtual filesystem switch: the path walk, the dentry cache, the mount table and the open files.
//!
//! It knows a filesystem only through [`InodeOps`] and [`HostLayers`]. Names, modes and owners live in the
//! supervisor. A file's bytes live in a real file, on the host or in the [`Store`], so that the guest reads,
//! writes, maps and locks it without the supervisor.

mod anonymous;
mod attributes;
mod children;
mod copy;
mod credentials;
mod dcache;
mod dentry;
mod directory_streams;
mod fifo;
mod guests;
mod handle;
mod inode;
pub mod inotify;
mod ledger;
mod listing;
mod live_files;
pub mod mappings;
mod mount;
mod names;
mod open;
mod open_files;
mod recover;
mod rename;
mod setting;
mod spare_file;
mod store;
mod superblock;
mod through_stub;
mod walk;
mod xattr;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use anonymous::{add_unopenable, create_memfd};
pub use attributes::{Change, with_size_and_times};
pub use children::{DirEntry, parse_number};
pub use copy::copy_sparse;
pub use credentials::{Credentials, Ids};
pub use dcache::{Caching, PinnedEntry};
pub use dentry::Dentry;
pub use directory_streams::Cursor;
pub use fifo::PendingFifo;
pub use guests::{AddressSpace, Guests, Inspected, MemoryFile, MemoryUse, Tracing};
pub use handle::Handle;
pub use inode::{
    Create, Created, FileId, FileType, Found, Inode, InodeKey, InodeOps, Lookup, NewInode, Origin, Target,
};
pub use ledger::{Measured, Quota};
pub use live_files::Generate;
pub use mount::MountTable;
pub use open::{Opened, STATUS_FLAGS};
pub use recover::{HostPaths, InMount};
pub use rename::Rename;
pub use setting::{Parse, Setting};
pub use store::{Store, Stored};
pub use superblock::{FsType, HostLayers, Place, Superblock};
pub use through_stub::{FollowUp, ThroughStub};
pub use walk::{Last, Walk};

use crate::host::proc_dir::ProcDir;
use crate::host::processors::unheld;
use crate::kernel::abi::{Errno, Pid, ResolveFlags};
use crate::kernel::counter::Counter;
use crate::protocol::{Globs, User};

/// What one name is taken to cost: more than the supervisor and the kernel spend on it together.
const NAME_COST: u64 = 2048;
/// Even a tiny disk has room for this much bookkeeping.
const SMALLEST_BUDGET: u64 = 4096 * NAME_COST;

pub struct Vfs {
    pub mounts: MountTable,
    pub store: Arc<Store>,
    pub proc: Arc<ProcDir>,
    pub open_files: Arc<open_files::OpenFiles>,
    pub live_files: live_files::LiveFiles,
    pub inotify: inotify::Inotify,
    pub hidden: Globs,
    /// What the supervisor keeps for the guest's files, which counts against the disk limit.
    pub budget: Arc<Counter>,
    /// The sandbox's user, who appears to own pipes and sockets.
    pub user: User,
    /// Holds the scratch directories, and the inodes that no directory ever held, such as memfds.
    pub scratch: Arc<Superblock>,
    streams: directory_streams::Streams,
    spare_file: spare_file::SpareFile,
    /// Roughly how many names have been cached since the dentry cache was last shrunk.
    cached: AtomicUsize,
}

/// The thread on whose behalf the VFS acts.
pub struct Caller<'a> {
    pub vfs: &'a Vfs,
    pub tid: Pid,
    pub pid: Pid,
    pub credentials: Arc<Credentials>,
    pub umask: u32,
    pub guests: &'a dyn Guests,
    /// If present, collects the absolute path that each walk ended at or failed on.
    pub trail: Option<RefCell<Vec<Vec<u8>>>>,
    /// Present if the call has not trapped. Only what opens at once can then be opened.
    pub through_stub: Option<ThroughStub<'a>>,
}

impl Vfs {
    pub fn new(
        mounts: MountTable,
        scratch: Arc<Superblock>,
        store: Arc<Store>,
        proc: Arc<ProcDir>,
        hidden: Globs,
        user: User,
    ) -> Self {
        let open_files = open_files::OpenFiles::new();
        let (live_files, inotify, streams, spare_file, cached) = Default::default();
        let budget = Counter::new(store.ledger.quota.limit.max(SMALLEST_BUDGET), Errno::ENOSPC, "disk limit");
        Self {
            mounts,
            store,
            proc,
            open_files,
            live_files,
            inotify,
            hidden,
            budget,
            user,
            scratch,
            streams,
            spare_file,
            cached,
        }
    }

    pub fn root(&self) -> &Arc<Dentry> {
        self.mounts.root()
    }

    /// The supervisor itself, whom no permission binds.
    pub fn as_supervisor(&self) -> Caller<'_> {
        let credentials = Arc::new(Credentials::of(User { uid: 0, gid: 0 }));
        Caller {
            vfs: self,
            tid: 0,
            pid: 0,
            credentials,
            umask: 0,
            guests: &guests::NoGuests,
            trail: None,
            through_stub: None,
        }
    }

    /// How often the disk has been found full, or something has been refused for want of room.
    pub fn times_full(&self) -> u64 {
        self.store.ledger.reserved.refusals() + self.budget.refusals()
    }

    /// Frees some of what the guest has let go, and measures the rest. Its work is bounded.
    pub fn measure(&self, guests: &dyn Guests) -> Measured {
        self.store.copies.take_abandoned(guests).into_iter().for_each(|all| in_background(|| drop(all)));
        let unfreed = self.open_files.release_in_background();
        let all = self.store.ledger.measure(&Caller { guests, ..self.as_supervisor() });
        let unfreed = unfreed.min(all.store);
        Measured { store: all.store - unfreed, unconfirmed: all.unconfirmed + unfreed, ..all }
    }
}

impl<'a> Caller<'a> {
    /// A walk without restrictions, in which relative paths begin at `start`.
    pub fn walk_from(&'a self, start: &Arc<Dentry>) -> Walk<'a> {
        Walk::new(self, Arc::clone(start), ResolveFlags::empty())
    }
}

/// For freeing files. That takes long for large ones, and the monitor must not wait for it.
pub fn in_background(release: impl FnOnce() + Send + 'static) {
    _ = std::thread::Builder::new().name("release".into()).spawn(unheld(release));
}
