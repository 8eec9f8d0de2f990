//! The structures whose layout differs by processor, as on arm64.

use crate::kernel::arch::ipc::IpcPerm;
use crate::kernel::arch::structs::{Stat, Timespec, guest_structs};

guest_structs! {
    /// `struct stat`.
    pub struct GuestStat {
        pub dev: u64,
        pub ino: u64,
        pub mode: u32,
        pub nlink: u32,
        pub uid: u32,
        pub gid: u32,
        pub rdev: u64,
        pub padding: u64,
        pub size: i64,
        pub block_size: i32,
        pub more_padding: u32,
        pub blocks: i64,
        pub times: [Timespec; 3],
        pub reserved: [u64; 1],
    }

    /// `semid64_ds`.
    pub struct SemStatus {
        pub perm: IpcPerm,
        pub operation_time: i64,
        pub change_time: i64,
        pub count: u64,
        pub reserved: [u64; 2],
    }
}

impl From<Stat> for GuestStat {
    fn from(stat: Stat) -> Self {
        let Stat { dev, ino, mode, uid, gid, rdev, size, blocks, .. } = stat;
        let (nlink, block_size) = (stat.nlink as u32, stat.block_size as i32);
        let times = [stat.atime, stat.mtime, stat.ctime];
        Self { dev, ino, nlink, mode, uid, gid, rdev, size, block_size, blocks, times, ..Self::default() }
    }
}
