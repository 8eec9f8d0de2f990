//! The calls of inotify.

use libc::{
    AT_FDCWD, IN_ALL_EVENTS, IN_CLOEXEC, IN_DONT_FOLLOW, IN_EXCL_UNLINK, IN_IGNORED, IN_ISDIR, IN_MASK_ADD,
    IN_MASK_CREATE, IN_NONBLOCK, IN_ONESHOT, IN_ONLYDIR, IN_Q_OVERFLOW, IN_UNMOUNT,
};

use super::{Call, Reply};
use crate::kernel::abi::{AtFlags, Errno, PathPtr, SysResult};
use crate::kernel::vfs::inotify::Instance;

const KNOWN_BITS: u32 = IN_ALL_EVENTS
    | IN_UNMOUNT
    | IN_Q_OVERFLOW
    | IN_IGNORED
    | IN_ONLYDIR
    | IN_DONT_FOLLOW
    | IN_EXCL_UNLINK
    | IN_MASK_CREATE
    | IN_MASK_ADD
    | IN_ISDIR
    | IN_ONESHOT;

pub fn inotify_init1(call: &Call, flags: i32) -> SysResult<Reply> {
    if flags & !(IN_CLOEXEC | IN_NONBLOCK) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let fd = call.vfs.inotify.create(call.vfs, flags & IN_NONBLOCK != 0)?;
    Ok(Reply::OnlyCopy { fd, cloexec: flags & IN_CLOEXEC != 0 })
}

pub fn inotify_add_watch(call: &Call, fd: i32, path: PathPtr, mask: u32) -> SysResult<Reply> {
    let has = |bits| mask & bits == bits;
    if mask == 0 || mask & !KNOWN_BITS != 0 || has(IN_MASK_ADD | IN_MASK_CREATE) {
        return Err(Errno::EINVAL.into());
    }
    let instance = instance(call, fd)?;
    let flags = if has(IN_DONT_FOLLOW) { AtFlags::SYMLINK_NOFOLLOW } else { AtFlags::empty() };
    let dentry = call.find(AT_FDCWD, path, flags)?.dentry;
    if has(IN_ONLYDIR) && !dentry.is_directory() {
        return Err(Errno::ENOTDIR.into());
    }
    Ok(Reply::Value(instance.add(&call.caller, &dentry, mask)?.into()))
}

pub fn inotify_rm_watch(call: &Call, fd: i32, watch: i32) -> SysResult<Reply> {
    instance(call, fd)?.remove(watch).map(Reply::done)
}

fn instance<'a>(call: &Call<'a>, fd: i32) -> SysResult<Instance<'a>> {
    call.vfs.inotify.instance_at(&call.caller, fd).or_else(|fail| call.check_open(fd).and(Err(fail)))
}
