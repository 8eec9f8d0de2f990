//! Builds the tree that a guest starts with. No host directory is read until the guest looks there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::devices::{self, HostDevice};
use super::hostfs::{Exposure, HostTree, Owners};
use super::indexed::{IndexedTree, OVERLAY};
use super::overlay::LowerTree;
use super::procfs::{self, SocketTables};
use super::settings::Settings;
use super::tmpfs::{self, Skeleton, TMPFS};
use super::{Ptys, devpts, generated};
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, SysResult, path};
use crate::kernel::ipc::Ipc;
use crate::kernel::vfs::{
    Caller, Dentry, FileType, FsType, HostLayers, Inode, MountTable, Place, Quota, Store, Superblock, Vfs,
};
use crate::protocol::{
    Access, Base, Channel, Devices, Globs, Layer, Passed, Root, Stack, User, View, printable,
};

const ROOT: (u32, u32) = (0, 0);
const DIRECTORY: u32 = libc::S_IFDIR | 0o755;

/// All that the tree is made from.
pub struct Boot {
    pub user: User,
    pub hidden: Globs,
    pub view: View,
    /// Serves what packages shipped in `/etc`.
    pub front: Option<Arc<Channel>>,
    /// The host user whose files appear as the guest's own.
    pub invoker: User,
    pub store: OwnedFd,
    pub quota: Quota,
    pub proc: Arc<ProcDir>,
    pub sockets: SocketTables,
    pub ipc: Arc<Ipc>,
}

pub struct Filesystems {
    pub vfs: Vfs,
    pub ptys: Arc<Ptys>,
}

/// Adds to a tree that no guest sees yet.
pub(super) struct Builder {
    pub vfs: Vfs,
    /// Holds the read-only directories that lead to the mounts, and what is made up inside a host's.
    skeleton: Arc<Superblock>,
    stack: Arc<Stack>,
    /// What the stack has of the scratch directories. They share a filesystem, so that a file can be moved from
    /// one to another.
    scratch: Arc<IndexedTree>,
    /// Numbers the new inodes of all the stack's filesystems, above those that it has.
    next_ino: Arc<AtomicU64>,
    devpts: Arc<Superblock>,
    settings: Arc<Settings>,
    invoker: User,
}

/// What is mounted somewhere.
enum Source {
    Indexed(Root),
    Host(Layer),
}

impl Source {
    fn at(&self) -> PathBuf {
        match self {
            Self::Indexed(root) => root.at.to_path_buf(),
            Self::Host(layer) => layer.at.clone().into(),
        }
    }
}

impl Boot {
    /// An error is a line for the user.
    pub fn mount_all(self) -> Result<Filesystems, String> {
        let Self { user, hidden, mut view, front, invoker, store, quota, proc, sockets, ipc } = self;
        let store =
            Store::new(store, quota).map_err(|errno| format!("cannot use the store: {}", errno.desc()))?;
        let Base { layers, roots, workdir } = std::mem::take(&mut view.base);
        let stack = Arc::new(Stack::new(layers).map_err(|error| format!("cannot read the image: {error}"))?);
        let next_ino = Arc::new(AtomicU64::new(stack.highest_ino().saturating_add(1)));
        let (saved_scratch, roots): (Vec<_>, Vec<_>) = roots.into_iter().partition(|root| root.is_scratch);
        let scratch = IndexedTree::new(&stack, saved_scratch.clone(), &proc);
        let host = (!saved_scratch.is_empty()).then(|| scratch.clone() as Arc<dyn HostLayers>);
        let skeleton = Arc::new(Superblock::new(0, b"/", FsType { is_read_only: true, ..TMPFS }, None));
        let mut mounts = MountTable::new(skeleton.new_inode(DIRECTORY, ROOT, Skeleton));
        let tmpfs =
            mounts.add_superblock(|it| Superblock::new(it, b"/tmp", TMPFS, host).numbered_by(&next_ino));
        let ptys = Arc::new(Ptys::default());
        let devpts = mounts.new_superblock(devpts::MOUNT_POINT, devpts::DEVPTS, None);
        let vfs = Vfs::new(mounts, tmpfs, store, proc, hidden, user);
        let settings = Arc::default();
        let mut tree = Builder { vfs, skeleton, stack, scratch, next_ino, devpts, settings, invoker };

        let layers = std::mem::take(&mut view.layers).into_iter().map(Source::Host);
        let mut sources: Vec<_> = roots.into_iter().map(Source::Indexed).chain(layers).collect();
        sources.sort_by_cached_key(Source::at);
        let root = sources.extract_if(.., |source| source.at() == Path::new("/")).last();
        root.map_or(Ok(()), |source| tree.add_source(source))?;
        let cannot_lay_out =
            |fail: Fail| format!("cannot lay out the guest's directories: {}", fail.errno.desc());
        tree.add_scratch(&view.scratch, &saved_scratch).map_err(cannot_lay_out)?;
        let overrides = std::mem::take(&mut view.overrides);
        tree.add_defaults(view, &ptys, &sockets).map_err(cannot_lay_out)?;
        procfs::ipc::add_to(&mut tree, &ipc).map_err(cannot_lay_out)?;
        sources.into_iter().try_for_each(|source| tree.add_source(source))?;
        overrides
            .into_iter()
            .try_for_each(|(paths, file)| tree.add_override(&paths, file))
            .map_err(cannot_lay_out)?;
        // If this fails, so does the job, with a better message.
        _ = workdir.map(|at| tree.directory(path::components(at.as_bytes())));
        front.into_iter().for_each(|front| tree.settings.enable(front));
        Ok(Filesystems { vfs: tree.vfs, ptys })
    }
}

impl Builder {
    /// `own` are the guest user's, and `saved` those that a snapshot has.
    fn add_scratch(&mut self, own: &[OsString], saved: &[Root]) -> SysResult<()> {
        let (root, User { uid, gid }) = (Arc::clone(self.vfs.root().superblock()), self.vfs.user);
        // An image's own would hold the devices and kernel files of whoever built it.
        for at in ["/dev", "/sys"].into_iter().filter(|_| root.host.is_some()) {
            self.mount(at.as_bytes(), self.skeleton.new_inode(DIRECTORY, ROOT, Skeleton))?;
        }
        let shared: &[_] = if root.is_indexed() { &["/dev/shm"] } else { &["/tmp", "/var/tmp", "/dev/shm"] };
        let mut wanted = BTreeMap::<PathBuf, _>::new();
        wanted.extend(saved.iter().map(|root| (root.at.to_path_buf(), (DIRECTORY, ROOT))));
        wanted.extend(shared.iter().map(|at| (at.into(), (libc::S_IFDIR | 0o1777, ROOT))));
        wanted.extend(own.iter().map(|at| (at.into(), (DIRECTORY, (uid, gid)))));
        for (at, (mode, owner)) in wanted {
            let (at, tmpfs) = (at.as_os_str().as_bytes(), &self.vfs.scratch);
            let saved = self.scratch.root(tmpfs, at)?;
            self.mount(at, saved.unwrap_or_else(|| tmpfs.new_inode(mode, owner, tmpfs::Directory)))?;
        }
        Ok(())
    }

    fn add_defaults(&mut self, view: View, ptys: &Arc<Ptys>, sockets: &SocketTables) -> SysResult<()> {
        self.add_devices(view.devices, ptys)?;
        procfs::add_to(self, view.host_proc.0, sockets)?;
        for (at, text) in view.texts {
            self.add(at.as_bytes(), |superblock| generated::text(superblock, text.into()))?;
        }
        view.links.iter().try_for_each(|(at, target)| {
            self.add(at.as_bytes(), |superblock| tmpfs::symlink(superblock, target.as_bytes(), ROOT))
        })
    }

    fn add_override(&mut self, paths: &[String], contents: Passed) -> SysResult<()> {
        let Some((file, links)) = paths.split_first() else { return Ok(()) };
        let mut text = Vec::new();
        File::from(contents.0).read_to_end(&mut text)?;
        self.add(file.as_bytes(), |superblock| generated::text(superblock, text))?;
        links.iter().try_for_each(|at| {
            self.add(at.as_bytes(), |superblock| tmpfs::symlink(superblock, file.as_bytes(), ROOT))
        })
    }

    fn add_devices(&mut self, host: Devices, ptys: &Arc<Ptys>) -> SysResult<()> {
        let plain = [
            ("/dev/null", host.null.0, 3),
            ("/dev/zero", host.zero.0, 5),
            ("/dev/full", host.full.0, 7),
            ("/dev/random", host.urandom.0.try_clone()?, 8),
            ("/dev/urandom", host.urandom.0, 9),
        ];
        for (at, device, minor) in plain {
            self.add(at.as_bytes(), |superblock| devices::inode(superblock, (1, minor), HostDevice(device)))?;
        }
        let terminal = devpts::ControllingTerminal(Arc::clone(ptys));
        self.add(b"/dev/tty", |superblock| devices::inode(superblock, (5, 0), terminal))?;
        if let Some((ptmx, slaves)) = host.ptys {
            let ptmx =
                devpts::Multiplexer { ptys: Arc::clone(ptys), host: HostDevice(ptmx.0), slaves: slaves.0 };
            self.add(b"/dev/ptmx", |superblock| devices::inode(superblock, (5, 2), ptmx))?;
        }
        let root = self.devpts.new_inode(DIRECTORY, ROOT, devpts::Directory(Arc::clone(ptys)));
        self.mount(devpts::MOUNT_POINT, root)
    }

    fn add_source(&mut self, source: Source) -> Result<(), String> {
        let at = source.at();
        let root = match source {
            Source::Indexed(root) => self.indexed_root(root),
            Source::Host(layer) => self.layer_root(layer),
        };
        root.and_then(|root| self.mount(at.as_os_str().as_bytes(), root)).map_err(|fail| {
            let cause = match fail.errno {
                Errno::ENOENT => "the host's /proc, /sys and their like cannot be shared",
                Errno::ENODEV => "only regular files and directories can be mounted",
                Errno::ENOTDIR => "a file is in the way",
                errno => errno.desc(),
            };
            format!("cannot mount at {}: {cause}", printable(at.as_os_str().as_bytes()))
        })
    }

    fn indexed_root(&mut self, root: Root) -> SysResult<Arc<Inode>> {
        let (at, tree) =
            (root.at.to_bytes(), IndexedTree::new(&self.stack, vec![root.clone()], &self.vfs.proc));
        let make =
            |number| Superblock::new(number, &at, OVERLAY, Some(tree.clone())).numbered_by(&self.next_ino);
        Ok(tree.root(&self.vfs.mounts.add_superblock(make), &at)?.ok_or(Errno::EIO)?)
    }

    fn layer_root(&mut self, layer: Layer) -> SysResult<Arc<Inode>> {
        let Layer { at, source, access, public_only } = layer;
        let (guest, is_overlay) = (self.vfs.user, access == Access::CopyOnWrite);
        // Nothing that is written to an overlay reaches the host, so it is the guest's to write, whoever owns
        // it. Owners are kept where they mean something: in an image, and to a virtual root.
        let guest_owns_all = is_overlay && at != "/" && guest.uid != 0;
        let owners = Owners { invoker: self.invoker, guest, guest_owns_all };
        let exposure = match access {
            _ if public_only => Exposure::Public,
            Access::ReadWrite => Exposure::ReadWrite,
            Access::ReadOnly | Access::CopyOnWrite => Exposure::ReadOnly,
        };
        let (top, stat) = HostTree::new(&self.vfs, source.0, exposure, owners)?;
        let is_read_only = access == Access::ReadOnly;
        let fs_type = FsType { is_read_only, ..OVERLAY };
        if !is_overlay {
            let superblock = self.vfs.mounts.new_superblock(at.as_bytes(), fs_type, Some(top.clone()));
            return top.inode(&superblock, &Place { path: Vec::new(), ino: None }, &stat);
        }
        let lower = LowerTree::new(top);
        lower.root(&self.vfs.mounts.new_superblock(at.as_bytes(), fs_type, Some(lower.clone())))
    }

    pub fn add_generated(
        &mut self,
        at: &str,
        generate: impl Fn() -> SysResult<Vec<u8>> + Send + Sync + 'static,
    ) -> SysResult<()> {
        let file = generated::File(move |_: &Caller| generate());
        self.add(at.as_bytes(), |superblock| superblock.new_inode(libc::S_IFREG | 0o444, ROOT, file))
    }

    /// Makes up an inode at a path, in place of whatever was there.
    pub fn add(&mut self, at: &[u8], make: impl FnOnce(&Arc<Superblock>) -> Arc<Inode>) -> SysResult<()> {
        let directory = self.parent_of(at)?;
        self.add_in(&directory, path::file_name(at), directory.superblock().host.is_some(), make).map(drop)
    }

    pub fn mount(&mut self, at: &[u8], root: Arc<Inode>) -> SysResult<()> {
        if at == b"/" {
            return self.vfs.mounts.replace_root(root);
        }
        let directory = self.parent_of(at)?;
        count_subdirectory(&directory, &root);
        self.vfs.mounts.mount(at, &directory, path::file_name(at), root).map(drop)
    }

    /// What is made up inside a host's directory `is_mounted` there, so that it cannot pass for a change.
    fn add_in(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        is_mounted: bool,
        make: impl FnOnce(&Arc<Superblock>) -> Arc<Inode>,
    ) -> SysResult<Arc<Dentry>> {
        let inode = make(if is_mounted { &self.skeleton } else { directory.superblock() });
        count_subdirectory(directory, &inode);
        if is_mounted {
            return self.vfs.mounts.mount(b"", directory, name, inode);
        }
        let dentry = Dentry::new(inode, None, b"", None);
        directory.pin();
        dentry.attach(directory, name)?.inspect(Dentry::invalidate);
        Ok(dentry)
    }

    /// The directory that is to hold `at`, with any that are missing on the way made up.
    fn parent_of(&mut self, at: &[u8]) -> SysResult<Arc<Dentry>> {
        let mut names = path::components(at);
        names.next_back();
        self.directory(names)
    }

    fn directory<'a>(&mut self, mut names: impl Iterator<Item = &'a [u8]>) -> SysResult<Arc<Dentry>> {
        names.try_fold(Arc::clone(self.vfs.root()), |directory, name| {
            // `--hide` does not apply yet: what it matches must still be there to hold the rest.
            let made = directory.unhidden_child(&self.vfs, name).filter(|it| it.is_directory());
            let walk = || self.vfs.as_supervisor().walk_from(&directory).resolve(name, true).ok();
            if let Some(found) = made.or_else(|| Some(walk()?.dentry)) {
                return Ok(found);
            }
            let (skeleton, User { uid, gid }) = (Arc::clone(&self.skeleton), self.vfs.user);
            // Inside an image or a mount of the user's, the host's settings have no place.
            let is_default = directory.ancestors().all(|it| Arc::ptr_eq(it.superblock(), &skeleton));
            let parent = is_default.then(|| directory.path()).flatten();
            let settings = parent.and_then(|parent| self.settings.directory(&path::join(&parent, name)));
            // In an image they are ordinary directories, as Docker makes them.
            let is_mounted = directory.superblock().host.as_ref().is_some_and(|host| !host.is_indexed());
            self.add_in(&directory, name, is_mounted, |superblock| match settings {
                Some(settings) => superblock.new_inode(DIRECTORY, ROOT, settings),
                None if Arc::ptr_eq(superblock, &skeleton) => superblock.new_inode(DIRECTORY, ROOT, Skeleton),
                None if superblock.fs_type.is_read_only => {
                    superblock.new_inode(DIRECTORY, ROOT, tmpfs::Directory)
                }
                None => superblock.new_inode(DIRECTORY, (uid, gid), tmpfs::Directory),
            })
        })
    }
}

fn count_subdirectory(directory: &Dentry, child: &Inode) {
    directory.inode.attributes.lock().stat.nlink += u64::from(child.kind == FileType::Directory);
}
