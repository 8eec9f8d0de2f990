//! Structures that cross the syscall boundary. Each processor's module has those whose layout differs.

macro_rules! guest_structs {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        $item
    )*};
}
pub(super) use guest_structs;

guest_structs! {
    pub struct Timespec {
        pub seconds: i64,
        pub nanoseconds: i64,
    }

    pub struct Timeval {
        pub seconds: i64,
        pub microseconds: i64,
    }

    /// `struct msghdr`.
    pub struct MessageHeader {
        pub name: u64,
        pub name_length: u32,
        pub padding: u32,
        pub segments: u64,
        pub segment_count: u64,
        pub control: u64,
        pub control_length: u64,
        pub flags: i32,
        pub end_padding: u32,
    }

    /// `struct cmsghdr`.
    pub struct ControlHeader {
        pub length: u64,
        pub level: i32,
        pub kind: i32,
    }

    pub struct Ucred {
        pub pid: i32,
        pub uid: u32,
        pub gid: u32,
    }

    pub struct Statx {
        pub mask: u32,
        pub block_size: u32,
        pub attributes: u64,
        pub nlink: u32,
        pub uid: u32,
        pub gid: u32,
        /// Sixteen bits and their padding.
        pub mode: u32,
        pub ino: u64,
        pub size: i64,
        pub blocks: i64,
        pub attributes_mask: u64,
        /// A `statx_timestamp` has the layout of a `timespec` on a little-endian machine.
        pub atime: Timespec,
        pub btime: Timespec,
        pub ctime: Timespec,
        pub mtime: Timespec,
        pub rdev: [u32; 2],
        pub dev: [u32; 2],
        pub mount_id: u64,
        pub reserved: [u64; 13],
    }

    pub struct StatFs {
        pub magic: i64,
        pub block_size: i64,
        pub blocks: u64,
        pub free_blocks: u64,
        pub available_blocks: u64,
        pub files: u64,
        pub free_files: u64,
        pub id: u64,
        pub name_max: i64,
        pub fragment_size: i64,
        pub flags: u64,
        pub reserved: [u64; 4],
    }

    pub struct OpenHow {
        pub flags: u64,
        pub mode: u64,
        pub resolve: u64,
    }

    pub struct Rlimit {
        pub soft: u64,
        pub hard: u64,
    }

    pub struct SysInfo {
        pub uptime: i64,
        pub loads: [u64; 3],
        pub total_memory: u64,
        pub free_memory: u64,
        pub shared_buffers_and_swap: [u64; 4],
        /// Sixteen bits and their padding.
        pub processes: u64,
        pub high_memory: [u64; 2],
        /// Thirty-two bits and their padding.
        pub memory_unit: u64,
    }

    pub struct IoVec {
        pub base: u64,
        pub length: u64,
    }

    /// A `siginfo_t` as `kill` and `sigqueue` fill it.
    pub struct SigInfo {
        pub signal: i32,
        pub errno: i32,
        pub code: i32,
        pub padding: i32,
        pub pid: i32,
        pub uid: u32,
        pub value: u64,
        pub rest: [u64; 12],
    }

    pub struct CapHeader {
        pub version: u32,
        pub pid: i32,
    }

    pub struct CapData {
        pub effective: u32,
        pub permitted: u32,
        pub inheritable: u32,
    }
}

/// What is known of a file. `GuestStat` is its form in the guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub dev: u64,
    pub ino: u64,
    pub nlink: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub rdev: u64,
    pub size: i64,
    pub block_size: i64,
    pub blocks: i64,
    pub atime: Timespec,
    pub mtime: Timespec,
    pub ctime: Timespec,
    /// Zero if it is not known. Only `statx` shows it.
    pub birth: Timespec,
}

#[allow(clippy::useless_conversion, reason = "the widths differ by processor")]
impl From<libc::stat> for Stat {
    fn from(host: libc::stat) -> Self {
        Self {
            dev: host.st_dev,
            ino: host.st_ino,
            nlink: host.st_nlink.into(),
            mode: host.st_mode,
            uid: host.st_uid,
            gid: host.st_gid,
            rdev: host.st_rdev,
            size: host.st_size,
            block_size: host.st_blksize.into(),
            blocks: host.st_blocks,
            atime: Timespec { seconds: host.st_atime, nanoseconds: host.st_atime_nsec },
            mtime: Timespec { seconds: host.st_mtime, nanoseconds: host.st_mtime_nsec },
            ctime: Timespec { seconds: host.st_ctime, nanoseconds: host.st_ctime_nsec },
            ..Self::default()
        }
    }
}

impl From<Statx> for Stat {
    fn from(host: Statx) -> Self {
        Self {
            dev: libc::makedev(host.dev[0], host.dev[1]),
            ino: host.ino,
            nlink: host.nlink.into(),
            mode: host.mode,
            uid: host.uid,
            gid: host.gid,
            rdev: libc::makedev(host.rdev[0], host.rdev[1]),
            size: host.size,
            block_size: host.block_size.into(),
            blocks: host.blocks,
            atime: host.atime,
            mtime: host.mtime,
            ctime: host.ctime,
            birth: if host.mask & libc::STATX_BTIME == 0 { Timespec::default() } else { host.btime },
        }
    }
}

impl From<Stat> for Statx {
    fn from(stat: Stat) -> Self {
        let birth_bit = if stat.birth == Timespec::default() { 0 } else { libc::STATX_BTIME };
        Self {
            mask: libc::STATX_BASIC_STATS | libc::STATX_MNT_ID | birth_bit,
            block_size: stat.block_size as u32,
            nlink: stat.nlink as u32,
            uid: stat.uid,
            gid: stat.gid,
            mode: stat.mode,
            ino: stat.ino,
            size: stat.size,
            blocks: stat.blocks,
            atime: stat.atime,
            btime: stat.birth,
            ctime: stat.ctime,
            mtime: stat.mtime,
            rdev: [libc::major(stat.rdev), libc::minor(stat.rdev)],
            dev: [libc::major(stat.dev), libc::minor(stat.dev)],
            // Each superblock has a device number of its own, which serves as its mount id too.
            mount_id: libc::minor(stat.dev).into(),
            ..Self::default()
        }
    }
}

const _: () = {
    assert!(size_of::<Statx>() == size_of::<libc::statx>());
    assert!(size_of::<StatFs>() == size_of::<libc::statfs>());
    assert!(size_of::<SysInfo>() == size_of::<libc::sysinfo>());
    assert!(size_of::<SigInfo>() == size_of::<libc::siginfo_t>());
};
