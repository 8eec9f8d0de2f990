//! Reads and changes an inode's mode, owner, times and size.

use nix::sys::statfs::fstatfs;

use super::{Caller, FileType, Handle, NAME_COST};
use crate::kernel::abi::path::NAME_MAX;
use crate::kernel::abi::{Errno, OpenFlags, Permission, Stat, StatFs, SysResult, Timespec};

/// Says that the `flags` of a `statfs` are filled in.
const FLAGS_ARE_VALID: u64 = 0x20;

/// A change of attributes that the caller has the right to make.
#[derive(Clone, Copy)]
pub enum Change {
    Mode(u32),
    Owner(u32, u32),
    /// Of access and of modification, as `utimensat` takes them.
    Times([Timespec; 2]),
    Xattr,
}

/// An inode's attributes, with those that the guest changes unseen taken from the file that holds its bytes.
pub fn with_size_and_times(stat: Stat, bytes: &Stat) -> Stat {
    let Stat { size, blocks, atime, mtime, .. } = *bytes;
    Stat { size, blocks, atime, mtime, ctime: stat.ctime.max(bytes.ctime), ..stat }
}

impl Handle {
    /// As `stat` gives them, with no birth time.
    pub fn stat(&self, caller: &Caller) -> SysResult<Stat> {
        let inode = self.inode();
        let stat = Stat { birth: Timespec::default(), ..inode.ops.stat(caller, self)? };
        Ok(if inode.ops.is_foreign() { stat } else { Stat { dev: inode.superblock.dev, ..stat } })
    }

    /// Zero if the filesystem keeps none.
    pub fn birth_time(&self) -> Timespec {
        match self.dentry.superblock().fs_type.magic {
            libc::PROC_SUPER_MAGIC | libc::SYSFS_MAGIC | libc::DEVPTS_SUPER_MAGIC => Timespec::default(),
            _ => self.inode().stat().birth,
        }
    }

    pub fn stat_filesystem(&self, caller: &Caller) -> SysResult<StatFs> {
        let (vfs, superblock) = (caller.vfs, self.dentry.superblock());
        let common = StatFs { block_size: 4096, name_max: NAME_MAX as i64, ..StatFs::default() };
        if self.inode().ops.is_foreign() {
            return Ok(StatFs { magic: fstatfs(self.pin_descriptor(vfs)?)?.filesystem_type().0, ..common });
        }
        let (host, most_bytes) = match superblock.host.as_ref().and_then(|host| host.backing()) {
            Some(backing) => (fstatfs(backing)?, u64::MAX),
            None => {
                vfs.open_files.release_closed();
                (fstatfs(&*vfs.store)?, vfs.budget.limit)
            }
        };
        let block_size = host.block_size().max(1);
        let most_blocks = most_bytes / block_size as u64;
        let free_blocks = host.blocks_available().min(most_blocks);
        let read_only = if superblock.fs_type.is_read_only { libc::ST_RDONLY } else { 0 };
        Ok(StatFs {
            magic: superblock.fs_type.magic,
            block_size,
            blocks: host.blocks().min(most_blocks),
            free_blocks,
            available_blocks: free_blocks,
            files: vfs.budget.limit / NAME_COST,
            free_files: vfs.budget.free() / NAME_COST,
            id: superblock.dev,
            fragment_size: block_size,
            flags: FLAGS_ARE_VALID | libc::ST_NOSUID | read_only,
            ..common
        })
    }

    pub fn set_mode(&self, caller: &Caller, mut mode: u32) -> SysResult<()> {
        let (dentry, credentials) = (&self.dentry, &caller.credentials);
        dentry.superblock().check_writable()?;
        if dentry.kind() == FileType::Symlink {
            return Err(Errno::EOPNOTSUPP.into());
        }
        if !dentry.is_owned_by(credentials) {
            return Err(Errno::EPERM.into());
        }
        if !credentials.is_root() && !credentials.is_in_group(dentry.inode.stat().gid) {
            mode &= !libc::S_ISGID;
        }
        self.change(caller, Change::Mode(mode & 0o7777))
    }

    pub fn set_owner(&self, caller: &Caller, uid: Option<u32>, gid: Option<u32>) -> SysResult<()> {
        let (credentials, old) = (&caller.credentials, self.inode().stat());
        self.dentry.superblock().check_writable()?;
        let (new_uid, new_gid) = (uid.unwrap_or(old.uid), gid.unwrap_or(old.gid));
        let is_within_own = new_uid == old.uid && (new_gid == old.gid || credentials.is_in_group(new_gid));
        let asks_nothing = uid.is_none() && gid.is_none();
        if !(asks_nothing || credentials.is_root() || credentials.owns(old.uid) && is_within_own) {
            return Err(Errno::EPERM.into());
        }
        self.change(caller, Change::Owner(new_uid, new_gid))
    }

    pub fn set_times(&self, caller: &Caller, times: [Timespec; 2]) -> SysResult<()> {
        self.dentry.superblock().check_writable()?;
        if !self.dentry.is_owned_by(&caller.credentials) {
            if times.iter().any(|time| time.nanoseconds != libc::UTIME_NOW) {
                return Err(Errno::EPERM.into());
            }
            self.dentry.check_permission(&caller.credentials, Permission::WRITE)?;
        }
        self.change(caller, Change::Times(times))
    }

    pub fn truncate(&self, caller: &Caller, length: i64) -> SysResult<()> {
        match self.dentry.kind() {
            FileType::Regular => self.dentry.check_access(&caller.credentials, Permission::WRITE)?,
            FileType::Directory => return Err(Errno::EISDIR.into()),
            _ => return Err(Errno::EINVAL.into()),
        }
        self.check_not_running(caller)?;
        let flags = if length == 0 { OpenFlags::WRONLY | OpenFlags::TRUNC } else { OpenFlags::WRONLY };
        Ok(nix::unistd::ftruncate(self.open_regular(caller, flags)?, length)?)
    }

    fn change(&self, caller: &Caller, change: Change) -> SysResult<()> {
        self.inode().ops.change(caller, self, change)?;
        if !self.inode().ops.writes_through() {
            self.dentry.modify(|attributes| {
                let privileges = |stat: &Stat| (stat.uid, stat.gid, stat.mode & 0o7000);
                let before = privileges(&attributes.stat);
                change.apply(&mut attributes.stat);
                attributes.has_new_privileges |= privileges(&attributes.stat) != before;
            });
            caller.vfs.inotify.attributes_changed(&self.dentry, change);
        }
        Ok(())
    }
}

impl Change {
    /// Precondition: `stat.ctime` is the present time.
    fn apply(self, stat: &mut Stat) {
        match self {
            Self::Mode(mode) => stat.mode = stat.mode & libc::S_IFMT | mode,
            Self::Owner(uid, gid) => {
                (stat.uid, stat.gid) = (uid, gid);
                if FileType::of(stat.mode) != FileType::Directory {
                    let is_set_gid_program = stat.mode & libc::S_IXGRP != 0;
                    stat.mode &= !(libc::S_ISUID | if is_set_gid_program { libc::S_ISGID } else { 0 });
                }
            }
            Self::Times(times) => {
                for (field, time) in [&mut stat.atime, &mut stat.mtime].into_iter().zip(times) {
                    match time.nanoseconds {
                        libc::UTIME_OMIT => {}
                        libc::UTIME_NOW => *field = stat.ctime,
                        _ => *field = time,
                    }
                }
            }
            Self::Xattr => {}
        }
    }
}
