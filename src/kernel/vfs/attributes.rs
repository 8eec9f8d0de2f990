//! Reads and changes a node's mode, owner, times and size.

use std::os::fd::{AsFd, OwnedFd};

use nix::sys::statfs::fstatfs;

use super::budget::NAME_COST;
use super::file::Bytes;
use super::node::{Body, Kind};
use super::{Caller, Handle, Vfs};
use crate::host::files;
use crate::kernel::abi::path::NAME_MAX;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Permission, Stat, StatFs, SysResult, Timespec};
use crate::policy::Access;

/// Says that the `flags` of a `statfs` are filled in.
const FLAGS_ARE_VALID: u64 = 0x20;

impl Vfs {
    pub fn stat(&self, handle: &Handle) -> SysResult<Stat> {
        let node = &handle.node;
        let bytes = self.stat_bytes(handle)?;
        let from_host = match handle.host_descriptor_stat() {
            // No lookup renews these, or the guest's own writes change them unseen.
            None if node.origin.is_some()
                && (node.volume.access == Access::ReadWrite || node.is_layer_root()) =>
            {
                node.on_host(|layer, path| layer.stat(path)).ok()
            }
            known => known,
        };
        if let Some(host) = &from_host {
            node.refresh(host);
        }
        let mut stat = match (from_host, node.volume.written_layer()) {
            (Some(host), Some(layer)) => layer.present(host),
            _ => node.meta.lock().stat,
        };
        if let Some(bytes) = bytes {
            (stat.size, stat.blocks, stat.atime, stat.mtime) =
                (bytes.size, bytes.blocks, bytes.atime, bytes.mtime);
            stat.ctime = stat.ctime.max(bytes.ctime);
        }
        if !matches!(node.body, Body::Foreign) {
            stat.dev = node.volume.dev;
        }
        Ok(stat)
    }

    /// The attributes of the bytes that the sandbox itself keeps for a file.
    fn stat_bytes(&self, handle: &Handle) -> SysResult<Option<Stat>> {
        let Body::File(bytes) = &handle.node.body else { return Ok(None) };
        Ok(match &*bytes.lock() {
            Bytes::Host => None,
            Bytes::Stored(stored) => {
                Some(handle.descriptor_stat(stored.id).map_or_else(|| stored.stat(), Ok)?)
            }
            Bytes::Unnamed(id) if handle.descriptor.is_some() || handle.is_path_only => {
                handle.descriptor_stat(*id)
            }
            Bytes::Unnamed(_) => return Err(super::RETRY.into()),
        })
    }

    pub fn stat_filesystem(&self, handle: &Handle) -> SysResult<StatFs> {
        let volume = &handle.node.volume;
        if matches!(handle.node.body, Body::Foreign) {
            let magic = fstatfs(self.pin(handle)?)?.filesystem_type().0;
            return Ok(StatFs { magic, block_size: 4096, name_max: NAME_MAX as i64, ..StatFs::default() });
        }
        let host = match volume.layer().filter(|_| volume.access != Access::CopyOnWrite) {
            Some(layer) => fstatfs(layer.root())?,
            None => fstatfs(&*self.store)?,
        };
        let block_size = host.block_size().max(1);
        let most_blocks = if volume.access == Access::CopyOnWrite {
            self.budget.limit / block_size as u64
        } else {
            u64::MAX
        };
        let free_blocks = host.blocks_available().min(most_blocks);
        let read_only = if volume.access == Access::ReadOnly { libc::ST_RDONLY } else { 0 };
        Ok(StatFs {
            magic: volume.filesystem().1,
            block_size,
            blocks: host.blocks().min(most_blocks),
            free_blocks,
            available_blocks: free_blocks,
            files: self.budget.limit / NAME_COST,
            free_files: self.budget.free() / NAME_COST,
            id: volume.dev,
            name_max: NAME_MAX as i64,
            fragment_size: block_size,
            flags: FLAGS_ARE_VALID | libc::ST_NOSUID | read_only,
            ..StatFs::default()
        })
    }

    pub fn set_mode(&self, caller: &Caller, handle: &Handle, mut mode: u32) -> SysResult<()> {
        let (node, credentials) = (&handle.node, &caller.credentials);
        node.volume.check_writable()?;
        if node.kind == Kind::Link {
            return Err(Errno::EOPNOTSUPP.into());
        }
        if !node.is_owned_by(credentials) {
            return Err(Errno::EPERM.into());
        }
        if let Some(layer) = super::names::host_that_takes(node) {
            let located = self.locate_on_host(handle)?;
            layer.set_mode(located.as_fd(), mode)?;
            node.refresh(&files::stat(&located)?);
            return Ok(());
        }
        node.change(|meta| {
            if !credentials.is_root() && !credentials.is_in_group(meta.stat.gid) {
                mode &= !libc::S_ISGID;
            }
            meta.stat.mode = meta.stat.mode & libc::S_IFMT | mode & 0o7777;
            meta.host_decides &= credentials.user.file != meta.stat.uid;
        });
        self.inotify.attributes_changed(node);
        Ok(())
    }

    pub fn set_owner(
        &self,
        caller: &Caller,
        handle: &Handle,
        uid: Option<u32>,
        gid: Option<u32>,
    ) -> SysResult<()> {
        let (node, credentials) = (&handle.node, &caller.credentials);
        node.volume.check_writable()?;
        let old = node.meta.lock().stat;
        let (new_uid, new_gid) = (uid.unwrap_or(old.uid), gid.unwrap_or(old.gid));
        let is_within_own = new_uid == old.uid && (new_gid == old.gid || credentials.is_in_group(new_gid));
        let asks_nothing = uid.is_none() && gid.is_none();
        if !(asks_nothing || credentials.is_root() || credentials.owns(old.uid) && is_within_own) {
            return Err(Errno::EPERM.into());
        }
        if super::names::host_that_takes(node).is_some() {
            let is_same = (new_uid, new_gid) == (old.uid, old.gid);
            return if is_same {
                Ok(())
            } else {
                Err(Fail::denied(Errno::EPERM, "owners on the host cannot be changed"))
            };
        }
        node.change(|meta| {
            (meta.stat.uid, meta.stat.gid) = (new_uid, new_gid);
            if !node.is_folder() {
                let is_set_gid_program = meta.stat.mode & libc::S_IXGRP != 0;
                meta.stat.mode &= !(libc::S_ISUID | if is_set_gid_program { libc::S_ISGID } else { 0 });
            }
        });
        self.inotify.attributes_changed(node);
        Ok(())
    }

    /// `times` are the access and modification times, as `utimensat` takes them.
    pub fn set_times(&self, caller: &Caller, handle: &Handle, times: [Timespec; 2]) -> SysResult<()> {
        let node = &handle.node;
        node.volume.check_writable()?;
        if !node.is_owned_by(&caller.credentials) {
            if times.iter().any(|time| time.nanoseconds != libc::UTIME_NOW) {
                return Err(Errno::EPERM.into());
            }
            node.check_permission(&caller.credentials, Permission::WRITE)?;
        }
        if super::names::host_that_takes(node).is_some() {
            return Ok(files::set_times(self.locate_on_host(handle)?.as_fd(), &times)?);
        }
        if let Body::File(bytes) = &node.body {
            match &*bytes.lock() {
                Bytes::Host => {}
                Bytes::Stored(stored) => stored.set_times(&times)?,
                Bytes::Unnamed(id) => files::set_times(self.pin_file(handle, *id)?.as_fd(), &times)?,
            }
        }
        node.change(|meta| {
            let now = meta.stat.ctime;
            for (field, time) in [&mut meta.stat.atime, &mut meta.stat.mtime].into_iter().zip(times) {
                match time.nanoseconds {
                    libc::UTIME_OMIT => {}
                    libc::UTIME_NOW => *field = now,
                    _ => *field = time,
                }
            }
        });
        self.inotify.attributes_changed(node);
        Ok(())
    }

    pub fn truncate(&self, caller: &Caller, handle: &Handle, length: i64) -> SysResult<()> {
        match handle.node.kind {
            Kind::File => self.check_access(caller, &handle.node, Permission::WRITE)?,
            Kind::Folder => return Err(Errno::EISDIR.into()),
            _ => return Err(Errno::EINVAL.into()),
        }
        self.make_room(caller)?;
        let flags = if length == 0 { OpenFlags::WRONLY | OpenFlags::TRUNC } else { OpenFlags::WRONLY };
        Ok(nix::unistd::ftruncate(self.open_bytes(handle, flags)?, length)?)
    }

    /// An `O_PATH` descriptor for the host's side of a node.
    pub(super) fn locate_on_host(&self, handle: &Handle) -> SysResult<OwnedFd> {
        match handle.host_descriptor_stat() {
            Some(_) => self.pin(handle),
            None => handle.node.on_host(|layer, path| layer.locate(path)),
        }
    }
}
