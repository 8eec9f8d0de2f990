//! Builds the tree that a guest starts with. No host directory is read until the guest looks there.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::devices::{self, HostDevice};
use super::hostfs::{Exposure, HostTree, Owners};
use super::overlay::Stack;
use super::procfs::{self, SocketTables};
use super::settings::Settings;
use super::tmpfs::{self, Skeleton, TMPFS};
use super::{Ptys, devpts, generated};
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, SysResult, path};
use crate::kernel::ipc::Ipc;
use crate::kernel::vfs::{
    Caller, Dentry, FileType, FsType, HostLayers, Inode, MountTable, Quota, Store, Superblock, Vfs,
};
use crate::protocol::{Access, Channel, Devices, Globs, Layer, User, View};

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
    /// Holds all the writable directories, so that a file can be moved from one to another.
    scratch: Arc<Superblock>,
    devpts: Arc<Superblock>,
    settings: Arc<Settings>,
    invoker: User,
}

impl Boot {
    /// An error is a line for the user.
    pub fn mount_all(self) -> Result<Filesystems, String> {
        let Self { user, hidden, mut view, front, invoker, store, quota, proc, sockets, ipc } = self;
        let store =
            Store::new(store, quota).map_err(|errno| format!("cannot use the store: {}", errno.desc()))?;
        let skeleton = Superblock::new(0, b"/", FsType { is_read_only: true, ..TMPFS }, None);
        let mut mounts = MountTable::new(skeleton.new_inode(DIRECTORY, ROOT, Skeleton));
        let scratch = mounts.new_superblock(b"/tmp", TMPFS, None);
        let ptys = Arc::new(Ptys::default());
        let devpts = mounts.new_superblock(devpts::MOUNT_POINT, devpts::DEVPTS, None);
        let vfs = Vfs::new(mounts, Arc::clone(&scratch), store, proc, hidden, user);
        let mut tree = Builder { vfs, skeleton, scratch, devpts, settings: Arc::default(), invoker };

        let image =
            view.layers.iter().position(|layer| layer.at == "/").map(|index| view.layers.remove(index));
        image.map_or(Ok(()), |layer| tree.add_layer(layer))?;
        let layers = std::mem::take(&mut view.layers);
        let added =
            tree.add_defaults(view, &ptys, &sockets).and_then(|()| procfs::ipc::add_to(&mut tree, &ipc));
        added.map_err(|fail| format!("cannot lay out the guest's directories: {}", fail.errno.desc()))?;
        layers.into_iter().try_for_each(|layer| tree.add_layer(layer))?;
        front.into_iter().for_each(|front| tree.settings.enable(front));
        Ok(Filesystems { vfs: tree.vfs, ptys })
    }
}

impl Builder {
    fn add_defaults(&mut self, view: View, ptys: &Arc<Ptys>, sockets: &SocketTables) -> SysResult<()> {
        // An image's own would hold the devices and kernel files of whoever built it.
        let has_image = self.vfs.root().superblock().host.is_some();
        for at in ["/dev", "/sys"].into_iter().filter(|_| has_image) {
            self.mount(at.as_bytes(), self.skeleton.new_inode(DIRECTORY, ROOT, Skeleton))?;
        }
        for at in ["/tmp", "/var/tmp", "/dev/shm"] {
            let root = self.scratch.new_inode(libc::S_IFDIR | 0o1777, ROOT, tmpfs::Directory);
            self.mount(at.as_bytes(), root)?;
        }
        let User { uid, gid } = self.vfs.user;
        for at in view.scratch {
            self.mount(at.as_bytes(), self.scratch.new_inode(DIRECTORY, (uid, gid), tmpfs::Directory))?;
        }
        self.add_devices(view.devices, ptys)?;
        procfs::add_to(self, view.host_proc.0, sockets)?;
        for (at, text) in view.texts {
            self.add(at.as_bytes(), |superblock| generated::text(superblock, text.into()))?;
        }
        view.links.iter().try_for_each(|(at, target)| {
            self.add(at.as_bytes(), |superblock| tmpfs::symlink(superblock, target.as_bytes(), ROOT))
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

    fn add_layer(&mut self, layer: Layer) -> Result<(), String> {
        let at = layer.at.clone();
        self.layer_root(layer).and_then(|root| self.mount(at.as_bytes(), root)).map_err(|fail| {
            let cause = match fail.errno {
                Errno::ENOENT => "the host's /proc, /sys and their like cannot be shared",
                Errno::ENODEV => "only regular files and directories can be mounted",
                Errno::ENOTDIR => "a file is in the way",
                errno => errno.desc(),
            };
            format!("cannot mount at {}: {cause}", at.display())
        })
    }

    fn layer_root(&mut self, layer: Layer) -> SysResult<Arc<Inode>> {
        let Layer { at, source, index, below, access, public_only } = layer;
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
        let (top, stat) = HostTree::new(&self.vfs, source.0, index, exposure, owners)?;
        let is_read_only = access == Access::ReadOnly;
        let fs_type = FsType { name: "overlay", magic: libc::OVERLAYFS_SUPER_MAGIC, is_read_only };
        if !is_overlay {
            let superblock = self.vfs.mounts.new_superblock(at.as_bytes(), fs_type, Some(top.clone()));
            return top.inode(&superblock, (0, b""), &stat);
        }
        let below = below
            .into_iter()
            .map(|(root, index)| Ok(HostTree::new(&self.vfs, root.0, index, exposure, owners)?.0));
        let stack = Stack::new([Ok(top)].into_iter().chain(below).collect::<SysResult<_>>()?);
        stack.root(&self.vfs.mounts.new_superblock(at.as_bytes(), fs_type, Some(stack.clone())))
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
        self.add_in(&directory, path::file_name(at), make).map(drop)
    }

    pub fn mount(&mut self, at: &[u8], root: Arc<Inode>) -> SysResult<()> {
        if at == b"/" {
            return self.vfs.mounts.replace_root(root);
        }
        let directory = self.parent_of(at)?;
        count_subdirectory(&directory, &root);
        self.vfs.mounts.mount(at, &directory, path::file_name(at), root).map(drop)
    }

    fn add_in(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        make: impl FnOnce(&Arc<Superblock>) -> Arc<Inode>,
    ) -> SysResult<Arc<Dentry>> {
        // What is made up inside a host's directory is mounted there, so that it cannot pass for a change.
        let is_mounted = directory.inode.ops.origin().is_some();
        let inode = make(if is_mounted { &self.skeleton } else { directory.superblock() });
        count_subdirectory(directory, &inode);
        if is_mounted {
            return self.vfs.mounts.mount(b"", directory, name, inode);
        }
        let dentry = Dentry::new(inode, None, b"", None);
        dentry.attach(directory, name)?.inspect(Dentry::invalidate);
        Ok(dentry)
    }

    /// The directory that is to hold `at`, with any that are missing on the way made up.
    fn parent_of(&mut self, at: &[u8]) -> SysResult<Arc<Dentry>> {
        let mut names = path::components(at);
        names.next_back();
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
            self.add_in(&directory, name, |superblock| match superblock.fs_type.is_read_only {
                _ if let Some(settings) = settings => superblock.new_inode(DIRECTORY, ROOT, settings),
                _ if Arc::ptr_eq(superblock, &skeleton) => superblock.new_inode(DIRECTORY, ROOT, Skeleton),
                true => superblock.new_inode(DIRECTORY, ROOT, tmpfs::Directory),
                false => superblock.new_inode(DIRECTORY, (uid, gid), tmpfs::Directory),
            })
        })
    }
}

fn count_subdirectory(directory: &Dentry, child: &Inode) {
    directory.inode.attributes.lock().stat.nlink += u64::from(child.kind == FileType::Directory);
}
