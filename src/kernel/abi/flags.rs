//! Flag words of the file calls.

use bitflags::bitflags;

bitflags! {
    /// The flags of `open`. The access mode is not a flag: see `reads` and `writes`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenFlags: i32 {
        const WRONLY = libc::O_WRONLY;
        const RDWR = libc::O_RDWR;
        const CREAT = libc::O_CREAT;
        const EXCL = libc::O_EXCL;
        const NOCTTY = libc::O_NOCTTY;
        const TRUNC = libc::O_TRUNC;
        const APPEND = libc::O_APPEND;
        const NONBLOCK = libc::O_NONBLOCK;
        const SYNC = libc::O_SYNC;
        const ASYNC = libc::O_ASYNC;
        const DIRECT = libc::O_DIRECT;
        /// The C library defines this one as zero on 64-bit machines; the kernel does not.
        const LARGEFILE = crate::kernel::arch::O_LARGEFILE;
        const DIRECTORY = libc::O_DIRECTORY;
        const NOFOLLOW = libc::O_NOFOLLOW;
        const NOATIME = libc::O_NOATIME;
        const CLOEXEC = libc::O_CLOEXEC;
        const PATH = libc::O_PATH;
        const TMPFILE = libc::O_TMPFILE & !libc::O_DIRECTORY;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AtFlags: i32 {
        const SYMLINK_NOFOLLOW = libc::AT_SYMLINK_NOFOLLOW;
        const REMOVEDIR = libc::AT_REMOVEDIR;
        const EACCESS = libc::AT_EACCESS;
        const SYMLINK_FOLLOW = libc::AT_SYMLINK_FOLLOW;
        const NO_AUTOMOUNT = libc::AT_NO_AUTOMOUNT;
        const EMPTY_PATH = libc::AT_EMPTY_PATH;
        const STATX_SYNC = libc::AT_STATX_SYNC_TYPE;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RenameFlags: u32 {
        const NOREPLACE = libc::RENAME_NOREPLACE;
        const EXCHANGE = libc::RENAME_EXCHANGE;
    }

    /// The `resolve` field of `openat2`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ResolveFlags: u64 {
        const NO_XDEV = libc::RESOLVE_NO_XDEV;
        const NO_MAGICLINKS = libc::RESOLVE_NO_MAGICLINKS;
        const NO_SYMLINKS = libc::RESOLVE_NO_SYMLINKS;
        const BENEATH = libc::RESOLVE_BENEATH;
        const IN_ROOT = libc::RESOLVE_IN_ROOT;
        const CACHED = libc::RESOLVE_CACHED;
    }

    /// One triple of a file's mode, and the argument of `access`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Permission: u32 {
        const READ = 4;
        const WRITE = 2;
        const EXECUTE = 1;
    }
}

impl OpenFlags {
    pub const RDONLY: Self = Self::empty();
    /// Both bits together ask for both permissions and give a descriptor that has neither.
    pub const ACCESS_MODE: Self = Self::WRONLY.union(Self::RDWR);

    pub fn reads(self) -> bool {
        self & Self::ACCESS_MODE != Self::WRONLY
    }

    pub fn writes(self) -> bool {
        self.intersects(Self::ACCESS_MODE)
    }

    pub fn permission(self) -> Permission {
        let mut wanted = Permission::empty();
        wanted.set(Permission::READ, self.reads());
        wanted.set(Permission::WRITE, self.writes() || self.contains(Self::TRUNC));
        wanted
    }
}
