//! A file, folder or other object in the tree.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::budget::Charge;
use super::devices::Device;
use super::fifo::Fifo;
use super::file::Bytes;
use super::folder::Folder;
use super::host_layer::HostLayer;
use super::volume::Volume;
use super::{Caller, Credentials, Handle, Vfs};
use crate::host::clock;
use crate::kernel::abi::path::PATH_MAX;
use crate::kernel::abi::{Errno, Permission, Stat, SysResult, path};
use crate::policy::Access;

/// A file's identity on the host.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub dev: u64,
    pub ino: u64,
}

impl FileId {
    pub fn of(stat: &Stat) -> Self {
        Self { dev: stat.dev, ino: stat.ino }
    }
}

/// A node's type, by its `DT_` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// An eventfd or the like.
    Anonymous = libc::DT_UNKNOWN,
    Fifo = libc::DT_FIFO,
    Character = libc::DT_CHR,
    Folder = libc::DT_DIR,
    Block = libc::DT_BLK,
    File = libc::DT_REG,
    Link = libc::DT_LNK,
    Socket = libc::DT_SOCK,
}

impl Kind {
    pub fn of(mode: u32) -> Self {
        let typed =
            [Self::File, Self::Folder, Self::Link, Self::Fifo, Self::Character, Self::Block, Self::Socket];
        typed.into_iter().find(|kind| kind.mode_bits() == mode & libc::S_IFMT).unwrap_or(Self::Anonymous)
    }

    pub fn mode_bits(self) -> u32 {
        (self as u32) << 12
    }
}

pub type Generate<T> = Box<dyn Fn(&Vfs, &Caller) -> SysResult<T> + Send + Sync>;

pub enum Body {
    Folder(Box<Folder>),
    File(Mutex<Bytes>),
    Link(Box<[u8]>),
    Fifo(Box<Fifo>),
    Device(Device),
    /// Made anew for each open.
    GeneratedFile(Generate<Vec<u8>>),
    GeneratedLink(Generate<Target>),
    /// A socket's name, or a device of a host layer: it cannot be opened.
    Inert,
    /// A pipe, socket or other object that the guest got from the kernel and not from the VFS.
    Foreign,
}

pub enum Target {
    Path(Vec<u8>),
    /// A link such as `/proc/self/fd/3`, which leads straight to its object.
    Magic(Handle),
}

/// Where in its layer a node was found. It stays the same when the guest moves the node.
pub struct Origin {
    pub path: Box<[u8]>,
    pub id: FileId,
}

/// An extended attribute's name and value.
pub type Xattr = (Box<[u8]>, Box<[u8]>);

pub struct Meta {
    /// The size and times of a stored file are those of its bytes instead.
    pub stat: Stat,
    /// The guest has changed it, so the host's attributes no longer count.
    pub changed: bool,
    /// Another host user's file in an explicit mount: the invoking user's rights decide.
    pub host_decides: bool,
    /// An `O_PATH` descriptor may refer to it, which does not keep its bytes alive.
    pub has_stand_in: bool,
    pub xattrs: Vec<Xattr>,
    pub charge: Option<Charge>,
}

#[derive(Default)]
struct Place {
    parent: Weak<Node>,
    name: Box<[u8]>,
    /// No folder holds a generated node, so it has to hold its parent.
    _generated_in: Option<Arc<Node>>,
}

pub struct Node {
    pub kind: Kind,
    pub ino: u64,
    pub(super) volume: Arc<Volume>,
    pub(super) origin: Option<Origin>,
    pub(super) body: Body,
    pub(super) meta: Mutex<Meta>,
    /// The latest of its names.
    place: Mutex<Place>,
}

impl Node {
    pub(super) fn new(volume: &Arc<Volume>, stat: Stat, origin: Option<Origin>, body: Body) -> Arc<Self> {
        let meta = Meta {
            stat,
            changed: false,
            host_decides: false,
            has_stand_in: false,
            xattrs: Vec::new(),
            charge: None,
        };
        let (kind, volume) = (Kind::of(stat.mode), Arc::clone(volume));
        Arc::new(Self {
            kind,
            ino: stat.ino,
            volume,
            origin,
            body,
            meta: Mutex::new(meta),
            place: Mutex::default(),
        })
    }

    /// A node that the host has no part in.
    pub(super) fn fresh(
        volume: &Arc<Volume>,
        kind: Kind,
        mode: u32,
        owner: (u32, u32),
        body: Body,
    ) -> Arc<Self> {
        Self::new(volume, Self::initial_stat(volume.new_ino(), kind, mode, owner, &body), None, body)
    }

    pub(super) fn initial_stat(ino: u64, kind: Kind, mode: u32, (uid, gid): (u32, u32), body: &Body) -> Stat {
        let now = clock::wall_time();
        let (nlink, size) = match body {
            Body::Folder(_) => (2, 4096),
            Body::Link(target) => (1, target.len() as i64),
            _ => (1, 0),
        };
        Stat {
            ino,
            nlink,
            mode: kind.mode_bits() | mode,
            uid,
            gid,
            size,
            block_size: 4096,
            atime: now,
            mtime: now,
            ctime: now,
            ..Stat::default()
        }
    }

    pub(super) fn folder(&self) -> SysResult<&Folder> {
        match &self.body {
            Body::Folder(folder) => Ok(folder),
            _ => Err(Errno::ENOTDIR.into()),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn is_removed(&self) -> bool {
        self.meta.lock().stat.nlink == 0
    }

    pub(super) fn shares_volume_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.volume, &other.volume)
    }

    pub(super) fn parent(&self) -> Option<Arc<Self>> {
        self.place.lock().parent.upgrade()
    }

    pub(super) fn name(&self) -> Box<[u8]> {
        self.place.lock().name.clone()
    }

    pub(super) fn set_place(&self, parent: &Arc<Self>, name: &[u8]) {
        *self.place.lock() = Place { parent: Arc::downgrade(parent), name: name.into(), _generated_in: None };
    }

    pub(super) fn set_generated_place(&self, parent: &Arc<Self>, name: &[u8]) {
        self.set_place(parent, name);
        self.place.lock()._generated_in = Some(Arc::clone(parent));
    }

    /// The absolute guest path, or `None` if it is too long for a call to return.
    pub fn path(self: &Arc<Self>) -> Option<Vec<u8>> {
        self.path_below(|_| false).map(|below| path::join(b"/", &below))
    }

    /// The names from the nearest ancestor that `is_top` down to this node.
    fn path_below(self: &Arc<Self>, is_top: impl Fn(&Self) -> bool) -> Option<Vec<u8>> {
        let mut reversed = Vec::with_capacity(64);
        let mut next = Some(Arc::clone(self));
        while let Some(node) = next.filter(|node| !is_top(node)) {
            let place = node.place.lock();
            if !reversed.is_empty() && !place.name.is_empty() {
                reversed.push(b'/');
            }
            reversed.extend(place.name.iter().rev());
            if reversed.len() >= PATH_MAX - 1 {
                return None;
            }
            next = place.parent.upgrade();
        }
        reversed.reverse();
        Some(reversed)
    }

    pub(super) fn is_layer_root(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.path.is_empty())
    }

    /// Calls `act` with the path that this node has in its layer at this moment.
    pub(super) fn on_host<T>(
        self: &Arc<Self>,
        act: impl FnOnce(&HostLayer, &[u8]) -> SysResult<T>,
    ) -> SysResult<T> {
        let (Some(layer), Some(origin)) = (self.volume.layer(), &self.origin) else {
            return Err(Errno::ENOENT.into());
        };
        if self.volume.access != Access::ReadWrite {
            return act(layer, &origin.path);
        }
        let _no_moves = layer.moves.read();
        // Another file may have its name by now.
        if self.is_removed() {
            return Err(Errno::ENOENT.into());
        }
        act(layer, &self.path_below(Self::is_layer_root).ok_or(Errno::ENAMETOOLONG)?)
    }

    /// Takes on the host's latest attributes, unless the guest has its own.
    pub(super) fn refresh(&self, host: &Stat) {
        let Some(layer) = self.volume.layer() else { return };
        let mut meta = self.meta.lock();
        if !meta.changed && meta.stat.nlink > 0 {
            meta.stat = layer.present(*host);
            meta.host_decides = !layer.public_only && host.uid != layer.owners.invoker.uid;
        }
    }

    pub fn check_permission(
        self: &Arc<Self>,
        credentials: &Credentials,
        wanted: Permission,
    ) -> SysResult<()> {
        let (Stat { mode, uid, gid, .. }, host_decides) = {
            let meta = self.meta.lock();
            (meta.stat, meta.host_decides)
        };
        let grants = |bits: u32| Permission::from_bits_truncate(bits).contains(wanted);
        let is_granted = if self.volume.layer().is_some_and(|layer| layer.public_only) {
            grants(mode)
        } else if credentials.is_root() {
            self.is_folder() || mode & 0o111 != 0 || !wanted.contains(Permission::EXECUTE)
        } else if credentials.user.file == uid {
            grants(mode >> 6)
        } else {
            grants(if credentials.is_in_group(gid) { mode >> 3 } else { mode })
                || host_decides && self.on_host(|layer, path| Ok(layer.may_access(path, wanted))) == Ok(true)
        };
        if is_granted { Ok(()) } else { Err(Errno::EACCES.into()) }
    }

    /// Whether the caller may do what only an owner may.
    pub(super) fn is_owned_by(&self, credentials: &Credentials) -> bool {
        let meta = self.meta.lock();
        let invoked_by_root = self.volume.layer().is_some_and(|layer| layer.owners.invoker.uid == 0);
        credentials.owns(meta.stat.uid) || meta.host_decides && invoked_by_root
    }

    /// Changes the attributes in the sandbox only, and keeps the node in the tree from now on.
    pub(super) fn change(self: &Arc<Self>, edit: impl FnOnce(&mut Meta)) {
        let is_kept_here = self.origin.is_none() || self.volume.access != Access::ReadWrite;
        let was_changed = {
            let mut meta = self.meta.lock();
            meta.stat.ctime = clock::wall_time();
            edit(&mut meta);
            std::mem::replace(&mut meta.changed, is_kept_here)
        };
        if is_kept_here && !was_changed {
            self.keep_in_tree();
        }
    }

    /// Takes this node and its ancestors out of the reach of cache expiry.
    pub(super) fn keep_in_tree(self: &Arc<Self>) {
        let mut node = Arc::clone(self);
        while let Some(parent) = node.parent().filter(|_| node.origin.is_some()) {
            if !parent.folder().is_ok_and(|folder| folder.entries.lock().keep(&node.name(), &node)) {
                return;
            }
            node = parent;
        }
    }
}
