//! Puts saved changes back into an overlay, before any guest runs.

use std::fs::{File, FileTimes};
use std::sync::Arc;

use crate::kernel::abi::{Cause, Errno, Fail, OpenFlags, SysResult, path};
use crate::kernel::vfs::{Caller, Dentry, FileType, Handle, Last, NewInode, Vfs, copy_sparse};
use crate::protocol::{Content, Entry};

/// Takes one entry for the mount at `at`. An error is a line for the user.
pub fn import(vfs: &Vfs, at: &[u8], entry: Entry) -> Result<(), String> {
    import_at(&vfs.as_supervisor(), at, &entry.path.to_bytes(), entry.content).map_err(|fail| {
        let cause = match (&fail.cause, fail.errno) {
            (Cause::Denied(rule), _) => rule,
            (_, Errno::ENOENT | Errno::ENOTDIR) => "its directory is hidden, or gone from the host",
            (_, Errno::EBUSY) => "another mount is in the way",
            (_, Errno::ENOSPC | Errno::EFBIG) => "disk limit",
            (_, errno) => errno.desc(),
        };
        format!("cannot restore {}: {cause}", entry.path)
    })
}

fn import_at(caller: &Caller, at: &[u8], path: &[u8], content: Content) -> SysResult<()> {
    let root = Arc::clone(caller.vfs.mounts.mounted_at(at)?);
    let mut names = path::components(path);
    let Some(name) = names.next_back() else { return fill(caller, root, content) };
    let found = names.try_fold(root, |directory, name| {
        let child = directory.child(caller, name)?;
        Last::new(directory, name).check_not_mounted(caller)?;
        if child.is_directory() { Ok(child) } else { Err(Fail::from(Errno::ENOTDIR)) }
    });
    let last = match found {
        // It went with a directory above it.
        Err(_) if matches!(content, Content::Gone) => return Ok(()),
        found => Last::new(found?, name),
    };
    if let Some(old) = last.directory.occupant(caller, name)? {
        last.check_not_mounted(caller)?;
        match (&content, old.kind()) {
            (Content::Directory { .. }, FileType::Directory) | (Content::File { .. }, FileType::Regular) => {
                return fill(caller, old, content);
            }
            _ => last.remove_subtree(&old)?,
        }
    }
    let (dentry, _) = match &content {
        Content::Directory { .. } => last.create(caller, NewInode::Directory, 0)?,
        Content::File { .. } => last.create(caller, NewInode::Regular(OpenFlags::WRONLY), 0)?,
        Content::Symlink { target } => last.create(caller, NewInode::Symlink(&target.to_bytes()), 0)?,
        Content::Gone | Content::Special | Content::Lost { .. } => return Ok(()),
    };
    let guest = caller.vfs.user;
    dentry.modify(|attributes| (attributes.stat.uid, attributes.stat.gid) = (guest.uid, guest.gid));
    fill(caller, dentry, content)
}

/// Gives an inode the entry's mode and, if it is a file, its bytes and time.
fn fill(caller: &Caller, dentry: Arc<Dentry>, content: Content) -> SysResult<()> {
    let handle = Handle::from(dentry);
    match content {
        Content::Directory { mode, .. } => handle.set_mode(caller, mode),
        Content::File { mode, modified, bytes } => {
            let file = File::from(handle.open_regular(caller, OpenFlags::WRONLY | OpenFlags::TRUNC)?);
            copy_sparse(&bytes.0.into(), &file, &mut 0, u64::MAX)?;
            file.set_times(FileTimes::new().set_modified(modified))?;
            handle.set_mode(caller, mode)
        }
        _ => Ok(()),
    }
}
