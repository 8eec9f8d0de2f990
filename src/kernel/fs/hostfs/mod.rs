//! A directory or file of the host, read-only or read-write. An overlay's lower layer is made of these too.

mod last_directory;
mod tree;
mod writing;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use self::tree::{Exposure, HostTree, Owners};
use crate::kernel::abi::path::PATH_MAX;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Permission, Stat, SysResult, Timespec, path};
use crate::kernel::vfs::{
    Caching, Caller, Change, Create, Created, Credentials, Dentry, DirEntry, FileId, FileType, Found, Handle,
    HostLayers, Inode, InodeOps, Last, Lookup, Opened, Origin, Place, Rename, Superblock, Target,
};

/// How many milliseconds a change on the host can go unseen. An open always gets the current file.
const CACHE_LIFETIME: u64 = 1000;
/// The default view changes only when packages are installed.
const PUBLIC_CACHE_LIFETIME: u64 = 30_000;

impl HostLayers for HostTree {
    fn backing(&self) -> Option<BorrowedFd<'_>> {
        Some(self.root())
    }

    fn host_paths(&self) -> Vec<Option<Vec<u8>>> {
        vec![self.host_path()]
    }

    fn inode(
        self: Arc<Self>,
        superblock: &Arc<Superblock>,
        Place { path, .. }: &Place,
        stat: &Stat,
    ) -> SysResult<Arc<Inode>> {
        let file = HostFile::new(&self, path, path, stat)?;
        Ok(Inode::new(superblock, file.present(stat), file))
    }
}

/// One name on the host. Two hard links are two of these.
pub struct HostFile {
    tree: Arc<HostTree>,
    origin: Origin,
    /// A symlink's.
    pub target: Option<Box<[u8]>>,
    /// It is another host user's, so the invoking user's rights count as well as the virtual ones.
    is_other_users: AtomicBool,
}

impl HostFile {
    /// For the file that is at `path` now, and that counts as having been found at `origin`.
    pub fn new(tree: &Arc<HostTree>, path: &[u8], origin: &[u8], stat: &Stat) -> SysResult<Self> {
        let is_symlink = FileType::of(stat.mode) == FileType::Symlink;
        Ok(Self {
            tree: Arc::clone(tree),
            origin: Origin { path: origin.into(), id: FileId::of(stat) },
            target: is_symlink.then(|| tree.read_link(path)).transpose()?.map(Into::into),
            is_other_users: tree.is_other_users(stat).into(),
        })
    }

    /// The host's attributes as the guest sees them.
    pub fn present(&self, host: &Stat) -> Stat {
        self.tree.present(*host)
    }

    /// Returns `known`, with fresh attributes, if it is an inode of this same file.
    pub fn revalidate(&self, caller: &Caller, known: Option<&Arc<Inode>>, host: &Stat) -> Option<Arc<Inode>> {
        let known = known.filter(|known| {
            let is_same_target =
                |target: &[u8]| matches!(known.ops.read_link(caller), Ok(Target::Path(old)) if old == target);
            known.kind == FileType::of(host.mode)
                && known.ops.origin().is_some_and(|origin| origin.id == self.origin.id)
                && self.target.as_deref().is_none_or(is_same_target)
        })?;
        self.refresh(known, host);
        Some(Arc::clone(known))
    }

    /// Takes on the host's latest attributes, unless the guest has its own.
    fn refresh(&self, inode: &Inode, host: &Stat) {
        let mut attributes = inode.attributes.lock();
        if !attributes.is_dirty && attributes.names > 0 {
            // Only a lookup asks for the birth time.
            let birth = if host.birth == Timespec::default() { attributes.stat.birth } else { host.birth };
            attributes.stat = Stat { birth, ..self.present(host) };
        }
    }

    /// Calls `act` with the path that the file has in its tree at this moment.
    fn with_path<T>(&self, dentry: &Arc<Dentry>, act: impl FnOnce(&[u8]) -> SysResult<T>) -> SysResult<T> {
        if !self.writes_through() {
            return act(&self.origin.path);
        }
        let _no_renames = dentry.superblock().renames.read();
        // Another file may have its name by now.
        if dentry.is_unlinked() {
            return Err(Errno::ENOENT.into());
        }
        let is_root =
            |dentry: &Dentry| dentry.inode.ops.origin().is_some_and(|origin| origin.path.is_empty());
        act(&dentry.path_below(is_root).ok_or(Errno::ENAMETOOLONG)?)
    }

    /// An `O_PATH` descriptor, which never leaves the supervisor.
    fn locate(&self, caller: &Caller, handle: &Handle) -> SysResult<OwnedFd> {
        match handle.descriptor_stat(self.origin.id) {
            Some(_) => handle.pin_descriptor(caller.vfs),
            None => self.with_path(&handle.dentry, |path| self.tree.locate(path)),
        }
    }

    /// Opens a regular file, through the guest's descriptor if there is one.
    pub fn open_regular(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<OwnedFd> {
        let (vfs, dentry) = (caller.vfs, &handle.dentry);
        if handle.descriptor_stat(self.origin.id).is_some() {
            return Ok(vfs.proc.reopen(handle.pin_descriptor(vfs)?.as_fd(), flags)?);
        }
        match self.with_path(dentry, |path| self.tree.open_file(path, flags)) {
            // An inode that the guest has changed keeps its place, whatever the host does to the file.
            Ok((file, stat)) if FileId::of(&stat) == self.origin.id || dentry.inode.is_dirty() => {
                self.refresh(&dentry.inode, &stat);
                vfs.open_files.insert(FileId::of(&stat), dentry);
                Ok(file)
            }
            Err(fail) if fail.errno != Errno::ENOENT => Err(fail),
            _ => {
                self.tree.last_directory.forget();
                dentry.expire();
                Err(Fail::retry())
            }
        }
    }

    /// Opens the file for reading, if it is still there.
    pub fn open_original(&self) -> Option<(OwnedFd, Stat)> {
        self.tree.open_file(&self.origin.path, OpenFlags::RDONLY).ok()
    }

    /// An inode for the entry `name` of this directory, which is at `path` in the tree.
    fn child(&self, name: &[u8], path: &[u8], stat: &Stat) -> SysResult<Self> {
        // In a read-write mount, directories that are made and then moved up would lengthen it without end.
        let parent = Some(&*self.origin.path).filter(|parent| parent.len() < PATH_MAX).unwrap_or_default();
        Self::new(&self.tree, path, &path::join(parent, name), stat)
    }
}

impl InodeOps for HostFile {
    fn lookup(&self, &Lookup { caller, directory, name, known }: &Lookup) -> Found {
        self.with_path(directory, |parent| {
            let path = path::join(parent, name);
            let Some(stat) = self.tree.stat(&path)? else { return Ok(None) };
            let file = self.child(name, &path, &stat)?;
            let known = file.revalidate(caller, known, &stat);
            Ok(known.or_else(|| Some(Inode::new(directory.superblock(), file.present(&stat), file))))
        })
    }

    fn list(&self, _: &Caller, directory: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        self.with_path(directory, |path| self.tree.list(path, self.origin.id.dev))
    }

    fn caching(&self) -> Caching {
        match self.tree.exposure {
            Exposure::Public => Caching::All(PUBLIC_CACHE_LIFETIME),
            Exposure::ReadOnly => Caching::All(CACHE_LIFETIME),
            // Where the guest writes to the host, others may too.
            Exposure::ReadWrite => Caching::Directories(CACHE_LIFETIME),
        }
    }

    fn create(&self, request: &Create) -> SysResult<Created> {
        writing::create(self, request)
    }

    fn link(&self, caller: &Caller, source: &Handle, last: &Last) -> SysResult<()> {
        writing::link(self, caller, source, last)
    }

    fn unlink(&self, caller: &Caller, dentry: &Arc<Dentry>, last: &Last) -> SysResult<()> {
        writing::unlink(self, caller, dentry, last)
    }

    fn rename(&self, caller: &Caller, rename: &Rename) -> SysResult<()> {
        writing::rename(self, caller, rename)
    }

    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        match handle.dentry.kind() {
            FileType::Regular if flags.permission().contains(Permission::WRITE) => {
                writing::open(self, caller, handle, flags).map(Opened::Ready)
            }
            FileType::Regular => self.open_regular(caller, handle, flags).map(Opened::Ready),
            FileType::Socket => Err(Errno::ENXIO.into()),
            _ => Err(Fail::denied(Errno::EACCES, "host device")),
        }
    }

    fn read_link(&self, _: &Caller) -> SysResult<Target> {
        Ok(Target::Path(self.target.as_deref().ok_or(Errno::EINVAL)?.to_vec()))
    }

    fn stat(&self, _: &Caller, handle: &Handle) -> SysResult<Stat> {
        // No lookup renews a mount's root, and the guest's own writes change a file unseen.
        let is_unrenewed = self.origin.path.is_empty() || self.writes_through();
        let ask = || self.with_path(&handle.dentry, |path| self.tree.stat(path)).ok()?;
        let Some(host) = handle.descriptor_stat(self.origin.id).or_else(|| is_unrenewed.then(ask)?) else {
            return Ok(handle.inode().stat());
        };
        self.refresh(handle.inode(), &host);
        Ok(if self.writes_through() { self.present(&host) } else { handle.inode().stat() })
    }

    fn change(&self, caller: &Caller, handle: &Handle, change: Change) -> SysResult<()> {
        if self.writes_through() {
            return writing::change(self, caller, handle, change);
        }
        if matches!(change, Change::Mode(_)) && caller.credentials.user.file == handle.inode().stat().uid {
            self.is_other_users.store(false, Relaxed);
        }
        Ok(())
    }

    fn permits(&self, dentry: &Arc<Dentry>, credentials: &Credentials, wanted: Permission) -> bool {
        let stat = dentry.inode.stat();
        if self.tree.exposure == Exposure::Public {
            return Permission::from_bits_truncate(stat.mode).contains(wanted);
        }
        let host_decides = !credentials.owns(stat.uid) && self.is_other_users.load(Relaxed);
        credentials.permits(&stat, wanted)
            || host_decides
                && self.with_path(dentry, |path| Ok(self.tree.may_access(path, wanted))) == Ok(true)
    }

    fn is_owned_by(&self, inode: &Inode, credentials: &Credentials) -> bool {
        credentials.owns(inode.stat().uid)
            || self.is_other_users.load(Relaxed) && self.tree.owners.invoker.uid == 0
    }

    /// A FIFO is the sandbox's own, but its name and attributes are the host's.
    fn writes_through(&self) -> bool {
        self.tree.exposure == Exposure::ReadWrite
    }

    fn origin(&self) -> Option<&Origin> {
        Some(&self.origin)
    }

    /// What happens in the host's own system directories is none of the guest's business.
    fn watched_on_host(&self, dentry: &Arc<Dentry>) -> Option<OwnedFd> {
        (self.tree.exposure != Exposure::Public)
            .then(|| self.with_path(dentry, |path| self.tree.locate(path)).ok())?
    }
}
