//! Extended attributes. Only the `user.` ones exist, and only in the sandbox: the host's are not shown.

use super::{Caller, Change, FileType, Handle};
use crate::kernel::abi::{Errno, Fail, Permission, SysResult};

/// Keeps the list of names within what `listxattr` can return.
const MAX_ATTRIBUTES: usize = 255;
const ENTRY_COST: u64 = 64;

impl Handle {
    pub fn get_xattr(&self, caller: &Caller, name: &[u8]) -> SysResult<Vec<u8>> {
        check_namespace(name, Errno::ENODATA)?;
        self.dentry.check_permission(&caller.credentials, Permission::READ)?;
        let attributes = self.inode().attributes.lock();
        Ok(attributes.xattrs.iter().find(|(known, ..)| **known == *name).ok_or(Errno::ENODATA)?.1.to_vec())
    }

    /// Every name, each with its terminator.
    pub fn list_xattrs(&self) -> Vec<u8> {
        let attributes = self.inode().attributes.lock();
        attributes.xattrs.iter().flat_map(|(name, ..)| name.iter().copied().chain([0])).collect()
    }

    /// Removes the attribute if there is no `value`. `flags` are those of `setxattr`.
    pub fn set_xattr(&self, caller: &Caller, name: &[u8], value: Option<&[u8]>, flags: i32) -> SysResult<()> {
        let dentry = &self.dentry;
        dentry.superblock().check_writable()?;
        if name.starts_with(b"system.posix_acl_") {
            return Err(Fail::unimplemented(Errno::EOPNOTSUPP));
        }
        check_namespace(name, Errno::EPERM)?;
        if !matches!(dentry.kind(), FileType::Regular | FileType::Directory) {
            return Err(Errno::EPERM.into());
        }
        dentry.check_permission(&caller.credentials, Permission::WRITE)?;
        dentry.inode.ops.change(caller, self, Change::Xattr)?;
        let charge = |value: &[u8]| caller.vfs.budget.charge(ENTRY_COST + (name.len() + value.len()) as u64);
        {
            let attributes = &mut *dentry.inode.attributes.lock();
            let index = attributes.xattrs.iter().position(|(known, ..)| **known == *name);
            match index {
                Some(_) if flags & libc::XATTR_CREATE != 0 => return Err(Errno::EEXIST.into()),
                None if flags & libc::XATTR_REPLACE != 0 || value.is_none() => {
                    return Err(Errno::ENODATA.into());
                }
                None if attributes.xattrs.len() >= MAX_ATTRIBUTES => return Err(Errno::ENOSPC.into()),
                _ => {}
            }
            let new = value.map(|value| charge(value).map(|charge| (name.into(), value.into(), charge)));
            attributes.xattrs.extend(new.transpose()?);
            index.map(|index| attributes.xattrs.remove(index));
        }
        dentry.modify(|_| ());
        caller.vfs.inotify.attributes_changed(dentry, Change::Xattr);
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
