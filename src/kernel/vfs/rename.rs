//! Moves and exchanges names. A directory of an overlay's lower layer moves whole, and nothing is copied.

use std::sync::Arc;

use super::names::{ADD_OR_REMOVE, drop_name, prepare_change};
use super::{Caller, Dentry, Last};
use crate::kernel::abi::{Errno, Permission, RenameFlags, SysResult};

pub struct Rename<'a> {
    pub from: &'a Last<'a>,
    pub to: &'a Last<'a>,
    pub source: Arc<Dentry>,
    pub target: Option<Arc<Dentry>>,
    pub flags: RenameFlags,
}

impl Last<'_> {
    pub fn rename(&self, caller: &Caller, to: &Last, flags: RenameFlags) -> SysResult<()> {
        if !self.directory.shares_superblock_with(&to.directory) {
            return Err(Errno::EXDEV.into());
        }
        if !self.is_plain() || !to.is_plain() {
            let exists = self.is_plain() && flags.contains(RenameFlags::NOREPLACE);
            return Err(if exists { Errno::EEXIST } else { Errno::EBUSY }.into());
        }
        self.directory.superblock().check_writable()?;
        let names = self.directory.superblock().names.write();
        let source = self.directory.child(caller, self.name)?;
        let rename =
            Rename { from: self, to, source, target: to.directory.occupant(caller, to.name)?, flags };
        let result = rename.carry_out(caller);
        // A large file that was replaced is not to be freed under the lock.
        drop((names, rename));
        result
    }
}

impl Rename<'_> {
    pub fn is_exchange(&self) -> bool {
        self.flags.contains(RenameFlags::EXCHANGE)
    }

    /// The target, if it loses its name.
    pub fn replaced(&self) -> Option<&Arc<Dentry>> {
        self.target.as_ref().filter(|_| !self.is_exchange())
    }

    /// The source and, in an exchange, the target.
    pub fn moved(&self) -> impl Iterator<Item = &Arc<Dentry>> {
        [&self.source].into_iter().chain(self.target.as_ref().filter(|_| self.is_exchange()))
    }

    /// Renames an inode that the host knows nothing of, which cannot change places with one of the host's.
    pub fn commit_in_memory(&self, caller: &Caller) -> SysResult<()> {
        if self.moved().any(|dentry| dentry.inode.ops.writes_through()) {
            return Err(Errno::EINVAL.into());
        }
        if let Some(replaced) = self.replaced() {
            replaced.inode.ops.unlink(caller, replaced, self.to)?;
        }
        self.commit()
    }

    /// Moves the dentries.
    pub fn commit(&self) -> SysResult<()> {
        let subdirectories = |dentry: &Arc<Dentry>| i64::from(dentry.is_directory());
        let (source, target) = (subdirectories(&self.source), self.target.as_ref().map_or(0, subdirectories));
        self.moved().for_each(|dentry| dentry.modify(|_| ()));
        // The new name comes first, so that a lookup meanwhile finds one of the two.
        self.source.attach(&self.to.directory, self.to.name)?;
        match self.moved().nth(1) {
            Some(exchanged) => exchanged.attach(&self.from.directory, self.from.name)?,
            None => self.from.directory.detach(self.from.name)?,
        };
        self.to.touch(source - target);
        self.from.touch(if self.is_exchange() { target - source } else { -source });
        self.replaced().into_iter().for_each(drop_name);
        Ok(())
    }

    fn carry_out(&self, caller: &Caller) -> SysResult<()> {
        let (vfs, source) = (caller.vfs, &self.source);
        self.check_shape()?;
        let is_same =
            |it: &Arc<Dentry>| it.inode.ino == source.inode.ino && it.shares_superblock_with(source);
        if self.target.as_ref().is_some_and(is_same) {
            return Ok(());
        }
        self.check_rights(caller)?;
        if let Some(replaced) = self.replaced().filter(|replaced| replaced.is_directory())
            && !replaced.is_empty(caller)?
        {
            return Err(Errno::ENOTEMPTY.into());
        }
        let changed = [&self.from.directory, &self.to.directory, source];
        changed.into_iter().chain(&self.target).try_for_each(prepare_change)?;
        vfs.inotify.catch_up();
        source.inode.ops.rename(caller, self)?;
        // Only the inode remembers where it came from, and so which of its entries are hidden.
        self.moved().filter(|it| it.is_directory() && !vfs.hidden.is_empty()).for_each(|it| _ = it.pin());
        vfs.inotify.moved(self.from, self.to, source, self.replaced());
        if let Some(exchanged) = self.moved().nth(1) {
            vfs.inotify.moved(self.to, self.from, exchanged, None);
        }
        self.replaced().inspect(|replaced| vfs.open_files.retain_removed(caller, replaced));
        Ok(())
    }

    fn check_shape(&self) -> Result<(), Errno> {
        match &self.target {
            Some(_) if self.flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EEXIST),
            None if self.is_exchange() => return Err(Errno::ENOENT),
            Some(target) if self.is_exchange() && self.to.ends_in_slash && !target.is_directory() => {
                return Err(Errno::ENOTDIR);
            }
            _ => {}
        }
        if !self.source.is_directory()
            && (self.from.ends_in_slash || self.to.ends_in_slash && !self.is_exchange())
        {
            return Err(Errno::ENOTDIR);
        }
        if encloses(&self.source, &self.to.directory) {
            return Err(Errno::EINVAL);
        }
        if self.target.as_ref().is_some_and(|target| encloses(target, &self.from.directory)) {
            return Err(if self.is_exchange() { Errno::EINVAL } else { Errno::ENOTEMPTY });
        }
        Ok(())
    }

    fn check_rights(&self, caller: &Caller) -> SysResult<()> {
        let (from, to) = (self.from, self.to);
        from.check_removable(caller, &self.source, self.source.is_directory())?;
        match &self.target {
            Some(target) => {
                let like = if self.is_exchange() { target } else { &self.source };
                to.check_removable(caller, target, like.is_directory())?;
            }
            None => to.directory.check_permission(&caller.credentials, ADD_OR_REMOVE)?,
        }
        // A directory that changes parents has its `..` rewritten.
        for moved in
            self.moved().filter(|it| it.is_directory() && !Arc::ptr_eq(&from.directory, &to.directory))
        {
            moved.check_permission(&caller.credentials, Permission::WRITE)?;
        }
        from.check_not_mounted(caller).and_then(|()| to.check_not_mounted(caller))
    }
}

/// Whether `inner` is `directory` or lies below it.
fn encloses(directory: &Arc<Dentry>, inner: &Arc<Dentry>) -> bool {
    directory.is_directory() && inner.ancestors().any(|dentry| Arc::ptr_eq(&dentry, directory))
}
