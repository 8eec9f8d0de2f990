//! Indexes on top of each other. The topmost that has an inode, or an entry of some name, decides.
//!
//! Entries belong to a directory's number and not to its path. So a moved directory costs one record, and a
//! directory that replaced another shows nothing of that one's.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use super::reader::damaged;
use super::{DataDirectory, Index, IndexedLayer, InodeRecord, MAX_RECORDS, WHITEOUT, name_hash};
use crate::host::files;
use crate::kernel::abi::OpenFlags;
use crate::kernel::abi::path::{PATH_MAX, join};

pub struct Stack {
    /// Topmost first.
    layers: Vec<(Index, Vec<DataDirectory>)>,
}

/// An inode as the stack shows it.
#[derive(Clone, Copy)]
pub struct Indexed {
    pub record: InodeRecord,
    layer: usize,
}

pub struct IndexedEntry {
    pub name: Box<[u8]>,
    pub ino: u64,
    /// The type bits alone.
    pub mode: u32,
}

impl Stack {
    pub fn new(layers: Vec<IndexedLayer>) -> io::Result<Self> {
        let open = |layer: IndexedLayer| Ok((Index::new(layer.index.0.into())?, layer.data));
        Ok(Self { layers: layers.into_iter().map(open).collect::<io::Result<_>>()? })
    }

    pub fn highest_ino(&self) -> u64 {
        self.indexes().map(|index| index.highest_ino).max().unwrap_or(0)
    }

    pub fn data_directories(&self) -> impl Iterator<Item = &DataDirectory> {
        self.layers.iter().flat_map(|(_, data)| data)
    }

    pub fn inode(&self, ino: u64) -> io::Result<Indexed> {
        self.find_inode(ino, |_| true)
    }

    pub fn root(&self, ino: u64) -> io::Result<Indexed> {
        Some(self.inode(ino)?).filter(|root| root.record.parent == 0).ok_or_else(damaged)
    }

    pub fn lookup(&self, directory: u64, name: &[u8]) -> io::Result<Option<Indexed>> {
        let hash = name_hash(name);
        let entry = self.find_entry(directory, hash, |found| found == name)?;
        let Some(ino) = entry.map(|entry| entry.ino).filter(|ino| *ino != WHITEOUT) else { return Ok(None) };
        let found = self.inode(ino)?;
        // A directory has one name, or a forged index could make a tree without end.
        let is_its_name = (found.record.parent, found.record.name_hash) == (directory, hash);
        if is_its_name || !found.record.is(libc::S_IFDIR) { Ok(Some(found)) } else { Err(damaged()) }
    }

    /// In no order.
    pub fn list(&self, directory: u64) -> io::Result<Vec<IndexedEntry>> {
        let mut merged = HashMap::new();
        for index in self.indexes() {
            for (entry, name) in index.entries_in(directory)? {
                merged.entry(name).or_insert((entry.ino, entry.mode as u32));
            }
            if merged.len() as u64 > MAX_RECORDS {
                return Err(damaged());
            }
        }
        let entries = merged.into_iter().map(|(name, (ino, mode))| IndexedEntry { name, ino, mode });
        Ok(entries.filter(|entry| entry.ino != WHITEOUT).collect())
    }

    /// The root that an inode lies under, and one of its paths from there.
    pub fn locate(&self, mut ino: u64) -> Option<(u64, Vec<u8>)> {
        let mut path = Vec::new();
        while path.len() < PATH_MAX {
            let InodeRecord { parent, name_hash, .. } = self.inode(ino).ok()?.record;
            if parent == 0 {
                return Some((ino, path));
            }
            (ino, path) = (parent, join(&self.find_entry(parent, name_hash, |_| true).ok()??.name, &path));
        }
        None
    }

    pub fn target(&self, inode: &Indexed) -> io::Result<Vec<u8>> {
        self.layers[inode.layer].0.target(&inode.record)
    }

    /// For [`unpack_xattrs`](super::unpack_xattrs).
    pub fn xattrs(&self, inode: &Indexed) -> io::Result<Vec<u8>> {
        self.layers[inode.layer].0.xattrs(&inode.record)
    }

    /// Opens the bytes of a regular file. Precondition: `flags` does not ask to write.
    pub fn open(&self, inode: &Indexed, flags: OpenFlags) -> io::Result<File> {
        let (ino, has_bytes) = (inode.record.ino, |record: &InodeRecord| record.has_bytes != 0);
        let holder = if has_bytes(&inode.record) { *inode } else { self.find_inode(ino, has_bytes)? };
        let data = self.layers[holder.layer].1.iter().rfind(|data| data.first_ino <= ino);
        let file = data.ok_or_else(damaged)?.open(ino, flags)?;
        // A copy of a snapshot may have been cut short.
        if file.metadata()?.len() == holder.record.size { Ok(file) } else { Err(damaged()) }
    }

    fn indexes(&self) -> impl Iterator<Item = &Index> {
        self.layers.iter().map(|(index, _)| index)
    }

    fn find_inode(&self, ino: u64, is_wanted: impl Fn(&InodeRecord) -> bool) -> io::Result<Indexed> {
        for (layer, index) in self.indexes().enumerate() {
            if let Some(record) = index.inode(ino)?.filter(&is_wanted) {
                return Ok(Indexed { record, layer });
            }
        }
        Err(damaged())
    }

    fn find_entry(
        &self,
        directory: u64,
        hash: u64,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Option<IndexedEntry>> {
        for index in self.indexes() {
            let alike = index.entries_by_hash(directory, hash)?;
            if let Some((entry, name)) = alike.into_iter().find(|(_, name)| is_wanted(name)) {
                return Ok(Some(IndexedEntry { name, ino: entry.ino, mode: entry.mode as u32 }));
            }
        }
        Ok(None)
    }
}

impl DataDirectory {
    /// Opens nothing but a regular file, and never waits. Precondition: `ino` is at least `first_ino`.
    pub fn open(&self, ino: u64, flags: OpenFlags) -> io::Result<File> {
        let name = (ino - self.first_ino).to_string();
        let opened =
            files::open_beneath(self.directory.as_fd(), name.as_bytes(), flags | OpenFlags::NONBLOCK, 0);
        let file = File::from(opened?);
        if !file.metadata()?.is_file() {
            return Err(damaged());
        }
        files::set_status_flags(&file, flags)?;
        Ok(file)
    }
}
