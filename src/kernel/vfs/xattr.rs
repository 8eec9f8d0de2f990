//! Extended attributes. Only the `user.` ones exist, and only in the sandbox: the host's are not shown.

use super::budget::Charge;
use super::node::Kind;
use super::{Caller, Handle, Vfs};
use crate::kernel::abi::{Errno, Permission, SysResult};

/// Keeps the list of names within what `listxattr` can return.
const MAX_ATTRIBUTES: usize = 255;
const ENTRY_COST: u64 = 64;

impl Vfs {
    pub fn get_xattr(&self, caller: &Caller, handle: &Handle, name: &[u8]) -> SysResult<Vec<u8>> {
        check_namespace(name, Errno::ENODATA)?;
        handle.node.check_permission(&caller.credentials, Permission::READ)?;
        let meta = handle.node.meta.lock();
        Ok(meta.xattrs.iter().find(|(known, _)| **known == *name).ok_or(Errno::ENODATA)?.1.to_vec())
    }

    /// Every name, each with its terminator.
    pub fn list_xattrs(&self, handle: &Handle) -> Vec<u8> {
        handle.node.meta.lock().xattrs.iter().flat_map(|(name, _)| name.iter().copied().chain([0])).collect()
    }

    /// Removes the attribute if there is no `value`. `flags` are those of `setxattr`.
    pub fn set_xattr(
        &self,
        caller: &Caller,
        handle: &Handle,
        name: &[u8],
        value: Option<&[u8]>,
        flags: i32,
    ) -> SysResult<()> {
        let node = &handle.node;
        node.volume.check_writable()?;
        check_namespace(name, Errno::EPERM)?;
        if !matches!(node.kind, Kind::File | Kind::Folder) {
            return Err(Errno::EPERM.into());
        }
        node.check_permission(&caller.credentials, Permission::WRITE)?;
        if node.volume.written_layer().is_some() {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let cost = |value: &[u8]| ENTRY_COST + (name.len() + value.len()) as u64;
        {
            let meta = &mut *node.meta.lock();
            let index = meta.xattrs.iter().position(|(known, _)| **known == *name);
            match index {
                Some(_) if flags & libc::XATTR_CREATE != 0 => return Err(Errno::EEXIST.into()),
                None if flags & libc::XATTR_REPLACE != 0 || value.is_none() => {
                    return Err(Errno::ENODATA.into());
                }
                None if meta.xattrs.len() >= MAX_ATTRIBUTES => return Err(Errno::ENOSPC.into()),
                _ => {}
            }
            let charge = meta.charge.get_or_insert_with(|| Charge::new(&self.budget));
            charge.grow(value.map_or(0, cost))?;
            charge.shrink(index.map_or(0, |index| cost(&meta.xattrs.remove(index).1)));
            meta.xattrs.extend(value.map(|value| (name.into(), value.into())));
        }
        node.change(|_| ());
        self.inotify.attributes_changed(node);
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
