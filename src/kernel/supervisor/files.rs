//! Opens and lists files for the sandbox's owner, with the rights of its user.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use crate::kernel::abi::{Errno, OpenFlags, Permission, ResolveFlags, SysResult};
use crate::kernel::vfs::{Caller, Kind, NewNode, Node, Opened, RETRY, Vfs, Walk};
use crate::protocol::{FileAnswer, FileRequest, Listed, MAX_LISTED_BYTES, MAX_LISTING, Passed};

/// A guest that keeps swapping the file wins after this many tries.
const ATTEMPTS: usize = 8;

pub fn answer(vfs: &Vfs, caller: &Caller, path: &[u8], request: FileRequest) -> FileAnswer {
    let files = Files { vfs, caller };
    let attempt = |_| match request {
        FileRequest::Open => files.open(path, OpenFlags::RDONLY),
        FileRequest::Create => files.create(path),
        FileRequest::List => files.list(path),
    };
    let settled =
        (0..ATTEMPTS).map(attempt).find(|answer| !matches!(answer, Err(fail) if fail.errno == RETRY));
    let answer = settled.unwrap_or_else(|| Err(Errno::EBUSY.into()));
    answer.unwrap_or_else(|fail| FileAnswer::Refused { errno: fail.errno as i32 })
}

struct Files<'a> {
    vfs: &'a Vfs,
    caller: &'a Caller<'a>,
}

impl Files<'_> {
    fn walk_from(&self, start: &Arc<Node>) -> Walk<'_> {
        Walk::new(self.vfs, self.caller, Arc::clone(start), ResolveFlags::empty())
    }

    fn walk(&self) -> Walk<'_> {
        self.walk_from(self.vfs.root())
    }

    /// The front checks the kind again, since the guest may swap the file between the two walks.
    fn open(&self, path: &[u8], flags: OpenFlags) -> SysResult<FileAnswer> {
        match self.walk().resolve(path, true).map(|handle| handle.node.kind) {
            Ok(Kind::File) | Err(_) => {}
            Ok(Kind::Folder) => return Err(Errno::EISDIR.into()),
            Ok(_) => return Err(Errno::ENXIO.into()),
        }
        match self.walk().open(path, flags, 0o666)? {
            Opened::Ready(file) | Opened::End(file) => Ok(FileAnswer::File(Passed(file))),
            Opened::Waiting(_) => Err(Errno::ENXIO.into()),
        }
    }

    fn create(&self, path: &[u8]) -> SysResult<FileAnswer> {
        for folder in (1..path.len()).filter(|&end| path[end] == b'/').map(|end| &path[..end]) {
            if self.walk().resolve(folder, true).is_err_and(|fail| fail.errno == Errno::ENOENT) {
                match self.vfs.create(self.caller, &self.walk().parent(folder)?, NewNode::Folder, 0o777) {
                    Err(fail) if fail.errno != Errno::EEXIST => return Err(fail),
                    _ => {}
                }
            }
        }
        self.open(path, OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::TRUNC)
    }

    fn list(&self, path: &[u8]) -> SysResult<FileAnswer> {
        let folder = self.walk().resolve(path, true)?.node;
        if !folder.is_folder() {
            return Err(Errno::ENOTDIR.into());
        }
        self.vfs.check_access(self.caller, &folder, Permission::READ | Permission::EXECUTE)?;
        let (mut names, mut bytes, mut fits) = (Vec::new(), 0, true);
        self.vfs.list(self.caller, &folder, 0, |entry| {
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
            let stat = self.vfs.stat(&self.walk_from(&folder).resolve(&name, false).ok()?).ok()?;
            Some(Listed { name: OsString::from_vec(name), mode: stat.mode, size: stat.size as u64 })
        };
        Ok(FileAnswer::Listing(names.into_iter().filter_map(describe).collect()))
    }
}
