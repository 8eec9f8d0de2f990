//! A folder or file of the host, and the only code that reaches into one.
//!
//! Paths here are relative to the layer, and are made of names that the walk has already resolved.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::sys::statfs::fstatfs;
use nix::unistd::{Gid, Uid, fchownat};
use parking_lot::RwLock;

use super::node::{FileId, Kind};
use crate::host::files;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Permission, Stat, SysResult};
use crate::policy::User;

/// Filesystems whose files are interfaces to the host kernel.
const KERNEL_FILESYSTEMS: [i64; 16] = [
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
    0x1980_0202, // mqueue
    0x4249_4e4d, // binfmt_misc
    0x6165_676c, // pstore
    0x6265_6570, // configfs
    0x6573_5543, // fusectl
    0xde5e_81e4, // efivarfs
];

/// No set-id bit ever reaches the host.
const HOST_MODE_BITS: u32 = 0o1777;

pub struct HostLayer {
    root: OwnedFd,
    root_dev: u64,
    root_is_folder: bool,
    proc: Arc<ProcDir>,
    /// Shows only what every user may read.
    pub public_only: bool,
    pub owners: Owners,
    /// Written while a rename on the host and in the tree are out of step; read by whoever turns a
    /// node into a host path.
    pub moves: RwLock<()>,
}

#[derive(Clone, Copy)]
pub struct Owners {
    pub invoker: User,
    pub guest: User,
    /// The store, which no layer may show.
    pub store: FileId,
}

impl HostLayer {
    pub fn new(
        root: OwnedFd,
        public_only: bool,
        owners: Owners,
        proc: &Arc<ProcDir>,
    ) -> SysResult<(Self, Stat)> {
        let stat = files::stat(&root)?;
        if !matches!(Kind::of(stat.mode), Kind::File | Kind::Folder) {
            return Err(Errno::ENODEV.into());
        }
        refuse_kernel_filesystem(root.as_fd())?;
        let root_is_folder = Kind::of(stat.mode) == Kind::Folder;
        let moves = RwLock::new(());
        Ok((
            Self {
                root,
                root_dev: stat.dev,
                root_is_folder,
                proc: Arc::clone(proc),
                public_only,
                owners,
                moves,
            },
            stat,
        ))
    }

    /// An `O_PATH` descriptor, which never leaves the supervisor.
    pub fn locate(&self, path: &[u8]) -> SysResult<OwnedFd> {
        self.open(path, OpenFlags::PATH)
    }

    pub fn stat(&self, path: &[u8]) -> SysResult<Stat> {
        let located = self.locate(path)?;
        self.vet(located.as_fd())
    }

    pub fn read_link(&self, path: &[u8]) -> SysResult<Vec<u8>> {
        Ok(nix::fcntl::readlinkat(self.locate(path)?, "")?.into_vec())
    }

    pub fn list(&self, path: &[u8], visit: impl FnMut(files::HostEntry)) -> SysResult<()> {
        Ok(files::list(self.open(path, OpenFlags::DIRECTORY)?.as_fd(), visit)?)
    }

    pub fn may_access(&self, path: &[u8], wanted: Permission) -> bool {
        self.locate(path).is_ok_and(|located| files::may_access(located.as_fd(), wanted))
    }

    /// Opens a regular file for the guest. Anything else that is there by now is `RETRY`.
    pub fn open_file(&self, path: &[u8], flags: OpenFlags) -> SysResult<(OwnedFd, Stat)> {
        // If the host has swapped in a FIFO, or holds a lease, the open must not wait. In the default view
        // only the host's administrator could do either.
        let opened_with = if self.public_only { flags } else { flags | OpenFlags::NONBLOCK };
        let file = self.open(path, opened_with)?;
        let stat = self.vet(file.as_fd())?;
        if Kind::of(stat.mode) != Kind::File {
            return Err(super::RETRY.into());
        }
        if self.public_only && stat.mode & libc::S_IROTH == 0 {
            return Err(Errno::EACCES.into());
        }
        if opened_with != flags {
            files::set_status_flags(&file, flags)?;
        }
        Ok((file, stat))
    }

    pub fn create_file(
        &self,
        folder: BorrowedFd,
        name: &[u8],
        flags: OpenFlags,
        mode: u32,
    ) -> SysResult<OwnedFd> {
        let creation = if flags.contains(OpenFlags::TMPFILE) {
            flags
        } else {
            flags | OpenFlags::CREAT | OpenFlags::EXCL
        };
        let file = files::open_beneath(folder, name, creation, mode & HOST_MODE_BITS)?;
        self.give_to_invoker(file.as_fd(), b"")?;
        Ok(file)
    }

    pub fn create_folder(&self, folder: BorrowedFd, name: &[u8], mode: u32) -> SysResult<()> {
        nix::sys::stat::mkdirat(folder, name, Mode::from_bits_truncate(mode & HOST_MODE_BITS))?;
        self.give_to_invoker(folder, name)
    }

    pub fn create_link(&self, folder: BorrowedFd, name: &[u8], target: &[u8]) -> SysResult<()> {
        nix::unistd::symlinkat(target, folder, name)?;
        self.give_to_invoker(folder, name)
    }

    /// Gives one more name to what `file` refers to.
    pub fn link(&self, file: BorrowedFd, folder: BorrowedFd, name: &[u8]) -> SysResult<()> {
        let follow = nix::fcntl::AtFlags::AT_SYMLINK_FOLLOW;
        Ok(nix::unistd::linkat(&*self.proc, ProcDir::own_path(file).as_str(), folder, name, follow)?)
    }

    pub fn set_mode(&self, file: BorrowedFd, mode: u32) -> SysResult<()> {
        let mode = Mode::from_bits_truncate(mode & HOST_MODE_BITS);
        Ok(fchmodat(&*self.proc, ProcDir::own_path(file).as_str(), mode, FchmodatFlags::FollowSymlink)?)
    }

    /// The host's attributes as the guest sees them, but for the device number.
    pub fn present(&self, mut stat: Stat) -> Stat {
        stat.ino = self.present_ino(stat.dev, stat.ino);
        if !self.public_only && stat.uid == self.owners.invoker.uid {
            let Owners { invoker, guest, .. } = self.owners;
            // To a virtual root, groups such as an image's `shadow` mean something.
            let keeps_group = guest.uid == 0 && stat.gid != invoker.gid;
            (stat.uid, stat.gid) = (guest.uid, if keeps_group { stat.gid } else { guest.gid });
        } else if self.public_only {
            (stat.uid, stat.gid) = (0, 0);
        }
        stat
    }

    /// Keeps inode numbers apart where the layer spans filesystems.
    pub fn present_ino(&self, dev: u64, ino: u64) -> u64 {
        if dev == self.root_dev { ino } else { ino ^ ((dev % 0x3fff + 1) << 48) }
    }

    /// Where the layer is on the host, so that such paths can be kept from the guest.
    pub fn host_path(&self) -> Option<Vec<u8>> {
        nix::fcntl::readlinkat(&*self.proc, ProcDir::own_path(self.root.as_fd()).as_str())
            .ok()
            .map(OsStringExt::into_vec)
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    fn open(&self, path: &[u8], flags: OpenFlags) -> SysResult<OwnedFd> {
        let opened = match path {
            b"" if !self.root_is_folder => self.proc.reopen(self.root.as_fd(), flags),
            b"" => files::open_beneath(self.root.as_fd(), b".", flags, 0),
            _ => files::open_beneath(self.root.as_fd(), path, flags, 0),
        };
        // These mean that a folder on the way has become something else: what was there is gone.
        Ok(opened.map_err(|errno| {
            if matches!(errno, Errno::ELOOP | Errno::ENOTDIR) { Errno::ENOENT } else { errno }
        })?)
    }

    fn vet(&self, fd: BorrowedFd) -> SysResult<Stat> {
        let stat = files::stat(fd)?;
        if stat.dev != self.root_dev {
            refuse_kernel_filesystem(fd)?;
        }
        if FileId::of(&stat) == self.owners.store { Err(Fail::outside_view()) } else { Ok(stat) }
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
    if KERNEL_FILESYSTEMS.contains(&fstatfs(fd)?.filesystem_type().0) {
        Err(Fail::outside_view())
    } else {
        Ok(())
    }
}
