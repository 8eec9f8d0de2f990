//! Adds and removes names. Checks come in Linux's order, since that decides the errno.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::dentry::State;
use super::{
    Caller, Create, Created, Dentry, FileType, Handle, Inode, Last, NAME_COST, NewInode, STATUS_FLAGS,
};
use crate::kernel::abi::{Errno, OpenFlags, Permission, SysResult};
use crate::kernel::counter::Charge;

const MAX_LINKS: u64 = 65000;
pub(super) const ADD_OR_REMOVE: Permission = Permission::WRITE.union(Permission::EXECUTE);

impl Last<'_> {
    /// Returns the dentry and, for a regular file, its first descriptor.
    pub fn create(
        &self,
        caller: &Caller,
        new: NewInode,
        mode: u32,
    ) -> SysResult<(Arc<Dentry>, Option<OwnedFd>)> {
        let (vfs, directory) = (caller.vfs, &self.directory);
        let _names = self.lock_directory();
        self.check_free(caller, new.kind())?;
        directory.check_permission(&caller.credentials, ADD_OR_REMOVE)?;
        prepare_change(directory)?;
        let Created { inode, file } = self.create_inode(caller, new, mode)?;
        let dentry = self.add_dentry(caller, &inode)?;
        file.iter().for_each(|(id, _)| vfs.open_files.insert(*id, &dentry));
        vfs.inotify.created(self, &dentry);
        Ok((dentry, file.map(|(_, file)| file)))
    }

    /// Makes the file of an `O_TMPFILE` in the directory.
    pub(super) fn create_unnamed(&self, caller: &Caller, flags: OpenFlags, mode: u32) -> SysResult<OwnedFd> {
        self.directory.check_access(&caller.credentials, ADD_OR_REMOVE)?;
        let flags = flags & (STATUS_FLAGS | OpenFlags::EXCL | OpenFlags::TMPFILE | OpenFlags::DIRECTORY);
        let Created { inode, file } = self.create_inode(caller, NewInode::Regular(flags), mode)?;
        inode.attributes.lock().is_linkable = !flags.contains(OpenFlags::EXCL);
        let (name, charge) = (format!("#{}", inode.ino), charge_for_name(caller, &inode)?);
        let (id, file) = file.ok_or(Errno::EOPNOTSUPP)?;
        caller.vfs.open_files.insert(id, &Dentry::unlinked(inode, &self.directory, name.as_bytes(), charge));
        Ok(file)
    }

    /// Gives `source` this name too.
    pub fn link(&self, caller: &Caller, source: &Handle) -> SysResult<()> {
        let (inode, directory) = (source.inode(), &self.directory);
        let _names = directory.superblock().names.write();
        self.check_free(caller, FileType::Regular)?;
        if !source.dentry.shares_superblock_with(directory) || inode.ops.is_foreign() {
            return Err(Errno::EXDEV.into());
        }
        directory.check_permission(&caller.credentials, ADD_OR_REMOVE)?;
        if source.dentry.is_directory() {
            return Err(Errno::EPERM.into());
        }
        prepare_change(directory)?;
        inode.ops.link(caller, source, self)?;
        if inode.ops.writes_through() {
            // Each name of a host file has an inode of its own, which the lookup makes.
            return directory.child(caller, self.name).map(drop);
        }
        match &*inode.attributes.lock() {
            attributes if attributes.names == 0 && !attributes.is_linkable => {
                return Err(Errno::ENOENT.into());
            }
            attributes if attributes.stat.nlink >= MAX_LINKS => return Err(Errno::EMLINK.into()),
            _ => {}
        }
        let dentry = self.add_dentry(caller, inode)?;
        source.dentry.modify(|attributes| {
            attributes.names += 1;
            attributes.stat.nlink += 1;
            attributes.is_linkable = false;
        });
        caller.vfs.inotify.linked(self, &dentry);
        Ok(())
    }

    pub fn unlink(&self, caller: &Caller) -> SysResult<()> {
        if self.is_plain() { self.remove(caller, false).map(drop) } else { Err(Errno::EISDIR.into()) }
    }

    pub fn remove_directory(&self, caller: &Caller) -> SysResult<()> {
        match self.name {
            b"" => Err(Errno::EBUSY.into()),
            b"." => Err(Errno::EINVAL.into()),
            b".." => Err(Errno::ENOTEMPTY.into()),
            _ => self.remove(caller, true).map(drop),
        }
    }

    /// Returns the dentry, so that a large file is not freed under the lock.
    fn remove(&self, caller: &Caller, expects_directory: bool) -> SysResult<Arc<Dentry>> {
        let (vfs, directory) = (caller.vfs, &self.directory);
        directory.superblock().check_writable()?;
        // Nothing may be added to a directory that has been found empty.
        let _all_names = expects_directory.then(|| directory.superblock().names.write());
        let _names = (!expects_directory).then(|| self.lock_directory());
        let dentry = directory.child(caller, self.name)?;
        if self.ends_in_slash && !expects_directory {
            return Err(if dentry.is_directory() { Errno::EISDIR } else { Errno::ENOTDIR }.into());
        }
        self.check_removable(caller, &dentry, expects_directory)?;
        self.check_not_mounted(caller)?;
        if expects_directory && !dentry.is_empty(caller)? {
            return Err(Errno::ENOTEMPTY.into());
        }
        prepare_change(directory)?;
        vfs.inotify.catch_up();
        dentry.inode.ops.unlink(caller, &dentry, self)?;
        self.remove_subtree(&dentry)?;
        vfs.inotify.removed(self, &dentry);
        vfs.open_files.retain_removed(caller, &dentry);
        Ok(dentry)
    }

    /// Takes `dentry`, which has this name, out of the tree with all that is below it. Checks nothing.
    pub fn remove_subtree(&self, dentry: &Arc<Dentry>) -> SysResult<()> {
        // The cache may have let go of the dentry, and then it would leave no whiteout.
        _ = prepare_change(dentry);
        self.directory.detach(self.name)?;
        self.touch(-i64::from(dentry.is_directory()));
        drop_name(dentry);
        Ok(())
    }

    /// For a change that concerns no other directory.
    fn lock_directory(&self) -> impl Sized {
        (self.directory.superblock().names.read(), self.directory.names.lock())
    }

    fn create_inode(&self, caller: &Caller, new: NewInode, mode: u32) -> SysResult<Created> {
        let (credentials, parent) = (&caller.credentials, self.directory.inode.stat());
        let inherited = parent.mode & libc::S_ISGID;
        let gid = if inherited == 0 { credentials.group.file } else { parent.gid };
        let may_set_gid = credentials.is_root() || credentials.is_in_group(gid) || mode & libc::S_IXGRP == 0;
        let mode = match new {
            NewInode::Symlink(_) => 0o777,
            NewInode::Directory => mode & 0o1777 & !caller.umask | inherited,
            _ if may_set_gid => mode & 0o7777 & !caller.umask,
            _ => mode & 0o5777 & !caller.umask,
        };
        let owner = (credentials.user.file, gid);
        self.directory.inode.ops.create(&Create { caller, at: self, new, mode, owner })
    }

    fn add_dentry(&self, caller: &Caller, inode: &Arc<Inode>) -> SysResult<Arc<Dentry>> {
        let dentry = Dentry::new(Arc::clone(inode), None, b"", charge_for_name(caller, inode)?);
        if inode.ops.writes_through() {
            super::dcache::count_cached(caller.vfs, self.directory.weight_of_child());
        }
        // A lookup on another thread may have found the host's new file first.
        dentry.attach(&self.directory, self.name)?.inspect(Dentry::invalidate);
        self.touch(i64::from(dentry.is_directory()));
        Ok(dentry)
    }

    /// Marks the directory as modified, with `subdirectories` more than before.
    pub(super) fn touch(&self, subdirectories: i64) {
        self.directory.modify(|attributes| {
            let stat = &mut attributes.stat;
            stat.mtime = stat.ctime;
            // Some host filesystems do not count subdirectories, and say 1.
            if stat.nlink >= 2 {
                stat.nlink = stat.nlink.saturating_add_signed(subdirectories).max(2);
            }
        });
    }

    fn check_free(&self, caller: &Caller, kind: FileType) -> SysResult<()> {
        if !self.is_plain() || self.directory.occupant(caller, self.name)?.is_some() {
            return Err(Errno::EEXIST.into());
        }
        if self.ends_in_slash && kind != FileType::Directory {
            return Err(Errno::ENOENT.into());
        }
        self.directory.superblock().check_writable()
    }

    pub(super) fn check_removable(
        &self,
        caller: &Caller,
        dentry: &Dentry,
        expects_directory: bool,
    ) -> SysResult<()> {
        let (credentials, directory) = (&caller.credentials, &self.directory);
        directory.check_permission(credentials, ADD_OR_REMOVE)?;
        let is_sticky = directory.inode.stat().mode & libc::S_ISVTX != 0;
        if is_sticky && !directory.is_owned_by(credentials) && !dentry.is_owned_by(credentials) {
            return Err(Errno::EPERM.into());
        }
        match (expects_directory, dentry.is_directory()) {
            (true, false) => Err(Errno::ENOTDIR.into()),
            (false, true) => Err(Errno::EISDIR.into()),
            _ => Ok(()),
        }
    }

    pub fn check_not_mounted(&self, caller: &Caller) -> SysResult<()> {
        caller.vfs.mounts.root_in(&self.directory, self.name).map_or(Ok(()), |_| Err(Errno::EBUSY.into()))
    }
}

/// Pins a dentry if it is about to be the only record of a change.
pub(super) fn prepare_change(dentry: &Arc<Dentry>) -> SysResult<()> {
    if dentry.inode.ops.writes_through() || dentry.pin() { Ok(()) } else { Err(Errno::ENOENT.into()) }
}

/// A dentry that is only a cache of the host's costs nothing, since it can be dropped.
fn charge_for_name(caller: &Caller, inode: &Inode) -> SysResult<Option<Charge>> {
    (!inode.ops.writes_through()).then(|| caller.vfs.budget.charge(NAME_COST)).transpose()
}

/// For a dentry that the guest has taken out of its directory.
pub(super) fn drop_name(dentry: &Arc<Dentry>) {
    dentry.set_state(State::Unlinked);
    dentry.drop_children();
    dentry.inode.drop_link();
}
