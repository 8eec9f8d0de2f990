//! A node, together with the guest descriptor that it was reached through, if any.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use super::node::{Body, FileId, Node};
use super::open_files::Role;
use super::{RETRY, Vfs};
use crate::host::files;
use crate::host::proc_dir::DescriptorInfo;
use crate::kernel::abi::{Errno, OpenFlags, Pid, Stat, SysResult};

#[derive(Clone)]
pub struct Handle {
    pub node: Arc<Node>,
    /// The only way to the bytes of a file that has lost its name.
    pub(super) descriptor: Option<Box<Descriptor>>,
    /// Reached through an `O_PATH` descriptor, which most calls refuse.
    pub is_path_only: bool,
}

/// A guest's descriptor, and what it was at the moment of asking.
#[derive(Clone)]
pub(super) struct Descriptor {
    pub tid: Pid,
    pub fd: RawFd,
    pub stat: Stat,
}

impl From<Arc<Node>> for Handle {
    fn from(node: Arc<Node>) -> Self {
        Self { node, descriptor: None, is_path_only: false }
    }
}

impl Vfs {
    /// Recognises a descriptor of thread `tid`, which must be pinned.
    pub fn descriptor(&self, tid: Pid, fd: RawFd) -> SysResult<Handle> {
        let stat = self.proc.stat_descriptor(tid, fd)?;
        let id = FileId::of(&stat);
        // A stored file has a name, so no other file can have taken its inode number.
        let known = self.store.node_of(id).map(|node| (node, Role::Real)).or_else(|| self.open_files.get(id));
        let (node, role) = known.unwrap_or_else(|| {
            let guest = self.open_files.owner;
            (
                Node::new(
                    &self.scratch,
                    Stat { uid: guest.uid, gid: guest.gid, ..stat },
                    None,
                    Body::Foreign,
                ),
                Role::Real,
            )
        });
        let descriptor = (role == Role::Real).then(|| Box::new(Descriptor { tid, fd, stat }));
        Ok(Handle { node, descriptor, is_path_only: role == Role::PathStandIn })
    }

    /// Like `descriptor`, but cheaper for a folder.
    pub fn start_of_walk(&self, tid: Pid, fd: RawFd) -> SysResult<Arc<Node>> {
        match self.folder_behind(&self.proc.descriptor_info(tid, fd)?) {
            Some(folder) => Ok(folder),
            None => Ok(self.descriptor(tid, fd)?.node),
        }
    }

    pub(super) fn folder_behind(&self, info: &DescriptorInfo) -> Option<Arc<Node>> {
        // Only stand-ins are real folders, so the device goes without saying.
        let is_folder = info.flags & (OpenFlags::DIRECTORY | OpenFlags::TMPFILE) == OpenFlags::DIRECTORY;
        let (node, role) = self.open_files.get(FileId { dev: self.store.id.dev, ino: info.ino })?;
        (is_folder && role == Role::FolderStandIn).then_some(node)
    }

    /// Takes hold of the object behind a descriptor, if it is still the one that was recognised.
    pub(super) fn pin(&self, handle: &Handle) -> SysResult<OwnedFd> {
        let descriptor = handle.descriptor.as_ref().ok_or(RETRY)?;
        let pinned = self.proc.pin_descriptor(descriptor.tid, descriptor.fd)?;
        if FileId::of(&files::stat(&pinned)?) == FileId::of(&descriptor.stat) {
            Ok(pinned)
        } else {
            Err(RETRY.into())
        }
    }

    /// What a link in `/proc` says of its object.
    pub fn describe(&self, handle: &Handle) -> SysResult<Vec<u8>> {
        if let (Body::Foreign, Some(descriptor)) = (&handle.node.body, &handle.descriptor) {
            if self.inotify.instance(FileId::of(&descriptor.stat)).is_some() {
                return Ok(b"anon_inode:inotify".to_vec());
            }
            let name = self.proc.descriptor_name(descriptor.tid, descriptor.fd)?;
            return Ok(if name.starts_with(b"/") { b"anon_inode:[file]".to_vec() } else { name });
        }
        let mut path = handle.node.path().ok_or(Errno::ENAMETOOLONG)?;
        if handle.node.is_removed() {
            path.extend(b" (deleted)");
        }
        Ok(path)
    }
}
