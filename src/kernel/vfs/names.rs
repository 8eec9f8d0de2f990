//! Adds and removes names. Checks come in Linux's order, since that decides the errno.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::Mutex;

use super::budget::{Charge, NAME_COST};
use super::file::{Bytes, STATUS_FLAGS, refuse_set_id};
use super::folder::{Cached, Folder, Key};
use super::host_layer::HostLayer;
use super::lookup::{host_child, weight_in_cache};
use super::node::{Body, FileId, Kind, Node};
use super::walk::Last;
use super::{Caller, Handle, Vfs};
use crate::host::{clock, files};
use crate::kernel::abi::{Errno, OpenFlags, Permission, SysResult};

const MAX_LINKS: u64 = 65000;
const ADD_OR_REMOVE: Permission = Permission::WRITE.union(Permission::EXECUTE);

#[derive(Clone, Copy)]
pub enum NewNode<'a> {
    /// Opened with these flags as it is made.
    File(OpenFlags),
    Folder,
    Link(&'a [u8]),
    Fifo,
    Socket,
}

impl NewNode<'_> {
    fn kind(self) -> Kind {
        match self {
            Self::File(_) => Kind::File,
            Self::Folder => Kind::Folder,
            Self::Link(_) => Kind::Link,
            Self::Fifo => Kind::Fifo,
            Self::Socket => Kind::Socket,
        }
    }
}

type Created = (Arc<Node>, Option<OwnedFd>);

impl Vfs {
    /// Returns the node and, for a regular file, its first descriptor.
    pub fn create(&self, caller: &Caller, last: &Last, new: NewNode, mode: u32) -> SysResult<Created> {
        let folder = &last.folder;
        let _names = folder.volume.names.lock();
        self.check_free(caller, last, new.kind())?;
        folder.check_permission(&caller.credentials, ADD_OR_REMOVE)?;
        let (mode, owner) = initial_attributes(caller, folder, new.kind(), mode);
        // FIFOs and sockets are the sandbox's own, even in a folder of the host.
        if let Some(layer) =
            host_that_takes(folder).filter(|_| !matches!(new, NewNode::Fifo | NewNode::Socket))
        {
            return self.create_on_host(caller, layer, last, new, mode);
        }
        let mut charge = Charge::of(&self.budget, NAME_COST)?;
        let mut opened = None;
        let body = match new {
            NewNode::File(flags) => {
                let (stored, file) = self.store.create_file(flags & STATUS_FLAGS)?;
                opened = Some((stored.id, file));
                Body::File(Mutex::new(Bytes::Stored(stored)))
            }
            NewNode::Folder => Folder::empty(),
            NewNode::Link(target) => {
                charge.grow(target.len() as u64)?;
                Body::Link(target.into())
            }
            NewNode::Fifo => Body::Fifo(Box::default()),
            NewNode::Socket => Body::Inert,
        };
        let node = Node::fresh(&folder.volume, new.kind(), mode, owner, body);
        node.meta.lock().charge = Some(charge);
        let file = opened.map(|(id, file)| {
            self.store.assign(id, &node);
            file
        });
        attach(last, &node)?;
        self.inotify.created(last, &node);
        Ok((node, file))
    }

    fn create_on_host(
        &self,
        caller: &Caller,
        layer: &HostLayer,
        last: &Last,
        new: NewNode,
        mode: u32,
    ) -> SysResult<Created> {
        self.count_cached(weight_in_cache(&last.folder));
        let parent = last.folder.on_host(|layer, path| layer.locate(path))?;
        match new {
            NewNode::File(flags) => {
                let file = layer.create_file(parent.as_fd(), last.name, flags & STATUS_FLAGS, mode)?;
                let file = self.count_host_file(file, true)?;
                let stat = files::stat(&file)?;
                let node = host_child(&last.folder, last.name, &stat, Body::File(Mutex::new(Bytes::Host)));
                self.open_files.insert(FileId::of(&stat), &node, None);
                remember(last, Some(&node))?;
                return Ok((node, Some(file)));
            }
            NewNode::Link(target) => layer.create_link(parent.as_fd(), last.name, target)?,
            _ => layer.create_folder(parent.as_fd(), last.name, mode)?,
        }
        Ok((self.child(caller, &last.folder, last.name)?, None))
    }

    pub fn link(&self, caller: &Caller, source: &Handle, last: &Last) -> SysResult<()> {
        let (node, folder) = (&source.node, &last.folder);
        let _names = folder.volume.names.lock();
        self.check_free(caller, last, Kind::File)?;
        if !node.shares_volume_with(folder) || matches!(node.body, Body::Foreign) {
            return Err(Errno::EXDEV.into());
        }
        folder.check_permission(&caller.credentials, ADD_OR_REMOVE)?;
        if node.is_folder() {
            return Err(Errno::EPERM.into());
        }
        if let Some(layer) = host_that_takes(folder).filter(|_| node.origin.is_some()) {
            refuse_set_id(node)?;
            let parent = folder.on_host(|layer, path| layer.locate(path))?;
            layer.link(self.locate_on_host(source)?.as_fd(), parent.as_fd(), last.name)?;
            return self.child(caller, folder, last.name).map(drop);
        }
        if node.meta.lock().stat.nlink >= MAX_LINKS {
            return Err(Errno::EMLINK.into());
        }
        if node.is_removed() {
            self.name_unnamed(source)?;
        }
        node.meta.lock().charge.get_or_insert_with(|| Charge::new(&self.budget)).grow(NAME_COST)?;
        node.change(|meta| meta.stat.nlink += 1);
        attach(last, node)?;
        self.inotify.linked(last, node);
        Ok(())
    }

    /// The kernel allows this only for a file that `O_TMPFILE` made.
    fn name_unnamed(&self, source: &Handle) -> SysResult<()> {
        let Body::File(bytes) = &source.node.body else { return Err(Errno::ENOENT.into()) };
        let mut bytes = bytes.lock();
        let Bytes::Unnamed(id) = *bytes else { return Err(Errno::ENOENT.into()) };
        *bytes = Bytes::Stored(self.store.adopt(&self.proc, self.pin_file(source, id)?.as_fd())?);
        self.store.assign(id, &source.node);
        Ok(())
    }

    pub fn unlink(&self, caller: &Caller, last: &Last) -> SysResult<()> {
        if !last.is_plain() {
            return Err(Errno::EISDIR.into());
        }
        self.remove(caller, last, false)
    }

    pub fn remove_folder(&self, caller: &Caller, last: &Last) -> SysResult<()> {
        match last.name {
            b"" => Err(Errno::EBUSY.into()),
            b"." => Err(Errno::EINVAL.into()),
            b".." => Err(Errno::ENOTEMPTY.into()),
            _ => self.remove(caller, last, true),
        }
    }

    fn remove(&self, caller: &Caller, last: &Last, expects_folder: bool) -> SysResult<()> {
        let folder = &last.folder;
        folder.volume.check_writable()?;
        // Removing must work even when the table is full, since it adds little and frees more.
        let _ = self.make_room(caller);
        let _names = folder.volume.names.lock();
        let node = self.child(caller, folder, last.name)?;
        if last.ends_in_slash && !expects_folder {
            return Err(if node.is_folder() { Errno::EISDIR } else { Errno::ENOTDIR }.into());
        }
        check_removable(caller, folder, &node, expects_folder)?;
        check_not_mounted(folder, &node)?;
        if expects_folder && !self.is_empty(caller, &node)? {
            return Err(Errno::ENOTEMPTY.into());
        }
        self.inotify.catch_up();
        remove_from_host(last, &node)?;
        detach(last, &node)?;
        self.drop_link(&node);
        self.inotify.removed(last, &node);
        Ok(())
    }

    /// Accounts for a name that `node` has lost.
    pub(super) fn drop_link(&self, node: &Arc<Node>) {
        let is_last = {
            let mut meta = node.meta.lock();
            // Each name of a host file is a node of its own.
            let is_only_name = node.is_folder() || node.origin.is_some() && meta.charge.is_none();
            meta.stat.nlink = if is_only_name { 0 } else { meta.stat.nlink.saturating_sub(1) };
            meta.stat.ctime = clock::wall_time();
            if let Some(charge) = &mut meta.charge {
                charge.shrink(NAME_COST);
            }
            meta.stat.nlink == 0
        };
        if is_last {
            self.release_bytes(node);
        }
    }

    fn check_free(&self, caller: &Caller, last: &Last, kind: Kind) -> SysResult<()> {
        if !last.is_plain() || self.occupant(caller, &last.folder, last.name)?.is_some() {
            return Err(Errno::EEXIST.into());
        }
        if last.ends_in_slash && kind != Kind::Folder {
            return Err(Errno::ENOENT.into());
        }
        last.folder.volume.check_writable()
    }
}

/// The layer that a change to this folder is written through to, if any.
pub(super) fn host_that_takes(folder: &Node) -> Option<&HostLayer> {
    folder.volume.written_layer().filter(|_| folder.origin.is_some())
}

/// The mode and owner of a new node.
pub(super) fn initial_attributes(caller: &Caller, folder: &Node, kind: Kind, mode: u32) -> (u32, (u32, u32)) {
    let credentials = &caller.credentials;
    let parent = folder.meta.lock().stat;
    let inherited = parent.mode & libc::S_ISGID;
    let gid = if inherited == 0 { credentials.group.file } else { parent.gid };
    let may_set_gid = credentials.is_root() || credentials.is_in_group(gid) || mode & libc::S_IXGRP == 0;
    let mode = match kind {
        Kind::Link => 0o777,
        Kind::Folder => mode & 0o1777 & !caller.umask | inherited,
        _ if may_set_gid => mode & 0o7777 & !caller.umask,
        _ => mode & 0o5777 & !caller.umask,
    };
    (mode, (credentials.user.file, gid))
}

pub(super) fn check_removable(
    caller: &Caller,
    folder: &Arc<Node>,
    node: &Node,
    expects_folder: bool,
) -> SysResult<()> {
    let credentials = &caller.credentials;
    folder.check_permission(credentials, ADD_OR_REMOVE)?;
    let is_sticky = folder.meta.lock().stat.mode & libc::S_ISVTX != 0;
    if is_sticky && !folder.is_owned_by(credentials) && !node.is_owned_by(credentials) {
        return Err(Errno::EPERM.into());
    }
    match (expects_folder, node.is_folder()) {
        (true, false) => Err(Errno::ENOTDIR.into()),
        (false, true) => Err(Errno::EISDIR.into()),
        _ => Ok(()),
    }
}

pub(super) fn check_not_mounted(folder: &Node, node: &Node) -> SysResult<()> {
    if node.shares_volume_with(folder) { Ok(()) } else { Err(Errno::EBUSY.into()) }
}

pub(super) fn remove_from_host(last: &Last, node: &Node) -> SysResult<()> {
    if host_that_takes(&last.folder).is_none() || node.origin.is_none() {
        return Ok(());
    }
    let how = if node.is_folder() { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
    Ok(unlinkat(last.folder.on_host(|layer, path| layer.locate(path))?, last.name, how)?)
}

/// Puts `node` under a name, in place of whatever had it.
pub(super) fn attach(last: &Last, node: &Arc<Node>) -> SysResult<()> {
    node.set_place(&last.folder, last.name);
    if host_that_takes(&last.folder).is_some() && node.origin.is_some() {
        remember(last, Some(node))?;
    } else {
        last.folder.folder()?.entries.lock().put(last.name, Arc::clone(node));
    }
    touch(&last.folder, i64::from(node.is_folder()));
    Ok(())
}

pub(super) fn detach(last: &Last, node: &Node) -> SysResult<()> {
    match host_that_takes(&last.folder) {
        Some(_) => remember(last, None)?,
        None => last.folder.folder()?.entries.lock().delete(last.name),
    }
    touch(&last.folder, -i64::from(node.is_folder()));
    Ok(())
}

/// Records what the host now has under a name.
fn remember(last: &Last, node: Option<&Arc<Node>>) -> SysResult<()> {
    let key = Key::new(last.name);
    let mut entries = last.folder.folder()?.entries.lock();
    entries.forget(&key);
    entries.cached.insert(key.name, Cached { node: node.cloned(), checked_at: clock::coarse_millis() });
    Ok(())
}

/// Marks a folder as modified, with `subfolders` more than before.
pub(super) fn touch(folder: &Arc<Node>, subfolders: i64) {
    folder.change(|meta| {
        meta.stat.mtime = meta.stat.ctime;
        // Some host filesystems do not count subfolders, and say 1.
        if meta.stat.nlink >= 2 {
            meta.stat.nlink = meta.stat.nlink.saturating_add_signed(subfolders).max(2);
        }
    });
}
