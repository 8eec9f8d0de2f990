//! Extended attributes. The guest can set only `user.` ones. An image's are shown, and the host's are not.

use super::{Caller, Change, FileType, Handle};
use crate::kernel::abi::{Errno, Fail, Permission, SysResult};
use crate::protocol::unpack_xattrs;

/// Keeps the list of names within what `listxattr` can return.
const MAX_ATTRIBUTES: usize = 255;
const ENTRY_COST: u64 = 64;

impl Handle {
    pub fn get_xattr(&self, caller: &Caller, name: &[u8]) -> SysResult<Vec<u8>> {
        if name.starts_with(b"user.") {
            self.dentry.check_permission(&caller.credentials, Permission::READ)?;
        }
        match visible(caller, &self.inode().packed_xattrs()?).find(|(known, _)| *known == name) {
            Some((_, value)) => Ok(value.to_vec()),
            None => Err(check_namespace(name, Errno::ENODATA).err().unwrap_or(Errno::ENODATA).into()),
        }
    }

    /// Every name, each with its terminator.
    pub fn list_xattrs(&self, caller: &Caller) -> SysResult<Vec<u8>> {
        let packed = self.inode().packed_xattrs()?;
        Ok(visible(caller, &packed).flat_map(|(name, _)| name.iter().copied().chain([0])).collect())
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
        let charged = |(name, value): (&[u8], &[u8])| {
            let charge = caller.vfs.budget.charge(ENTRY_COST + (name.len() + value.len()) as u64)?;
            SysResult::Ok((name.into(), value.into(), charge))
        };
        let initial = dentry.inode.ops.packed_xattrs()?;
        {
            let mut attributes = dentry.inode.attributes.lock();
            let xattrs = match &mut attributes.xattrs {
                Some(own) => own,
                none => none.insert(unpack_xattrs(&initial).map(charged).collect::<SysResult<_>>()?),
            };
            let index = xattrs.iter().position(|(known, ..)| **known == *name);
            match index {
                Some(_) if flags & libc::XATTR_CREATE != 0 => return Err(Errno::EEXIST.into()),
                None if flags & libc::XATTR_REPLACE != 0 || value.is_none() => {
                    return Err(Errno::ENODATA.into());
                }
                None if xattrs.len() >= MAX_ATTRIBUTES => return Err(Errno::ENOSPC.into()),
                _ => {}
            }
            xattrs.extend(value.map(|value| charged((name, value))).transpose()?);
            index.map(|index| xattrs.remove(index));
        }
        dentry.modify(|_| ());
        caller.vfs.inotify.attributes_changed(dentry, Change::Xattr);
        Ok(())
    }
}

fn visible<'a>(caller: &Caller, packed: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
    let is_root = caller.credentials.is_root();
    unpack_xattrs(packed).filter(move |(name, _)| is_root || !name.starts_with(b"trusted."))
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
