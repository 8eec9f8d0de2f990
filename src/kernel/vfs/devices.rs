//! The few harmless devices, and the ptys that the guest itself has made.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;

use super::folder::{Generator, parse_number};
use super::node::{Body, FileId, Kind, Node};
use super::volume::Volume;
use super::{Caller, Vfs};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, SysResult};

/// The host has only a few thousand for everyone.
const MAX_PTYS: usize = 128;
const PTY_MAJOR: u32 = 136;
/// The field of `/proc/PID/stat` that holds the controlling terminal.
const TERMINAL_FIELD: usize = 7;

pub enum Device {
    /// Opened through this `O_PATH` descriptor. For a pty, that fails for good once the master is
    /// closed, even if the host gives its number to someone else.
    Host(OwnedFd),
    /// `/dev/ptmx`, with the host's `/dev/ptmx` and `/dev/pts`.
    PtyMaker(OwnedFd, OwnedFd),
    /// `/dev/tty`.
    ControllingTerminal,
}

pub fn device_node(volume: &Arc<Volume>, device: Device, (major, minor): (u32, u32)) -> Arc<Node> {
    let node = Node::fresh(volume, Kind::Character, 0o666, (0, 0), Body::Device(device));
    node.meta.lock().stat.rdev = libc::makedev(major, minor);
    node
}

/// The contents of `/dev/pts`.
pub struct Ptys {
    pub volume: Arc<Volume>,
    slaves: Mutex<BTreeMap<u32, Arc<Node>>>,
}

impl Ptys {
    pub fn new(volume: Arc<Volume>) -> Arc<Self> {
        Arc::new(Self { volume, slaves: Mutex::default() })
    }

    fn get(&self, number: u32) -> Option<Arc<Node>> {
        self.slaves.lock().get(&number).filter(|slave| is_alive(slave)).cloned()
    }

    fn numbers(&self) -> Vec<u32> {
        let mut slaves = self.slaves.lock();
        slaves.retain(|_, slave| is_alive(slave));
        slaves.keys().copied().collect()
    }
}

fn is_alive(slave: &Node) -> bool {
    matches!(&slave.body, Body::Device(Device::Host(fd)) if files::stat(fd).is_ok_and(|stat| stat.nlink > 0))
}

impl Generator for Arc<Ptys> {
    fn lookup(&self, _: &Vfs, _: &Caller, _: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        Ok(parse_number(name).and_then(|number| self.get(number as u32)).ok_or(Errno::ENOENT)?)
    }

    fn list(&self, _: &Vfs, _: &Caller) -> SysResult<Vec<(String, Kind)>> {
        Ok(self.numbers().into_iter().map(|number| (number.to_string(), Kind::Character)).collect())
    }
}

impl Vfs {
    pub(super) fn open_device(
        &self,
        caller: &Caller,
        node: &Arc<Node>,
        device: &Device,
        flags: OpenFlags,
    ) -> SysResult<OwnedFd> {
        let opened = match device {
            Device::Host(located) => self.proc.reopen(located.as_fd(), flags)?,
            Device::PtyMaker(maker, slaves) => self.make_pty(caller, maker, slaves, flags)?,
            Device::ControllingTerminal => {
                let device = self.proc.stat_field(caller.tid, TERMINAL_FIELD).unwrap_or(0);
                let slave =
                    pty_number(device).and_then(|number| self.ptys.get(number)).ok_or(Errno::ENXIO)?;
                let Body::Device(device) = &slave.body else { return Err(Errno::ENXIO.into()) };
                return self.open_device(caller, &slave, device, flags);
            }
        };
        self.open_files.insert(FileId::of(&files::stat(&opened)?), node, None);
        Ok(opened)
    }

    fn make_pty(
        &self,
        caller: &Caller,
        maker: &OwnedFd,
        slaves: &OwnedFd,
        flags: OpenFlags,
    ) -> SysResult<OwnedFd> {
        if self.ptys.numbers().len() >= MAX_PTYS {
            return Err(Fail::denied(Errno::ENOSPC, "pty limit"));
        }
        let master = self.proc.reopen(maker.as_fd(), flags)?;
        let name = files::pty_number(master.as_fd())?.to_string();
        self.adopt_pty(
            caller,
            files::open_beneath(slaves.as_fd(), name.as_bytes(), OpenFlags::PATH, 0)?.as_fd(),
        )?;
        Ok(master)
    }

    /// Shows the slave of a pty that was made for this sandbox in `/dev/pts`.
    pub fn adopt_pty(&self, caller: &Caller, slave: BorrowedFd) -> SysResult<()> {
        let stat = files::stat(slave)?;
        let number = pty_number(stat.rdev).ok_or(Errno::ENOTTY)?;
        let device = Device::Host(self.proc.reopen(slave, OpenFlags::PATH)?);
        let node = device_node(&self.ptys.volume, device, (libc::major(stat.rdev), libc::minor(stat.rdev)));
        node.change(|meta| {
            meta.stat.mode = libc::S_IFCHR | 0o620;
            (meta.stat.uid, meta.stat.gid) = (caller.credentials.user.file, caller.credentials.group.file);
        });
        let folder = self.child(caller, &self.root, b"dev").and_then(|dev| self.child(caller, &dev, b"pts"));
        node.set_place(folder.as_ref().unwrap_or(&self.root), number.to_string().as_bytes());
        self.open_files.insert(FileId::of(&stat), &node, None);
        self.ptys.slaves.lock().insert(number, node);
        Ok(())
    }
}

fn pty_number(device: u64) -> Option<u32> {
    (libc::major(device) == PTY_MAJOR).then(|| libc::minor(device))
}
