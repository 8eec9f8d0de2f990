//! Opens and lists files for the sandbox's owner, with the rights of its user.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use crate::kernel::abi::path::PATH_MAX;
use crate::kernel::abi::{Errno, OpenFlags, Permission, SysResult, path, with_retries};
use crate::kernel::vfs::{Caller, Dentry, FileType, NewInode};
use crate::protocol::{FileAnswer, FileRequest, Listed, MAX_LISTED_BYTES, MAX_LISTING, Passed};

pub fn answer(caller: &Caller, path: &[u8], request: FileRequest) -> FileAnswer {
    let root = caller.vfs.root();
    let answer = with_retries(|| match request {
        _ if path.len() >= PATH_MAX => Err(Errno::ENAMETOOLONG.into()),
        FileRequest::Open => open(caller, root, path, OpenFlags::RDONLY),
        FileRequest::Create => create(caller, path, OpenFlags::TRUNC),
        FileRequest::CreatePrivate => {
            let private =
                Caller { umask: 0o077, credentials: Arc::clone(&caller.credentials), trail: None, ..*caller };
            create(&private, path, OpenFlags::EXCL)
        }
        FileRequest::List => list(caller, path),
    });
    answer.unwrap_or_else(|fail| FileAnswer::Refused { errno: fail.errno as i32 })
}

/// The front checks the type again, since the guest may swap the file between the two walks.
fn open(caller: &Caller, start: &Arc<Dentry>, path: &[u8], flags: OpenFlags) -> SysResult<FileAnswer> {
    match caller.walk_from(start).resolve(path, true).map(|handle| handle.dentry.kind()) {
        Ok(FileType::Regular) | Err(_) => {}
        Ok(FileType::Directory) => return Err(Errno::EISDIR.into()),
        Ok(_) => return Err(Errno::ENXIO.into()),
    }
    Ok(FileAnswer::File(Passed(caller.walk_from(start).open(path, flags, 0o666)?.file()?)))
}

/// Makes the missing directories on the way.
fn create(caller: &Caller, path: &[u8], flags: OpenFlags) -> SysResult<FileAnswer> {
    let (parents, name) = path::split_last(path);
    let directory =
        path::components(parents).try_fold(Arc::clone(caller.vfs.root()), |directory, name| {
            let enter = || caller.walk_from(&directory).resolve(name, true);
            if enter().is_err_and(|fail| fail.errno == Errno::ENOENT) {
                match caller.walk_from(&directory).parent(name)?.create(caller, NewInode::Directory, 0o777) {
                    Err(fail) if fail.errno != Errno::EEXIST => return Err(fail),
                    _ => {}
                }
            }
            enter().map(|found| found.dentry)
        })?;
    let name = if name.is_empty() { b"." } else { name };
    open(caller, &directory, name, OpenFlags::WRONLY | OpenFlags::CREAT | flags)
}

fn list(caller: &Caller, path: &[u8]) -> SysResult<FileAnswer> {
    let directory = caller.walk_from(caller.vfs.root()).resolve(path, true)?.dentry;
    if !directory.is_directory() {
        return Err(Errno::ENOTDIR.into());
    }
    directory.check_access(&caller.credentials, Permission::READ | Permission::EXECUTE)?;
    let (mut names, mut bytes, mut fits) = (Vec::new(), 0, true);
    directory.list(caller, 0, |entry| {
        if !matches!(&*entry.key.name, b"." | b"..") {
            bytes += entry.key.name.len();
            names.push(entry.key.name.to_vec());
        }
        fits = names.len() <= MAX_LISTING && bytes <= MAX_LISTED_BYTES;
        if fits { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    if !fits {
        return Err(Errno::E2BIG.into());
    }
    // A name may be gone by now.
    let describe = |name: Vec<u8>| {
        let stat = caller.walk_from(&directory).resolve(&name, false).ok()?.stat(caller).ok()?;
        Some(Listed { name: OsString::from_vec(name), mode: stat.mode, size: stat.size as u64 })
    };
    Ok(FileAnswer::Listing(names.into_iter().filter_map(describe).collect()))
}
