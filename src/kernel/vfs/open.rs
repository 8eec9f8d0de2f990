//! `open`: finds or makes a node, checks the caller's rights, and gives a descriptor to hand in.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;

use super::budget::Charge;
use super::devices::Device;
use super::fifo::PendingFifo;
use super::file::{Bytes, STATUS_FLAGS};
use super::lookup::host_child;
use super::names::NewNode;
use super::node::{Body, FileId, Kind, Node, Target};
use super::open_files::Role;
use super::{Caller, Handle, RETRY, Vfs, Walk};
use crate::host::files;
use crate::kernel::abi::{Errno, Fail, OpenFlags, Permission, SysResult};

pub enum Opened {
    Ready(OwnedFd),
    /// One end of a pipe or a pty, whose other end can tell when the last copy is closed.
    End(OwnedFd),
    /// A FIFO, whose other end has yet to be opened.
    Waiting(PendingFifo),
}

enum Found {
    Existing(Handle),
    Created(Arc<Node>, OwnedFd),
}

impl Walk<'_> {
    /// Precondition: `flags` is a combination that Linux accepts.
    pub fn open(self, path: &[u8], flags: OpenFlags, mode: u32) -> SysResult<Opened> {
        let (vfs, caller) = (self.vfs, self.caller);
        vfs.make_room(caller)?;
        let handle = if flags.contains(OpenFlags::CREAT) {
            match self.find_or_create(path, flags, mode)? {
                Found::Existing(handle) => handle,
                Found::Created(node, file) => {
                    vfs.inotify.opened(&node);
                    return Ok(Opened::Ready(file));
                }
            }
        } else {
            self.resolve(path, !flags.contains(OpenFlags::NOFOLLOW))?
        };
        if flags.contains(OpenFlags::DIRECTORY) && !handle.node.is_folder() {
            return Err(Errno::ENOTDIR.into());
        }
        if flags.contains(OpenFlags::PATH) {
            return vfs.open_path(&handle).map(Opened::Ready);
        }
        if flags.contains(OpenFlags::TMPFILE) {
            return vfs.open_unnamed(caller, &handle.node, flags, mode).map(Opened::Ready);
        }
        vfs.open_node(caller, &handle, flags).inspect(|_| vfs.inotify.opened(&handle.node))
    }

    /// A symlink that leads nowhere makes its target the file to create.
    fn find_or_create(mut self, path: &[u8], flags: OpenFlags, mode: u32) -> SysResult<Found> {
        let is_exclusive = flags.contains(OpenFlags::EXCL);
        let (mut start, mut path) = (self.start(), path.to_vec());
        loop {
            let last = self.parent_from(start, &path)?;
            if last.is_plain() && last.ends_in_slash {
                return Err(Errno::EISDIR.into());
            }
            let node = match self.step(&last.folder, last.name) {
                Err(fail) if fail.errno == Errno::ENOENT && last.is_plain() => {
                    return match self.vfs.create(self.caller, &last, NewNode::File(flags), mode) {
                        Ok((node, Some(file))) => Ok(Found::Created(node, file)),
                        Err(fail) if fail.errno != Errno::EEXIST || is_exclusive => Err(fail),
                        _ => Err(RETRY.into()),
                    };
                }
                found => found?,
            };
            if is_exclusive {
                return Err(Errno::EEXIST.into());
            }
            if node.kind != Kind::Link || flags.contains(OpenFlags::NOFOLLOW) {
                return Ok(Found::Existing(node.into()));
            }
            match self.follow(&node)? {
                Target::Path(target) => (start, path) = (last.folder, target),
                Target::Magic(handle) => return Ok(Found::Existing(handle)),
            }
        }
    }
}

impl Vfs {
    fn open_node(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let (node, wanted) = (&handle.node, flags.permission());
        match node.kind {
            Kind::Link => return Err(Errno::ELOOP.into()),
            Kind::Folder if wanted.contains(Permission::WRITE) || flags.contains(OpenFlags::CREAT) => {
                return Err(Errno::EISDIR.into());
            }
            _ => self.check_access(caller, node, wanted)?,
        }
        if flags.contains(OpenFlags::NOATIME) && !node.is_owned_by(&caller.credentials) {
            return Err(Errno::EPERM.into());
        }
        Ok(Opened::Ready(match &node.body {
            Body::File(_) => self.open_bytes(handle, flags)?,
            Body::Folder(_) => self.open_folder(node, flags)?.0,
            Body::Fifo(_) => return self.open_fifo(node, flags),
            Body::Device(device) => {
                let opened = self.open_device(caller, node, device, flags & STATUS_FLAGS)?;
                let is_pty =
                    Arc::ptr_eq(&node.volume, &self.ptys.volume) || !matches!(device, Device::Host(_));
                return Ok(if is_pty { Opened::End(opened) } else { Opened::Ready(opened) });
            }
            Body::GeneratedFile(generate) => self.open_generated(node, &generate(self, caller)?)?,
            Body::Foreign if node.kind == Kind::Fifo => {
                return self.reopen_pipe(handle, flags & STATUS_FLAGS).map(Opened::End);
            }
            Body::Inert if node.kind != Kind::Socket => {
                return Err(Fail::denied(Errno::EACCES, "host device"));
            }
            _ => return Err(Errno::ENXIO.into()),
        }))
    }

    /// The check that `access` makes, and `open` too.
    pub fn check_access(&self, caller: &Caller, node: &Arc<Node>, wanted: Permission) -> SysResult<()> {
        if wanted.contains(Permission::WRITE) && matches!(node.kind, Kind::File | Kind::Folder | Kind::Link) {
            node.volume.check_writable()?;
        }
        node.check_permission(&caller.credentials, wanted)
    }

    /// Opens a program for the loader to map.
    pub fn open_program(&self, caller: &Caller, handle: &Handle) -> SysResult<OwnedFd> {
        match handle.node.kind {
            Kind::Link => Err(Errno::ELOOP.into()),
            Kind::File => {
                handle.node.check_permission(&caller.credentials, Permission::EXECUTE)?;
                self.make_room(caller)?;
                self.open_bytes(handle, OpenFlags::RDONLY)
            }
            _ => Err(Errno::EACCES.into()),
        }
    }

    fn open_path(&self, handle: &Handle) -> SysResult<OwnedFd> {
        handle.node.meta.lock().has_stand_in = true;
        self.open_stand_in(&handle.node, Role::PathStandIn, OpenFlags::ACCESS_MODE)
    }

    fn open_generated(&self, node: &Arc<Node>, content: &[u8]) -> SysResult<OwnedFd> {
        let charge = Charge::of(&self.budget, content.len() as u64)?;
        let file = files::sealed_file("generated", content)?;
        self.open_files.insert(FileId::of(&files::stat(&file)?), node, Some(charge));
        Ok(file)
    }

    /// Serves `/dev/stdin` and the like. The new descriptor can do no more than the old.
    fn reopen_pipe(&self, handle: &Handle, flags: OpenFlags) -> SysResult<OwnedFd> {
        let held = handle.descriptor.as_ref().ok_or(Errno::ENXIO)?;
        let info = self.proc.descriptor_info(held.tid, held.fd)?;
        if info.ino != held.stat.ino || !info.flags.permission().contains(flags.permission()) {
            return Err(Errno::EACCES.into());
        }
        let pipe = self.proc.reopen(self.pin(handle)?.as_fd(), flags | OpenFlags::NONBLOCK)?;
        files::set_status_flags(&pipe, flags)?;
        Ok(pipe)
    }

    fn open_unnamed(
        &self,
        caller: &Caller,
        folder: &Arc<Node>,
        flags: OpenFlags,
        mode: u32,
    ) -> SysResult<OwnedFd> {
        self.check_access(caller, folder, Permission::WRITE | Permission::EXECUTE)?;
        let flags = flags & (STATUS_FLAGS | OpenFlags::EXCL | OpenFlags::TMPFILE | OpenFlags::DIRECTORY);
        let (mode, owner) = super::names::initial_attributes(caller, folder, Kind::File, mode);
        if let Some(layer) = folder.volume.written_layer() {
            let file = layer.create_file(
                folder.on_host(|layer, path| layer.locate(path))?.as_fd(),
                b".",
                flags,
                mode,
            )?;
            let file = self.count_host_file(file, true)?;
            let stat = files::stat(&file)?;
            let node = host_child(
                folder,
                format!("#{}", stat.ino).as_bytes(),
                &stat,
                Body::File(Mutex::new(Bytes::Host)),
            );
            self.open_files.insert(FileId::of(&stat), &node, None);
            return Ok(file);
        }
        let file = self.count_unnamed(self.store.create_unnamed(flags)?)?;
        let node = self.unnamed_node(&folder.volume, &file, mode, owner)?;
        node.set_place(folder, format!("#{}", node.ino).as_bytes());
        Ok(file)
    }

    pub fn create_memfd(&self, caller: &Caller, name: &[u8], flags: u32) -> SysResult<OwnedFd> {
        self.make_room(caller)?;
        let file = memfd_create(name, MFdFlags::from_bits_retain(flags) | MFdFlags::MFD_CLOEXEC)?;
        let file = self.count_memfd(file)?;
        let owner = (caller.credentials.user.file, caller.credentials.group.file);
        let node = self.unnamed_node(&self.scratch, &file, files::stat(&file)?.mode & 0o777, owner)?;
        node.set_place(&self.root, &[b"memfd:", name].concat());
        Ok(file)
    }

    fn unnamed_node(
        &self,
        volume: &Arc<super::volume::Volume>,
        file: &OwnedFd,
        mode: u32,
        owner: (u32, u32),
    ) -> SysResult<Arc<Node>> {
        let id = FileId::of(&files::stat(file)?);
        let node = Node::fresh(volume, Kind::File, mode, owner, Body::File(Mutex::new(Bytes::Unnamed(id))));
        node.meta.lock().stat.nlink = 0;
        self.open_files.insert(id, &node, None);
        Ok(node)
    }
}
