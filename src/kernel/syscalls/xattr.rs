//! The four operations on extended attributes, each by path, by symlink and by descriptor.

use libc::AT_FDCWD;

use super::{Call, Reply};
use crate::kernel::abi::{Addr, AtFlags, Errno, PathPtr, SysResult};
use crate::kernel::vfs::Handle;

const NAME_LIMIT: usize = 256;
const VALUE_LIMIT: usize = 65536;

macro_rules! three_spellings {
    ($($operation:ident($($arg:ident: $kind:ty),*) => $by_path:ident $by_link:ident $by_descriptor:ident;)*) => {$(
        pub fn $by_path(call: &Call, path: PathPtr, $($arg: $kind),*) -> SysResult<Reply> {
            $operation(call, &call.find(AT_FDCWD, path, AtFlags::empty())?, $($arg),*)
        }

        pub fn $by_link(call: &Call, path: PathPtr, $($arg: $kind),*) -> SysResult<Reply> {
            $operation(call, &call.find(AT_FDCWD, path, AtFlags::SYMLINK_NOFOLLOW)?, $($arg),*)
        }

        pub fn $by_descriptor(call: &Call, fd: i32, $($arg: $kind),*) -> SysResult<Reply> {
            $operation(call, &call.open_file(fd)?, $($arg),*)
        }
    )*};
}

three_spellings! {
    set(name: Addr, value: Addr, size: usize, flags: i32) => setxattr lsetxattr fsetxattr;
    get(name: Addr, out: Addr, size: usize) => getxattr lgetxattr fgetxattr;
    list(out: Addr, size: usize) => listxattr llistxattr flistxattr;
    remove(name: Addr) => removexattr lremovexattr fremovexattr;
}

fn set(call: &Call, file: &Handle, name: Addr, value: Addr, size: usize, flags: i32) -> SysResult<Reply> {
    if flags & !(libc::XATTR_CREATE | libc::XATTR_REPLACE) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let name = read_name(call, name)?;
    if size > VALUE_LIMIT {
        return Err(Errno::E2BIG.into());
    }
    file.set_xattr(&call.caller, &name, Some(&value.read_bytes(call.memory, size)?), flags).map(Reply::done)
}

fn get(call: &Call, file: &Handle, name: Addr, out: Addr, size: usize) -> SysResult<Reply> {
    copy_out(call, &file.get_xattr(&call.caller, &read_name(call, name)?)?, out, size)
}

fn list(call: &Call, file: &Handle, out: Addr, size: usize) -> SysResult<Reply> {
    copy_out(call, &file.list_xattrs(&call.caller)?, out, size)
}

fn remove(call: &Call, file: &Handle, name: Addr) -> SysResult<Reply> {
    file.set_xattr(&call.caller, &read_name(call, name)?, None, 0).map(Reply::done)
}

fn read_name(call: &Call, name: Addr) -> SysResult<Vec<u8>> {
    let name = name.read_string(call.memory, NAME_LIMIT, Errno::ERANGE)?;
    if name.is_empty() { Err(Errno::ERANGE.into()) } else { Ok(name) }
}

/// A size of zero asks how much room is needed.
fn copy_out(call: &Call, bytes: &[u8], out: Addr, size: usize) -> SysResult<Reply> {
    match size {
        0 => {}
        _ if size < bytes.len() => return Err(Errno::ERANGE.into()),
        _ => call.memory.write(out.0, bytes)?,
    }
    Ok(Reply::count(bytes.len()))
}
