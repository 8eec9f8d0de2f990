//! An inode: a file, directory or other object, apart from its names.

use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use super::fifo::Fifo;
use super::{Caching, Caller, Change, Credentials, Dentry, DirEntry, Handle, Last, Opened};
use super::{Rename, Stored, Superblock};
use crate::host::clock;
use crate::kernel::abi::{Errno, OpenFlags, Permission, Stat, SysResult};
use crate::kernel::counter::Charge;
use crate::kernel::sync::{Mutex, rank};
use crate::protocol::pack_xattr;

/// What a filesystem does for one inode. The defaults suit an inode that exists only in the dentry cache.
///
/// Before it calls a method, the VFS has checked the inode's type, the caller's rights and that the mount is
/// writable. `create`, `link`, `unlink` and `rename` run under the superblock's `names` lock, and the VFS
/// updates the dentries once they have succeeded.
pub trait InodeOps: Send + Sync + 'static {
    /// Finds a name of which no dentry is pinned.
    fn lookup(&self, _: &Lookup) -> Found {
        Ok(None)
    }

    /// The names that `lookup` would find, in any order.
    fn list(&self, _: &Caller, _directory: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        Ok(Vec::new())
    }

    /// How long the answers of `lookup` and `list` stay good.
    fn caching(&self) -> Caching {
        Caching::Never
    }

    /// Makes an inode in this directory.
    fn create(&self, _: &Create) -> SysResult<Created> {
        Err(Errno::EPERM.into())
    }

    /// This inode is to get one more name.
    fn link(&self, _: &Caller, _: &Handle, _: &Last) -> SysResult<()> {
        Ok(())
    }

    /// This inode is to lose a name.
    fn unlink(&self, _: &Caller, _: &Arc<Dentry>, _: &Last) -> SysResult<()> {
        Ok(())
    }

    /// This inode is to be moved. Unless it fails, it must call `commit`, which moves the dentries.
    fn rename(&self, caller: &Caller, rename: &Rename) -> SysResult<()> {
        rename.commit_in_memory(caller)
    }

    /// Gives a descriptor for a regular file or a device, and enters it in the table of open files.
    fn open(&self, _: &Caller, _: &Handle, _: OpenFlags) -> SysResult<Opened> {
        Err(Errno::ENXIO.into())
    }

    fn read_link(&self, _: &Caller) -> SysResult<Target> {
        Err(Errno::EINVAL.into())
    }

    /// The VFS fills in the device number.
    fn stat(&self, _: &Caller, handle: &Handle) -> SysResult<Stat> {
        Ok(handle.inode().stat())
    }

    /// Unless the inode `writes_through`, the VFS then makes the change in its attributes.
    fn change(&self, _: &Caller, _: &Handle, _: Change) -> SysResult<()> {
        Ok(())
    }

    fn permits(&self, dentry: &Arc<Dentry>, credentials: &Credentials, wanted: Permission) -> bool {
        credentials.permits(&dentry.inode.stat(), wanted)
    }

    /// Whether the caller may do what only an owner may.
    fn is_owned_by(&self, inode: &Inode, credentials: &Credentials) -> bool {
        credentials.owns(inode.stat().uid)
    }

    /// Whether changes are made on the host. Then the dentries and attributes are only a cache.
    fn writes_through(&self) -> bool {
        false
    }

    /// The extended attributes that it has until the guest changes one, as [`pack_xattr`] puts them.
    fn packed_xattrs(&self) -> SysResult<Vec<u8>> {
        Ok(Vec::new())
    }

    fn origin(&self) -> Option<&Origin> {
        None
    }

    /// The file in the store that holds the inode's bytes.
    fn stored(&self) -> Option<&Arc<Stored>> {
        None
    }

    fn memory_file(&self) -> Option<&super::MemoryFile> {
        None
    }

    /// An `O_PATH` descriptor of the host's file, if inotify is to report what the host does to it.
    fn watched_on_host(&self, _: &Arc<Dentry>) -> Option<OwnedFd> {
        None
    }

    /// Whether it can be opened for writing even on a read-only mount.
    fn ignores_read_only(&self) -> bool {
        false
    }

    /// Whether it is a device like `/dev/null`, whose opens never wait and change nothing.
    fn is_stateless_device(&self) -> bool {
        false
    }

    /// Whether the host kernel made it for the guest, as it does pipes and sockets.
    fn is_foreign(&self) -> bool {
        false
    }
}

pub struct Lookup<'a> {
    pub caller: &'a Caller<'a>,
    pub directory: &'a Arc<Dentry>,
    pub name: &'a [u8],
    /// An earlier answer, to be returned if it is still right.
    pub known: Option<&'a Arc<Inode>>,
}

pub type Found = SysResult<Option<Arc<Inode>>>;

pub struct Create<'a> {
    pub caller: &'a Caller<'a>,
    /// The name is free.
    pub at: &'a Last<'a>,
    pub new: NewInode<'a>,
    pub mode: u32,
    pub owner: (u32, u32),
}

/// A file's identity on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub dev: u64,
    pub ino: u64,
}

impl FileId {
    pub fn of(stat: &Stat) -> Self {
        Self { dev: stat.dev, ino: stat.ino }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum InodeKey {
    Address(usize),
    Host(FileId),
}

/// The host file that an inode was found as. It stays the same when the guest moves the inode.
pub struct Origin {
    /// Relative to the root of the mount, or if an index has the file, its absolute guest path.
    pub path: Box<[u8]>,
    pub id: FileId,
}

/// An inode's type, by its `DT_` value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FileType {
    /// An eventfd or the like.
    Anonymous = libc::DT_UNKNOWN,
    Fifo = libc::DT_FIFO,
    Character = libc::DT_CHR,
    Directory = libc::DT_DIR,
    Block = libc::DT_BLK,
    Regular = libc::DT_REG,
    Symlink = libc::DT_LNK,
    Socket = libc::DT_SOCK,
}

impl FileType {
    pub fn of(mode: u32) -> Self {
        use FileType::*;
        let typed = [Regular, Directory, Symlink, Fifo, Character, Block, Socket];
        typed.into_iter().find(|kind| kind.mode_bits() == mode & libc::S_IFMT).unwrap_or(Anonymous)
    }

    pub fn mode_bits(self) -> u32 {
        (self as u32) << 12
    }
}

#[derive(Clone, Copy)]
pub enum NewInode<'a> {
    /// Opened with these flags as it is made. With `O_TMPFILE` it gets no name.
    Regular(OpenFlags),
    Directory,
    Symlink(&'a [u8]),
    Fifo,
    Socket,
}

impl NewInode<'_> {
    pub fn kind(self) -> FileType {
        match self {
            Self::Regular(_) => FileType::Regular,
            Self::Directory => FileType::Directory,
            Self::Symlink(_) => FileType::Symlink,
            Self::Fifo => FileType::Fifo,
            Self::Socket => FileType::Socket,
        }
    }
}

pub struct Created {
    pub inode: Arc<Inode>,
    /// A regular file's first descriptor.
    pub file: Option<(FileId, OwnedFd)>,
}

/// Where a symlink leads.
pub enum Target {
    Path(Vec<u8>),
    /// A link such as `/proc/self/fd/3`, which leads straight to its object.
    Magic(Handle),
}

/// An extended attribute's name and value, and what it costs.
pub type Xattr = (Box<[u8]>, Box<[u8]>, Charge);

#[derive(Default)]
pub struct Attributes {
    /// The size and times of a stored file are those of its bytes instead.
    pub stat: Stat,
    /// How many dentries name it. For a host file that can be less than `stat.nlink`.
    pub names: u32,
    /// The guest has changed it, so the host's attributes no longer count.
    pub is_dirty: bool,
    /// It was made with `O_TMPFILE` and may get its first name.
    pub is_linkable: bool,
    /// The guest has changed its owner, or a set-id or sticky bit.
    pub has_new_privileges: bool,
    /// The latest snapshot has these attributes.
    pub is_saved: bool,
    /// `None` until the guest changes one.
    pub xattrs: Option<Vec<Xattr>>,
    /// For a symlink's target.
    pub charge: Option<Charge>,
}

pub struct Inode {
    pub kind: FileType,
    pub ino: u64,
    pub superblock: Arc<Superblock>,
    pub ops: Box<dyn InodeOps>,
    pub attributes: Mutex<Attributes, { rank::ATTRIBUTES }>,
    /// Made by the first open of a FIFO.
    pub(super) fifo: OnceLock<Box<Fifo>>,
}

impl Inode {
    pub fn new(superblock: &Arc<Superblock>, stat: Stat, ops: impl InodeOps) -> Arc<Self> {
        Arc::new(Self {
            kind: FileType::of(stat.mode),
            ino: stat.ino,
            superblock: Arc::clone(superblock),
            ops: Box::new(ops),
            attributes: Mutex::new(Attributes { stat, names: 1, ..Attributes::default() }),
            fifo: OnceLock::new(),
        })
    }

    /// The attributes of an inode that is made now. `mode` includes its type.
    pub fn initial_stat(ino: u64, mode: u32, (uid, gid): (u32, u32)) -> Stat {
        let now = clock::wall_time();
        let (nlink, size) = if FileType::of(mode) == FileType::Directory { (2, 4096) } else { (1, 0) };
        let times = Stat { atime: now, mtime: now, ctime: now, birth: now, ..Stat::default() };
        Stat { ino, nlink, mode, uid, gid, size, block_size: 4096, ..times }
    }

    /// The attributes as last known.
    pub fn stat(&self) -> Stat {
        self.attributes.lock().stat
    }

    /// Tells files apart while their inodes are held. A file of a read-write mount may have several inodes.
    pub fn key(&self) -> InodeKey {
        match self.ops.origin().filter(|_| self.ops.writes_through()) {
            Some(origin) => InodeKey::Host(origin.id),
            None => InodeKey::Address(std::ptr::from_ref(self).addr()),
        }
    }

    pub fn has_no_name(&self) -> bool {
        self.attributes.lock().names == 0
    }

    pub fn is_dirty(&self) -> bool {
        self.attributes.lock().is_dirty
    }

    /// Whether the latest snapshot has its attributes and its bytes.
    pub(super) fn is_saved(&self) -> bool {
        self.attributes.lock().is_saved && self.ops.stored().is_none_or(|stored| stored.is_saved())
    }

    pub fn packed_xattrs(&self) -> SysResult<Vec<u8>> {
        if let Some(xattrs) = &self.attributes.lock().xattrs {
            let mut packed = Vec::new();
            xattrs.iter().for_each(|(name, value, _)| pack_xattr(&mut packed, name, value));
            return Ok(packed);
        }
        self.ops.packed_xattrs()
    }

    /// Accounts for a name that it has lost.
    pub(super) fn drop_link(&self) {
        let attributes = &mut *self.attributes.lock();
        attributes.names = attributes.names.saturating_sub(1);
        attributes.stat.nlink =
            if attributes.names == 0 { 0 } else { attributes.stat.nlink.saturating_sub(1) };
        (attributes.stat.ctime, attributes.is_saved) = (clock::wall_time(), false);
    }
}
