//! The root of a mount on the host, and the only code that reaches below it.
//!
//! Paths here are relative to that root, and are made of names that the walk has already resolved.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::sys::statfs::fstatfs;
use nix::unistd::{Gid, Uid, fchownat};

use super::last_directory::LastDirectory;
use crate::host::files;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Permission, Stat, SysResult};
use crate::kernel::vfs::{DirEntry, FileId, FileType, Vfs};
use crate::protocol::User;

/// Filesystems whose files are interfaces to the host kernel.
const KERNEL_FILESYSTEMS: [i64; 17] = [
    libc::PROC_SUPER_MAGIC,
    libc::SYSFS_MAGIC,
    libc::CGROUP_SUPER_MAGIC,
    libc::CGROUP2_SUPER_MAGIC,
    libc::DEBUGFS_MAGIC,
    libc::TRACEFS_MAGIC,
    libc::SECURITYFS_MAGIC,
    libc::SELINUX_MAGIC,
    libc::BPF_FS_MAGIC,
    libc::NSFS_MAGIC,
    libc::HUGETLBFS_MAGIC,
    0x1980_0202, // mqueue
    0x4249_4e4d, // binfmt_misc
    0x6165_676c, // pstore
    0x6265_6570, // configfs
    0x6573_5543, // fusectl
    0xde5e_81e4, // efivarfs
];

/// No set-id bit ever reaches the host.
const HOST_MODE_BITS: u32 = 0o1777;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    /// Read-only, and only what every user may read.
    Public,
    ReadOnly,
    ReadWrite,
}

#[derive(Clone, Copy)]
pub struct Owners {
    pub invoker: User,
    pub guest: User,
    /// Every file appears as the guest's, and not only the invoker's.
    pub guest_owns_all: bool,
}

pub struct HostTree {
    root: OwnedFd,
    root_dev: u64,
    root_is_directory: bool,
    proc: Arc<ProcDir>,
    /// No mount may show the store.
    store: FileId,
    pub(super) last_directory: LastDirectory,
    pub exposure: Exposure,
    pub owners: Owners,
}

impl HostTree {
    /// Also returns the attributes of the root.
    pub fn new(vfs: &Vfs, root: OwnedFd, exposure: Exposure, owners: Owners) -> SysResult<(Arc<Self>, Stat)> {
        let stat = files::stat_with_birth(&root)?;
        let root_is_directory = match FileType::of(stat.mode) {
            FileType::Directory => true,
            FileType::Regular => false,
            _ => return Err(Errno::ENODEV.into()),
        };
        refuse_kernel_filesystem(root.as_fd())?;
        let (root_dev, proc, store) = (stat.dev, Arc::clone(&vfs.proc), vfs.store.id);
        let last_directory = LastDirectory::default();
        let tree = Self { root, root_dev, root_is_directory, proc, store, last_directory, exposure, owners };
        Ok((Arc::new(tree), stat))
    }

    /// An `O_PATH` descriptor, which never leaves the supervisor.
    pub fn locate(&self, path: &[u8]) -> SysResult<OwnedFd> {
        self.open(path, OpenFlags::PATH)
    }

    pub fn stat(&self, path: &[u8]) -> SysResult<Option<Stat>> {
        match self.stat_existing(path) {
            Err(fail) if fail.errno == Errno::ENOENT => Ok(None),
            found => found.map(Some),
        }
    }

    fn stat_existing(&self, path: &[u8]) -> SysResult<Stat> {
        // The guest's own renames would leave a kept directory under the wrong path.
        if self.exposure != Exposure::ReadWrite && !path.is_empty() {
            let open = |directory: &[u8]| self.open(directory, OpenFlags::PATH | OpenFlags::DIRECTORY);
            if let Some(stat) = self.last_directory.stat(path, open)?.filter(|stat| stat.dev == self.root_dev)
            {
                return self.refuse_store(stat);
            }
        }
        let located = self.locate(path)?;
        self.vet(located.as_fd(), files::stat_with_birth(&located)?)
    }

    pub fn read_link(&self, path: &[u8]) -> SysResult<Vec<u8>> {
        Ok(nix::fcntl::readlinkat(self.locate(path)?, "")?.into_vec())
    }

    /// `dev` is the directory's device.
    pub fn list(&self, path: &[u8], dev: u64) -> SysResult<Vec<DirEntry>> {
        let mut entries = Vec::new();
        files::list(self.open(path, OpenFlags::DIRECTORY)?.as_fd(), |entry| {
            let kind = FileType::of(u32::from(entry.kind) << 12);
            entries.push(DirEntry::new(entry.name, self.present_ino(dev, entry.ino), kind));
        })?;
        Ok(entries)
    }

    pub fn may_access(&self, path: &[u8], wanted: Permission) -> bool {
        self.locate(path).is_ok_and(|located| files::may_access(located.as_fd(), wanted))
    }

    /// Opens a regular file for the guest. Anything else that is there by now counts as gone.
    pub fn open_file(&self, path: &[u8], flags: OpenFlags) -> SysResult<(OwnedFd, Stat)> {
        // If the host has swapped in a FIFO, or holds a lease, the open must not wait. In the default view
        // only the host's administrator could do either.
        let is_public = self.exposure == Exposure::Public;
        let opened_with = if is_public { flags } else { flags | OpenFlags::NONBLOCK };
        let file = self.open(path, opened_with)?;
        let stat = self.vet(file.as_fd(), files::stat(&file)?)?;
        if FileType::of(stat.mode) != FileType::Regular {
            return Err(Errno::ENOENT.into());
        }
        if is_public && stat.mode & libc::S_IROTH == 0 {
            return Err(Errno::EACCES.into());
        }
        if opened_with != flags {
            files::set_status_flags(&file, flags)?;
        }
        Ok((file, stat))
    }

    pub fn create_file(
        &self,
        directory: BorrowedFd,
        name: &[u8],
        flags: OpenFlags,
        mode: u32,
    ) -> SysResult<OwnedFd> {
        let is_unnamed = flags.contains(OpenFlags::TMPFILE);
        let creation = if is_unnamed { flags } else { flags | OpenFlags::CREAT | OpenFlags::EXCL };
        let file = files::open_beneath(directory, name, creation, mode & HOST_MODE_BITS)?;
        self.give_to_invoker(file.as_fd(), b"")?;
        Ok(file)
    }

    pub fn create_directory(&self, directory: BorrowedFd, name: &[u8], mode: u32) -> SysResult<()> {
        nix::sys::stat::mkdirat(directory, name, Mode::from_bits_truncate(mode & HOST_MODE_BITS))?;
        self.give_to_invoker(directory, name)
    }

    pub fn create_symlink(&self, directory: BorrowedFd, name: &[u8], target: &[u8]) -> SysResult<()> {
        nix::unistd::symlinkat(target, directory, name)?;
        self.give_to_invoker(directory, name)
    }

    /// Gives one more name to what `file` refers to.
    pub fn link(&self, file: BorrowedFd, directory: BorrowedFd, name: &[u8]) -> SysResult<()> {
        let follow = nix::fcntl::AtFlags::AT_SYMLINK_FOLLOW;
        Ok(nix::unistd::linkat(&*self.proc, ProcDir::own_path(file).as_str(), directory, name, follow)?)
    }

    pub fn set_mode(&self, file: BorrowedFd, mode: u32) -> SysResult<()> {
        let mode = Mode::from_bits_truncate(mode & HOST_MODE_BITS);
        Ok(fchmodat(&*self.proc, ProcDir::own_path(file).as_str(), mode, FchmodatFlags::FollowSymlink)?)
    }

    /// The attributes that the guest sees of a file, but for the device number.
    pub fn present(&self, mut stat: Stat) -> Stat {
        let Owners { invoker, guest, .. } = self.owners;
        stat.ino = self.present_ino(stat.dev, stat.ino);
        if self.exposure == Exposure::Public {
            (stat.uid, stat.gid) = (0, 0);
        } else if !self.is_other_users(&stat) {
            // To a virtual root, groups such as an image's `shadow` mean something.
            let keeps_group = guest.uid == 0 && stat.gid != invoker.gid;
            (stat.uid, stat.gid) = (guest.uid, if keeps_group { stat.gid } else { guest.gid });
        }
        stat
    }

    /// Whether a file keeps its host owner, who is not the invoking user.
    pub fn is_other_users(&self, host: &Stat) -> bool {
        self.exposure != Exposure::Public
            && !self.owners.guest_owns_all
            && host.uid != self.owners.invoker.uid
    }

    /// Keeps inode numbers apart where the tree spans filesystems.
    fn present_ino(&self, dev: u64, ino: u64) -> u64 {
        if dev == self.root_dev { ino } else { ino ^ ((dev % 0x3fff + 1) << 48) }
    }

    /// Where the root is on the host, so that such paths can be kept from the guest.
    pub fn host_path(&self) -> Option<Vec<u8>> {
        let link = ProcDir::own_path(self.root.as_fd());
        nix::fcntl::readlinkat(&*self.proc, link.as_str()).ok().map(OsStringExt::into_vec)
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    fn open(&self, path: &[u8], flags: OpenFlags) -> SysResult<OwnedFd> {
        let opened = match path {
            b"" if !self.root_is_directory => self.proc.reopen(self.root.as_fd(), flags),
            b"" => files::open_beneath(self.root.as_fd(), b".", flags, 0),
            _ => files::open_beneath(self.root.as_fd(), path, flags, 0),
        };
        // These mean that a directory on the way has become something else: what was there is gone.
        Ok(opened.map_err(|errno| {
            if matches!(errno, Errno::ELOOP | Errno::ENOTDIR) { Errno::ENOENT } else { errno }
        })?)
    }

    fn vet(&self, fd: BorrowedFd, stat: Stat) -> SysResult<Stat> {
        if stat.dev != self.root_dev {
            refuse_kernel_filesystem(fd)?;
        }
        self.refuse_store(stat)
    }

    fn refuse_store(&self, stat: Stat) -> SysResult<Stat> {
        if FileId::of(&stat) == self.store { Err(Fail::outside_view()) } else { Ok(stat) }
    }

    /// Started by root, the supervisor runs under another uid, which must not own anything.
    fn give_to_invoker(&self, at: BorrowedFd, name: &[u8]) -> SysResult<()> {
        let User { uid, gid, .. } = self.owners.invoker;
        if uid == 0 && !nix::unistd::geteuid().is_root() {
            let flags = nix::fcntl::AtFlags::AT_EMPTY_PATH | nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW;
            fchownat(at, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), flags)?;
        }
        Ok(())
    }
}

fn refuse_kernel_filesystem(fd: BorrowedFd) -> SysResult<()> {
    let magic = fstatfs(fd)?.filesystem_type().0;
    if KERNEL_FILESYSTEMS.contains(&magic) { Err(Fail::outside_view()) } else { Ok(()) }
}
