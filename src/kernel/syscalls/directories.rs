//! Listings, the working directory and the umask.

use std::ops::ControlFlow;
use std::os::fd::AsFd;

use super::stat::any_descriptor;
use super::{Call, Reply};
use crate::kernel::abi::{Addr, AtFlags, Errno, PathPtr, Permission, SysResult};
use crate::kernel::vfs::{Cursor, Handle};

/// The most that one call lists, however large its buffer.
const LISTING_LIMIT: usize = 256 << 10;
/// A record's inode number, position, length, type and terminator.
const RECORD_OVERHEAD: usize = 20;

pub fn getdents64(call: &Call, fd: i32, out: Addr, size: u32) -> SysResult<Reply> {
    list(call, fd, out, size, |body, kind, name| {
        body[0] = kind;
        body[1..=name.len()].copy_from_slice(name);
    })
}

/// `fill` puts a type and a name into the zeroed rest of a record.
pub(super) fn list(
    call: &Call,
    fd: i32,
    out: Addr,
    size: u32,
    fill: fn(&mut [u8], u8, &[u8]),
) -> SysResult<Reply> {
    let cursor = Cursor::of(&call.caller, fd)?;
    if let Some(trail) = &call.caller.trail {
        trail.borrow_mut().extend(cursor.directory.path());
    }
    let room = (size as usize).min(LISTING_LIMIT);
    let (mut records, mut position, mut is_full) = (Vec::new(), cursor.position, false);
    cursor.directory.list(&call.caller, cursor.position, |entry| {
        let length = (RECORD_OVERHEAD + entry.key.name.len()).next_multiple_of(8);
        let end = records.len() + length;
        is_full = end > room;
        if is_full {
            return ControlFlow::Break(());
        }
        position = entry.key.position;
        records.extend(entry.ino.to_ne_bytes());
        records.extend(position.to_ne_bytes());
        records.extend((length as u16).to_ne_bytes());
        let body = records.len();
        records.resize(end, 0);
        fill(&mut records[body..], entry.kind as u8, &entry.key.name);
        ControlFlow::Continue(())
    })?;
    if records.is_empty() {
        return if is_full { Err(Errno::EINVAL.into()) } else { Ok(Reply::DONE) };
    }
    call.memory.write(out.0, &records)?;
    cursor.advance(&call.caller, position);
    if let Some((replacement, cloexec)) = &cursor.replacement {
        (call.install_fd)(replacement.as_fd(), Some(fd), *cloexec)?;
    }
    Ok(Reply::count(records.len()))
}

pub fn getcwd(call: &Call, out: Addr, size: usize) -> SysResult<Reply> {
    let cwd = call.task.cwd();
    if cwd.is_unlinked() {
        return Err(Errno::ENOENT.into());
    }
    let mut path = cwd.path().ok_or(Errno::ENAMETOOLONG)?;
    path.push(0);
    if path.len() > size {
        return Err(Errno::ERANGE.into());
    }
    call.memory.write(out.0, &path).map(|()| Reply::count(path.len()))
}

pub fn chdir(call: &Call, path: PathPtr) -> SysResult<Reply> {
    enter(call, call.find(libc::AT_FDCWD, path, AtFlags::empty())?)
}

pub fn fchdir(call: &Call, fd: i32) -> SysResult<Reply> {
    enter(call, any_descriptor(call, fd)?)
}

fn enter(call: &Call, Handle { dentry, .. }: Handle) -> SysResult<Reply> {
    if !dentry.is_directory() {
        return Err(Errno::ENOTDIR.into());
    }
    dentry.check_permission(&call.caller.credentials, Permission::EXECUTE)?;
    let _previous = std::mem::replace(&mut call.task.fs.lock().cwd, dentry);
    Ok(Reply::DONE)
}

pub fn umask(call: &Call, mask: u32) -> SysResult<Reply> {
    Ok(Reply::Value(std::mem::replace(&mut call.task.fs.lock().umask, mask & 0o777).into()))
}
