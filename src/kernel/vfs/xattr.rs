//! Extended attributes. Only the `user.` ones exist, and only in the sandbox: the host's are not shown.

use super::{Caller, Change, Charge, FileType, Handle};
use crate::kernel::abi::{Errno, Permission, SysResult};

/// Keeps the list of names within what `listxattr` can return.
const MAX_ATTRIBUTES: usize = 255;
const ENTRY_COST: u64 = 64;

impl Handle {
    pub fn get_xattr(&self, caller: &Caller, name: &[u8]) -> SysResult<Vec<u8>> {
        check_namespace(name, Errno::ENODATA)?;
        self.dentry.check_permission(&caller.credentials, Permission::READ)?;
        let attributes = self.inode().attributes.lock();
        Ok(attributes.xattrs.iter().find(|(known, _)| **known == *name).ok_or(Errno::ENODATA)?.1.to_vec())
    }

    /// Every name, each with its terminator.
    pub fn list_xattrs(&self) -> Vec<u8> {
        self.inode()
            .attributes
            .lock()
            .xattrs
            .iter()
            .flat_map(|(name, _)| name.iter().copied().chain([0]))
            .collect()
    }

    /// Removes the attribute if there is no `value`. `flags` are those of `setxattr`.
    pub fn set_xattr(&self, caller: &Caller, name: &[u8], value: Option<&[u8]>, flags: i32) -> SysResult<()> {
        let dentry = &self.dentry;
        dentry.superblock().check_writable()?;
        check_namespace(name, Errno::EPERM)?;
        if !matches!(dentry.kind(), FileType::Regular | FileType::Directory) {
            return Err(Errno::EPERM.into());
        }
        dentry.check_permission(&caller.credentials, Permission::WRITE)?;
        dentry.inode.ops.change(caller, self, Change::Xattr)?;
        let cost = |value: &[u8]| ENTRY_COST + (name.len() + value.len()) as u64;
        {
            let attributes = &mut *dentry.inode.attributes.lock();
            let index = attributes.xattrs.iter().position(|(known, _)| **known == *name);
            match index {
                Some(_) if flags & libc::XATTR_CREATE != 0 => return Err(Errno::EEXIST.into()),
                None if flags & libc::XATTR_REPLACE != 0 || value.is_none() => {
                    return Err(Errno::ENODATA.into());
                }
                None if attributes.xattrs.len() >= MAX_ATTRIBUTES => return Err(Errno::ENOSPC.into()),
                _ => {}
            }
            let charge = attributes.charge.get_or_insert_with(|| Charge::new(&caller.vfs.budget));
            charge.grow(value.map_or(0, cost))?;
            charge.shrink(index.map_or(0, |index| cost(&attributes.xattrs.remove(index).1)));
            attributes.xattrs.extend(value.map(|value| (name.into(), value.into())));
        }
        dentry.modify(|_| ());
        caller.vfs.inotify.attributes_changed(dentry);
        Ok(())
    }
}

/// `privileged` is the error for the namespaces that need a capability.
fn check_namespace(name: &[u8], privileged: Errno) -> Result<(), Errno> {
    match name.strip_prefix(b"user.") {
        Some(b"") => Err(Errno::EINVAL),
        Some(_) => Ok(()),
        None if name.starts_with(b"trusted.") || name.starts_with(b"security.") => Err(privileged),
        None => Err(Errno::EOPNOTSUPP),
    }
}
