//! The lines of the host's `/proc/PID/maps`.

use std::ops::{Deref, Range};

use super::{FileId, Handle, HostPaths, InMount, Vfs};

pub struct Mapping<'a> {
    pub addresses: Range<u64>,
    pub rights: &'a str,
    pub offset: u64,
    pub file: FileId,
    /// A host path, or the name of anonymous memory, or nothing.
    pub name: &'a [u8],
}

/// A mapped file as the guest knows it.
#[derive(Default)]
pub struct MappedFile {
    pub dev: u64,
    pub ino: u64,
    pub path: Vec<u8>,
}

pub fn parse(maps: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(Mapping::parse)
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let ((start, end), rights, offset) = (next()?.split_once('-')?, next()?, next()?);
        let ((major, minor), ino) = (next()?.split_once(':')?, next()?.parse().ok()?);
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let file = FileId { dev: libc::makedev(hex(major)? as u32, hex(minor)? as u32), ino };
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self { addresses: hex(start)?..hex(end)?, rights, offset: hex(offset)?, file, name })
    }

    pub fn is_shared(&self) -> bool {
        self.rights.ends_with('s')
    }

    /// `mounts` is seldom needed, and may be made only then.
    pub fn in_guest<'v>(&self, vfs: &Vfs, mounts: impl Deref<Target = HostPaths<'v>>) -> Option<MappedFile> {
        let known = vfs.open_files.get(self.file).and_then(|(dentry, _)| {
            let (dev, ino) = (dentry.superblock().dev, dentry.inode.ino);
            Some(MappedFile { dev, ino, path: Handle::from(dentry).describe(vfs).ok()? })
        });
        known.or_else(|| {
            let InMount { superblock, place } = mounts.locate(self.name).next()?;
            let (ino, path) = (place.ino.unwrap_or(self.file.ino), superblock.guest_path(&place.path));
            Some(MappedFile { dev: superblock.dev, ino, path })
        })
    }
}
