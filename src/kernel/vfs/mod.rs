//! The guest's filesystem: one tree of nodes, walked a component at a time.
//!
//! Names, modes and owners live here. A file's bytes live in a real file, on the host or in the
//! store, so that the guest reads, writes, maps and locks it without the supervisor.
//!
//! Lock order: a volume's `names`, a file's bytes, a layer's `moves`, a folder's entries (a parent's
//! before its child's), then a node's `meta` or `place` and the tables, which are leaves.

mod attributes;
mod baseline;
mod budget;
mod credentials;
mod cursor;
mod devices;
mod etc;
mod export;
mod fifo;
mod file;
mod folder;
mod handle;
mod host_layer;
mod import;
mod inotify;
mod ledger;
mod listing;
mod lookup;
mod names;
mod node;
mod open;
mod open_files;
mod procfs;
mod rename;
mod store;
mod tree;
mod volume;
mod walk;
mod xattr;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use credentials::{Credentials, Ids};
pub use etc::{HOSTNAME, NAME_SERVER};
pub use fifo::PendingFifo;
pub use handle::Handle;
pub use ledger::{Measured, Terms};
pub use names::NewNode;
pub use node::{Kind, Node};
pub use open::Opened;
pub use procfs::{Guests, Inspected};
pub use walk::{Last, Walk};

use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Pid};
use crate::policy::Hidden;

/// A node changed between its lookup and its use, before anything was done. The call is made again.
pub const RETRY: Errno = Errno::ESTALE;

pub struct Vfs {
    root: Arc<Node>,
    /// Every volume, in the order of mounting.
    volumes: Vec<Arc<volume::Volume>>,
    /// Each layer's and scratch folder's node, with the path that it was mounted at.
    mount_roots: Vec<(Box<[u8]>, Arc<Node>)>,
    /// Holds the writable folders, and the files that have no name.
    scratch: Arc<volume::Volume>,
    store: Arc<store::Store>,
    proc: Arc<ProcDir>,
    open_files: open_files::OpenFiles,
    ptys: Arc<devices::Ptys>,
    inotify: inotify::Inotify,
    hidden: Hidden,
    budget: Arc<budget::Budget>,
    socket_tables: std::sync::OnceLock<procfs::SocketTables>,
    /// Roughly how many host names are cached.
    cached_names: AtomicUsize,
}

/// The thread on whose behalf the VFS acts.
pub struct Caller<'a> {
    pub tid: Pid,
    pub pid: Pid,
    pub credentials: Arc<Credentials>,
    pub umask: u32,
    pub guests: &'a dyn Guests,
    /// If present, collects the absolute path that each walk ended at or failed on.
    pub trail: Option<RefCell<Vec<Vec<u8>>>>,
}

impl Vfs {
    pub fn root(&self) -> &Arc<Node> {
        &self.root
    }
}
