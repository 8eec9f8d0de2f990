//! Gathers the records of an index, and writes them in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use zerocopy::IntoBytes;

use crate::protocol::{
    EntryRecord, Header, INDEX_MAGIC, InodeRecord, MAX_HEAP, MAX_RECORDS, MAX_TARGET, Span, is_file_name,
    name_hash,
};

/// A directory, a name's hash, and the name.
type EntryKey = (u64, u64, Box<[u8]>);

#[derive(Default)]
pub struct IndexWriter {
    pub inodes: BTreeMap<u64, Described>,
    /// Each has an inode and its mode.
    entries: BTreeMap<EntryKey, (u64, u32)>,
    heap_bytes: u64,
}

pub struct Described {
    pub record: InodeRecord,
    pub target: Vec<u8>,
    pub xattrs: Vec<u8>,
}

impl IndexWriter {
    /// Replaces any inode of that number.
    pub fn add_inode(&mut self, inode: Described) -> io::Result<()> {
        if inode.target.len() > MAX_TARGET {
            return Err(io::Error::other("a symlink's target is too long"));
        }
        self.reserve(inode.target.len() + inode.xattrs.len())?;
        self.inodes.insert(inode.record.ino, inode);
        Ok(())
    }

    /// Does nothing if the directory has an entry of that name already.
    pub fn add_entry(&mut self, directory: u64, name: &[u8], ino: u64, mode: u32) -> io::Result<()> {
        if !is_file_name(name) {
            return Err(io::Error::other("a name is impossible"));
        }
        self.reserve(name.len())?;
        self.entries.entry((directory, name_hash(name), name.into())).or_insert((ino, mode & libc::S_IFMT));
        Ok(())
    }

    /// Fails unless there is room for one more record, and for this much more in the heap.
    pub fn reserve(&mut self, bytes: usize) -> io::Result<()> {
        self.heap_bytes += bytes as u64;
        if self.inodes.len().max(self.entries.len()) as u64 >= MAX_RECORDS || self.heap_bytes > MAX_HEAP {
            let heap = MAX_HEAP >> 20;
            let cause =
                format!("it is over the limit of {MAX_RECORDS} names, or {heap} MiB of names and attributes");
            return Err(io::Error::other(cause));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.inodes.is_empty() && self.entries.is_empty()
    }

    /// Drops what cannot be reached from `roots`, nor from an inode up to `highest_below`, which the indexes
    /// below may have.
    pub fn retain_reachable(&mut self, roots: impl Iterator<Item = u64>, highest_below: u64) {
        let below = self.entries.keys().map(|key| key.0).take_while(|directory| *directory <= highest_below);
        let (mut left, mut reached) = (Vec::from_iter(roots.chain(below)), std::collections::HashSet::new());
        while let Some(ino) = left.pop() {
            if reached.insert(ino) {
                let entries = self.entries.range((ino, 0, Box::default())..).take_while(|it| it.0.0 == ino);
                left.extend(entries.map(|(_, (child, _))| *child));
            }
        }
        self.inodes.retain(|ino, _| *ino <= highest_below || reached.contains(ino));
        self.entries.retain(|(directory, ..), _| reached.contains(directory));
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let texts = || {
            let of_inodes = self.inodes.values().flat_map(|inode| [&*inode.target, &*inode.xattrs]);
            of_inodes.chain(self.entries.keys().map(|(.., name)| &**name))
        };
        let numbers = self.entries.keys().map(|key| key.0).chain(self.inodes.keys().copied());
        let header = Header {
            magic: INDEX_MAGIC,
            inodes: self.inodes.len() as u64,
            entries: self.entries.len() as u64,
            heap_bytes: texts().map(|text| text.len() as u64).sum(),
            highest_ino: numbers.max().unwrap_or(0),
        };
        let (mut out, mut end) = (BufWriter::new(file), 0);
        let mut span = |text: &[u8]| {
            let length = text.len() as u32;
            end += length;
            Span { offset: end - length, length }
        };
        out.write_all(header.as_bytes())?;
        for Described { record, target, xattrs } in self.inodes.values() {
            out.write_all(InodeRecord { target: span(target), xattrs: span(xattrs), ..*record }.as_bytes())?;
        }
        for (&(directory, name_hash, ref name), &(ino, mode)) in &self.entries {
            let record = EntryRecord { directory, name_hash, ino, name: span(name), mode: mode.into() };
            out.write_all(record.as_bytes())?;
        }
        texts().try_for_each(|text| out.write_all(text))?;
        out.flush()
    }
}
