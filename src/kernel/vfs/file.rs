//! Where a regular file's bytes are, and their copy into the store on the first change.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::node::{Body, FileId, Node};
use super::store::Stored;
use super::{Handle, RETRY, Vfs};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Stat, SysResult};
use crate::policy::Access;

pub enum Bytes {
    Host,
    Stored(Stored),
    /// Only the guest's descriptors keep them.
    Unnamed(FileId),
}

/// The flags that describe an open file, as opposed to how it is found or made.
pub const STATUS_FLAGS: OpenFlags =
    OpenFlags::ACCESS_MODE.union(OpenFlags::APPEND).union(OpenFlags::NONBLOCK).union(OpenFlags::SYNC);

impl Handle {
    /// The attributes of the descriptor that this came from, if that is the file `id`.
    pub(super) fn descriptor_stat(&self, id: FileId) -> Option<Stat> {
        self.descriptor.as_ref().map(|descriptor| descriptor.stat).filter(|stat| FileId::of(stat) == id)
    }

    /// The same for the host file that the node came from.
    pub(super) fn host_descriptor_stat(&self) -> Option<Stat> {
        self.descriptor_stat(self.node.origin.as_ref()?.id)
    }
}

impl Vfs {
    /// Opens a regular file's bytes. Precondition: the guest may do what `flags` asks for.
    pub(super) fn open_bytes(&self, handle: &Handle, flags: OpenFlags) -> SysResult<OwnedFd> {
        let node = &handle.node;
        let Body::File(bytes) = &node.body else { return Err(Errno::EACCES.into()) };
        let flags = flags & (STATUS_FLAGS | OpenFlags::TRUNC);
        let will_change = flags.writes() || flags.contains(OpenFlags::TRUNC);
        let mut bytes = bytes.lock();
        if matches!(*bytes, Bytes::Host) && will_change {
            node.volume.check_writable()?;
            if node.volume.access == Access::CopyOnWrite {
                *bytes = Bytes::Stored(self.copy_up(handle, !flags.contains(OpenFlags::TRUNC))?);
            } else {
                refuse_set_id(node)?;
            }
        }
        match &*bytes {
            Bytes::Host if will_change => self.count_host_file(self.open_to_change(handle, flags)?, false),
            Bytes::Host => self.open_host_file(handle, flags),
            Bytes::Stored(stored) => Ok(stored.open(flags)?),
            Bytes::Unnamed(id) => Ok(self.proc.reopen(self.pin_file(handle, *id)?.as_fd(), flags)?),
        }
    }

    pub(super) fn pin_file(&self, handle: &Handle, id: FileId) -> SysResult<OwnedFd> {
        handle.descriptor_stat(id).ok_or(RETRY)?;
        self.pin(handle)
    }

    /// Truncates only after the check, since truncating removes the capabilities that it looks for.
    fn open_to_change(&self, handle: &Handle, flags: OpenFlags) -> SysResult<OwnedFd> {
        let file = refuse_capabilities(self.open_host_file(handle, flags - OpenFlags::TRUNC)?)?;
        if flags.contains(OpenFlags::TRUNC) && nix::unistd::ftruncate(&file, 0).is_err() {
            // An open can truncate without asking to write.
            return self.open_host_file(handle, flags);
        }
        Ok(file)
    }

    fn open_host_file(&self, handle: &Handle, flags: OpenFlags) -> SysResult<OwnedFd> {
        let node = &handle.node;
        if handle.host_descriptor_stat().is_some() {
            return Ok(self.proc.reopen(self.pin(handle)?.as_fd(), flags)?);
        }
        let opened = node.on_host(|layer, path| layer.open_file(path, flags));
        let is_current =
            |stat: &Stat| node.origin.as_ref().is_some_and(|origin| origin.id == FileId::of(stat));
        match opened {
            // A node that the guest has changed keeps its place, whatever the host does to the file.
            Ok((file, stat)) if is_current(&stat) || node.meta.lock().changed => {
                node.refresh(&stat);
                self.open_files.insert(FileId::of(&stat), node, None);
                Ok(file)
            }
            Err(fail) if !matches!(fail.errno, Errno::ENOENT | RETRY) => Err(fail),
            _ => {
                expire(node);
                Err(RETRY.into())
            }
        }
    }

    /// The copy has the original's times, and the node keeps its inode number.
    fn copy_up(&self, handle: &Handle, keep_content: bool) -> SysResult<Stored> {
        let node = &handle.node;
        if let Some(origin) =
            node.origin.as_ref().filter(|origin| node.volume.baseline.lock().wants_original(&origin.path))
            && let Ok((file, stat)) = node.on_host(|layer, path| layer.open_file(path, OpenFlags::RDONLY))
        {
            node.volume.baseline.lock().keep_original(&origin.path, file, &stat);
        }
        let (stored, copy) = self.store.create_file(OpenFlags::WRONLY)?;
        let mut copy = File::from(copy);
        if keep_content {
            let mut original = File::from(self.open_host_file(handle, OpenFlags::RDONLY)?);
            self.check_room(files::stat(&original)?.size as u64)?;
            std::io::copy(&mut original, &mut copy)?;
        }
        let Stat { atime, mtime, .. } = node.meta.lock().stat;
        files::set_times(copy.as_fd(), &[atime, mtime])?;
        // The guest is not to hear of this writing and closing.
        drop(copy);
        self.inotify.catch_up();
        self.store.assign(stored.id, node);
        node.change(|_| ());
        Ok(stored)
    }

    /// Frees the bytes of a file that has lost its last name, as soon as no descriptor needs them.
    pub(super) fn release_bytes(&self, node: &Arc<Node>) {
        let Body::File(bytes) = &node.body else { return };
        let mut bytes = bytes.lock();
        if let (Bytes::Host, Some(origin)) = (&*bytes, &node.origin) {
            self.discount_host_file(origin.id);
        }
        if let Bytes::Stored(stored) = &*bytes {
            self.open_files.insert(stored.id, node, None);
            if !node.meta.lock().has_stand_in {
                *bytes = Bytes::Unnamed(stored.id);
            }
        }
    }
}

/// A write through a mapping would leave the bit in place, on a program of the guest's making.
pub(super) fn refuse_set_id(node: &Node) -> SysResult<()> {
    match node.meta.lock().stat.mode & (libc::S_ISUID | libc::S_ISGID) {
        0 => Ok(()),
        _ => Err(Fail::denied(Errno::EPERM, "set-id files on the host cannot be changed")),
    }
}

/// As for a set-id bit.
fn refuse_capabilities(file: OwnedFd) -> SysResult<OwnedFd> {
    if files::has_capabilities(file.as_fd()) {
        return Err(Fail::denied(Errno::EPERM, "files with capabilities on the host cannot be changed"));
    }
    Ok(file)
}

/// Makes the next lookup of a node ask the host again.
pub(super) fn expire(node: &Node) {
    if let Some(parent) = node.parent()
        && let Ok(folder) = parent.folder()
    {
        folder.entries.lock().expire(&node.name());
    }
}
