//! `/dev/pts`, `/dev/ptmx` and `/dev/tty`: the ptys that were made for this sandbox, and no others.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::devices::{self, HostDevice};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, SysResult};
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::{
    Caller, Dentry, DirEntry, FileId, FileType, Found, FsType, Handle, InodeOps, Lookup, Opened, parse_number,
};

pub const DEVPTS: FsType = FsType { name: "devpts", magic: libc::DEVPTS_SUPER_MAGIC, is_read_only: false };
pub const MOUNT_POINT: &[u8] = b"/dev/pts";
/// The host has only a few thousand for everyone.
const MAX_PTYS: usize = 128;
const PTY_MAJOR: u32 = 136;
/// The field of `/proc/PID/stat` that holds the controlling terminal.
const TERMINAL_FIELD: usize = 7;

/// An `O_PATH` descriptor. Opening it fails for good once the master is closed, even if the host gives its
/// number to someone else.
#[derive(Clone)]
struct Slave(Arc<OwnedFd>);

impl Slave {
    fn is_alive(&self) -> bool {
        files::stat(&*self.0).is_ok_and(|stat| stat.nlink > 0)
    }
}

impl InodeOps for Slave {
    fn open(&self, caller: &Caller, _: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        Ok(Opened::End(caller.vfs.proc.reopen(self.0.as_fd(), flags)?))
    }
}

/// The slaves by number, each with the dentry by which its descriptors are recognised.
#[derive(Default)]
pub struct Ptys(Mutex<BTreeMap<u32, (Slave, Arc<Dentry>)>, { rank::CHILDREN }>);

impl Ptys {
    /// Shows the slave of a pty that was made for this sandbox.
    pub fn adopt(&self, caller: &Caller, slave: BorrowedFd) -> SysResult<()> {
        let (vfs, stat) = (caller.vfs, files::stat(slave)?);
        let number = pty_number(stat.rdev).ok_or(Errno::ENOTTY)?;
        let (root, slave) =
            (vfs.mounts.mounted_at(MOUNT_POINT)?, Slave(vfs.proc.reopen(slave, OpenFlags::PATH)?.into()));
        let inode = devices::inode(root.superblock(), (PTY_MAJOR, number), slave.clone());
        {
            let stat = &mut inode.attributes.lock().stat;
            stat.mode = libc::S_IFCHR | 0o620;
            (stat.uid, stat.gid) = (caller.credentials.user.file, caller.credentials.group.file);
        }
        let dentry = Dentry::new(inode, Some(root), number.to_string().as_bytes(), None);
        vfs.open_files.insert(FileId::of(&stat), &dentry);
        self.0.lock().insert(number, (slave, dentry));
        Ok(())
    }

    fn get(&self, number: u32) -> Option<Arc<Dentry>> {
        self.0.lock().get(&number).filter(|(slave, _)| slave.is_alive()).map(|(_, dentry)| Arc::clone(dentry))
    }

    fn numbers(&self) -> Vec<u32> {
        let mut slaves = self.0.lock();
        slaves.retain(|_, (slave, _)| slave.is_alive());
        slaves.keys().copied().collect()
    }
}

/// `/dev/pts`.
pub struct Directory(pub Arc<Ptys>);

impl InodeOps for Directory {
    fn lookup(&self, &Lookup { name, .. }: &Lookup) -> Found {
        let slave = parse_number(name).and_then(|number| self.0.get(number as u32));
        Ok(slave.map(|slave| Arc::clone(&slave.inode)))
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let entry = |number: u32| DirEntry::unnumbered(number.to_string(), FileType::Character);
        Ok(self.0.numbers().into_iter().map(entry).collect())
    }
}

/// `/dev/ptmx`.
pub struct Multiplexer {
    pub ptys: Arc<Ptys>,
    pub host: HostDevice,
    /// The host's `/dev/pts`.
    pub slaves: OwnedFd,
}

impl InodeOps for Multiplexer {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        if self.ptys.numbers().len() >= MAX_PTYS {
            return Err(Fail::denied(Errno::ENOSPC, "pty limit"));
        }
        let master = self.host.open(caller, handle, flags)?.file()?;
        let name = files::pty_number(master.as_fd())?.to_string();
        let slave = files::open_beneath(self.slaves.as_fd(), name.as_bytes(), OpenFlags::PATH, 0)?;
        self.ptys.adopt(caller, slave.as_fd()).map(|()| Opened::End(master))
    }
}

/// `/dev/tty`.
pub struct ControllingTerminal(pub Arc<Ptys>);

impl InodeOps for ControllingTerminal {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let device = caller.vfs.proc.stat_field(caller.tid, TERMINAL_FIELD).unwrap_or(0);
        let slave = pty_number(device).and_then(|number| self.0.get(number)).ok_or(Errno::ENXIO)?;
        slave.inode.ops.open(caller, handle, flags)
    }
}

/// The number of the pty whose slave this device is.
pub fn pty_number(device: u64) -> Option<u32> {
    (libc::major(device) == PTY_MAJOR).then(|| libc::minor(device))
}
