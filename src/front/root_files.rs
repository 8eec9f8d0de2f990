//! Reads a few files of the guest's root before the sandbox starts. That root may be hostile.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use crate::kernel::abi::{OpenFlags, path};
use crate::protocol::{Indexed, Stack};

const MAX_FILE: u64 = 4 << 20;
const MAX_SYMLINKS: usize = 40;

/// From an image or a snapshot, in which `root` is the inode of `/`. Empty unless there is a regular file.
pub fn read_indexed(stack: &Stack, root: u64, path: &str) -> io::Result<Vec<u8>> {
    let found = resolve(stack, root, path.as_bytes())?.filter(|found| found.record.is(libc::S_IFREG));
    found.map_or(Ok(Vec::new()), |file| read(stack.open(&file, OpenFlags::RDONLY)?))
}

/// From a directory of the host's, which no symlink leads out of. Fails unless there is a regular file.
pub fn read_beneath(root: impl AsFd, path: &str) -> io::Result<Vec<u8>> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    let found = File::from(openat2(root, path, how.resolve(ResolveFlag::RESOLVE_IN_ROOT))?);
    // To open a device or a FIFO could have an effect.
    if !found.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    read(File::open(format!("/proc/thread-self/fd/{}", found.as_raw_fd()))?)
}

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE).read_to_end(&mut bytes).map(|_| bytes)
}

fn resolve(stack: &Stack, root: u64, path: &[u8]) -> io::Result<Option<Indexed>> {
    let mut left: Vec<Vec<u8>> = path::components(path).rev().map(Into::into).collect();
    let (mut trail, mut symlinks) = (Vec::<Indexed>::new(), 0..MAX_SYMLINKS);
    while let Some(name) = left.pop() {
        if matches!(&*name, b"." | b"..") {
            trail.pop_if(|_| name == b"..");
            continue;
        }
        match stack.lookup(trail.last().map_or(root, |here| here.record.ino), &name)? {
            Some(found) if !found.record.is(libc::S_IFLNK) => trail.push(found),
            Some(link) if symlinks.next().is_some() => {
                let target = stack.target(&link)?;
                trail.retain(|_| !path::is_absolute(&target));
                left.extend(path::components(&target).rev().map(Into::into));
            }
            _ => return Ok(None),
        }
    }
    Ok(trail.pop())
}
