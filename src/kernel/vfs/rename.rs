//! Moves and exchanges names. A folder from a host layer moves whole, and nothing is copied.

use std::sync::Arc;

use super::names::{
    attach, check_not_mounted, check_removable, detach, host_that_takes, remove_from_host, touch,
};
use super::node::Node;
use super::walk::Last;
use super::{Caller, Vfs};
use crate::kernel::abi::{Errno, Permission, RenameFlags, SysResult};

struct Move<'a> {
    from: &'a Last<'a>,
    to: &'a Last<'a>,
    source: Arc<Node>,
    target: Option<Arc<Node>>,
    flags: RenameFlags,
}

impl Vfs {
    pub fn rename(&self, caller: &Caller, from: &Last, to: &Last, flags: RenameFlags) -> SysResult<()> {
        if !from.folder.shares_volume_with(&to.folder) {
            return Err(Errno::EXDEV.into());
        }
        if !from.is_plain() || !to.is_plain() {
            let exists = from.is_plain() && flags.contains(RenameFlags::NOREPLACE);
            return Err(if exists { Errno::EEXIST } else { Errno::EBUSY }.into());
        }
        from.folder.volume.check_writable()?;
        let _ = self.make_room(caller);
        let _names = from.folder.volume.names.lock();
        let source = self.child(caller, &from.folder, from.name)?;
        let target = self.occupant(caller, &to.folder, to.name)?;
        let planned = Move { from, to, source, target, flags };
        planned.check_shape()?;
        if planned.target.as_ref().is_some_and(|target| {
            target.ino == planned.source.ino && target.shares_volume_with(&planned.source)
        }) {
            return Ok(());
        }
        planned.check_rights(caller)?;
        let replaced = planned.target.as_ref().filter(|_| !planned.is_exchange());
        if let Some(target) = replaced.filter(|target| target.is_folder())
            && !self.is_empty(caller, target)?
        {
            return Err(Errno::ENOTEMPTY.into());
        }
        self.inotify.catch_up();
        planned.carry_out(!self.hidden.is_empty())?;
        if let Some(target) = replaced {
            self.drop_link(target);
        }
        self.inotify.moved(from, to, &planned.source, replaced.map(Arc::as_ref));
        if let Some(target) = planned.target.as_ref().filter(|_| planned.is_exchange()) {
            self.inotify.moved(to, from, target, None);
        }
        Ok(())
    }
}

impl Move<'_> {
    fn is_exchange(&self) -> bool {
        self.flags.contains(RenameFlags::EXCHANGE)
    }

    fn check_shape(&self) -> Result<(), Errno> {
        match &self.target {
            Some(_) if self.flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EEXIST),
            None if self.is_exchange() => return Err(Errno::ENOENT),
            Some(target) if self.is_exchange() && self.to.ends_in_slash && !target.is_folder() => {
                return Err(Errno::ENOTDIR);
            }
            _ => {}
        }
        if !self.source.is_folder()
            && (self.from.ends_in_slash || self.to.ends_in_slash && !self.is_exchange())
        {
            return Err(Errno::ENOTDIR);
        }
        if encloses(&self.source, &self.to.folder) {
            return Err(Errno::EINVAL);
        }
        if self.target.as_ref().is_some_and(|target| encloses(target, &self.from.folder)) {
            return Err(if self.is_exchange() { Errno::EINVAL } else { Errno::ENOTEMPTY });
        }
        Ok(())
    }

    fn check_rights(&self, caller: &Caller) -> SysResult<()> {
        let (from, to) = (&self.from.folder, &self.to.folder);
        check_removable(caller, from, &self.source, self.source.is_folder())?;
        match &self.target {
            Some(target) => {
                let like = if self.is_exchange() { target } else { &self.source };
                check_removable(caller, to, target, like.is_folder())?;
            }
            None => to.check_permission(&caller.credentials, Permission::WRITE | Permission::EXECUTE)?,
        }
        // A folder that changes parents has its `..` rewritten.
        for node in self.moved().filter(|node| node.is_folder() && !Arc::ptr_eq(from, to)) {
            node.check_permission(&caller.credentials, Permission::WRITE)?;
        }
        check_not_mounted(from, &self.source)?;
        self.target.as_ref().map_or(Ok(()), |target| check_not_mounted(to, target))
    }

    fn moved(&self) -> impl Iterator<Item = &Arc<Node>> {
        [&self.source].into_iter().chain(self.target.as_ref().filter(|_| self.is_exchange()))
    }

    fn carry_out(&self, hides_names: bool) -> SysResult<()> {
        let _moving = match host_that_takes(&self.from.folder) {
            Some(layer) if self.source.origin.is_some() => {
                if self.moved().any(|node| node.origin.is_none()) {
                    return Err(Errno::EINVAL.into());
                }
                let locate = |last: &Last| last.folder.on_host(|layer, path| layer.locate(path));
                let (from, to) = (locate(self.from)?, locate(self.to)?);
                let moving = layer.moves.write();
                let flags = nix::fcntl::RenameFlags::from_bits_retain(self.flags.bits());
                nix::fcntl::renameat2(from, self.from.name, to, self.to.name, flags)?;
                Some(moving)
            }
            Some(_) if self.moved().any(|node| node.origin.is_some()) => return Err(Errno::EINVAL.into()),
            _ => {
                self.target.as_ref().map_or(Ok(()), |target| remove_from_host(self.to, target))?;
                None
            }
        };
        for node in self.moved() {
            node.change(|_| ());
        }
        // The new name comes first, so that a lookup meanwhile finds one of the two.
        attach(self.to, &self.source)?;
        if let Some(target) = &self.target {
            touch(&self.to.folder, -i64::from(target.is_folder()));
        }
        match self.target.as_ref().filter(|_| self.is_exchange()) {
            Some(target) => {
                attach(self.from, target)?;
                touch(&self.from.folder, -i64::from(self.source.is_folder()));
            }
            None => detach(self.from, &self.source)?,
        }
        // Only the node remembers where it came from, and so which of its entries are hidden.
        self.moved().filter(|node| hides_names && node.is_folder()).for_each(Node::keep_in_tree);
        Ok(())
    }
}

/// Whether `inner` is `folder` or lies below it.
fn encloses(folder: &Arc<Node>, inner: &Arc<Node>) -> bool {
    folder.is_folder()
        && std::iter::successors(Some(Arc::clone(inner)), |node| node.parent())
            .any(|node| Arc::ptr_eq(&node, folder))
}
