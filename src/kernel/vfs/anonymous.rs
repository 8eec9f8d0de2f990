//! Inodes that no directory ever held: memfds, and what the guest got from the host kernel itself.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::attributes::with_size_and_times;
use super::{Caller, Change, Dentry, FileId, FileType, Handle, Inode, InodeOps, Opened, Vfs};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Stat, SysResult};

/// The host kernel keeps all memfds on one filesystem, which cannot be mounted.
static MEMFD_DEVICE: OnceLock<u64> = OnceLock::new();

/// A pipe, socket, eventfd or the like.
struct Foreign;

impl InodeOps for Foreign {
    /// Serves `/dev/stdin` and the like. The new descriptor can do no more than the old.
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let vfs = caller.vfs;
        let held = handle.descriptor.as_ref().filter(|_| handle.dentry.kind() == FileType::Fifo);
        let held = held.ok_or(Errno::ENXIO)?;
        let info = vfs.proc.descriptor_info(held.tid, held.fd)?;
        if info.ino != held.stat.ino || !info.flags.permission().contains(flags.permission()) {
            return Err(Errno::EACCES.into());
        }
        let pipe = vfs.proc.reopen(handle.pin_descriptor(vfs)?.as_fd(), flags | OpenFlags::NONBLOCK)?;
        files::set_status_flags(&pipe, flags)?;
        Ok(Opened::End(pipe))
    }

    fn is_foreign(&self) -> bool {
        true
    }
}

pub fn foreign(vfs: &Vfs, stat: &Stat) -> Arc<Dentry> {
    let stat = Stat { uid: vfs.user.uid, gid: vfs.user.gid, ..*stat };
    Dentry::new(Inode::new(&vfs.scratch, stat, Foreign), None, b"", None)
}

struct Unopenable;

impl InodeOps for Unopenable {}

/// Gives a file of the supervisor's a name and attributes for as long as the dentry is kept.
/// No link in `/proc` opens it, so a descriptor of it can never lead to one that allows more.
pub fn add_unopenable(vfs: &Vfs, id: FileId, name: &[u8], stat: Stat) -> Arc<Dentry> {
    let dentry = Dentry::unlinked(Inode::new(&vfs.scratch, stat, Unopenable), vfs.root(), name, None);
    vfs.open_files.insert(id, &dentry);
    dentry
}

/// Only the guest's descriptors and mappings keep its bytes, so they are reached through a descriptor.
struct Memfd(FileId);

impl InodeOps for Memfd {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        handle.descriptor_stat(self.0).ok_or(Fail::retry())?;
        Ok(Opened::Ready(caller.vfs.proc.reopen(handle.pin_descriptor(caller.vfs)?.as_fd(), flags)?))
    }

    fn stat(&self, _: &Caller, handle: &Handle) -> SysResult<Stat> {
        let stat = handle.inode().stat();
        Ok(handle.descriptor_stat(self.0).map_or(stat, |bytes| with_size_and_times(stat, &bytes)))
    }

    fn change(&self, caller: &Caller, handle: &Handle, change: Change) -> SysResult<()> {
        let Change::Times(times) = change else { return Ok(()) };
        Ok(files::set_times(handle.pin_descriptor(caller.vfs)?.as_fd(), &times)?)
    }
}

pub fn create_memfd(caller: &Caller, name: &[u8], flags: u32) -> SysResult<OwnedFd> {
    let (vfs, credentials) = (caller.vfs, &caller.credentials);
    let file = memfd_create(name, MFdFlags::from_bits_retain(flags) | MFdFlags::MFD_CLOEXEC)?;
    let file = vfs.store.ledger.count_memfd(&vfs.proc, file)?;
    let stat = files::stat(&file)?;
    MEMFD_DEVICE.get_or_init(|| stat.dev);
    add_memfd(vfs, &[b"memfd:", name].concat(), &stat, (credentials.user.file, credentials.group.file));
    Ok(file)
}

/// `host_path` is the kernel's name for a descriptor, which may be a memfd whose dentry has been dropped.
pub fn recover_memfd(vfs: &Vfs, host_path: &[u8], stat: &Stat) -> Option<Arc<Dentry>> {
    let name = host_path.strip_prefix(b"/").filter(|_| MEMFD_DEVICE.get() == Some(&stat.dev))?;
    Some(add_memfd(vfs, name, stat, (vfs.user.uid, vfs.user.gid)))
}

fn add_memfd(vfs: &Vfs, name: &[u8], host: &Stat, owner: (u32, u32)) -> Arc<Dentry> {
    // Far above the numbers of the sandbox's own inodes, and the same if the dentry is made again.
    let stat = Inode::initial_stat(1 << 46 | host.ino, host.mode & (libc::S_IFMT | 0o777), owner);
    let inode = Inode::new(&vfs.scratch, stat, Memfd(FileId::of(host)));
    let dentry = Dentry::unlinked(inode, vfs.root(), name, None);
    vfs.open_files.insert(FileId::of(host), &dentry);
    dentry
}
