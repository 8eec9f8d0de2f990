//! Reads one index, which may have been damaged or forged.
//!
//! Only the records that are asked for are read, so opening costs the same whatever the size. The file is not
//! mapped, since whoever shortened it would then crash the reader.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::records::*;

/// A search reads what is left of its range at once when that is this many records.
const BLOCK: u64 = 32;
/// How many of a search's first probes are remembered.
const MAX_PROBES: u64 = 1024;
/// More names in one directory with one hash were chosen to slow lookups down.
const MAX_COLLISIONS: u64 = 4;

pub struct Index {
    file: File,
    pub highest_ino: u64,
    inodes: Table<InodeRecord>,
    entries: Table<EntryRecord>,
    heap: Range<u64>,
}

type Key = (u64, u64);

trait Record: FromBytes + IntoBytes + Copy {
    fn key(&self) -> Key;
}

impl Record for InodeRecord {
    fn key(&self) -> Key {
        (self.ino, 0)
    }
}

impl Record for EntryRecord {
    fn key(&self) -> Key {
        (self.directory, self.name_hash)
    }
}

struct Table<R> {
    offset: u64,
    count: u64,
    /// The top of the binary search, as a tree: the probes that follow number `n` are `2n` and `2n + 1`.
    probes: Box<[OnceLock<Key>]>,
    records: PhantomData<R>,
}

pub(super) fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its index or its data is damaged")
}

impl Index {
    pub fn new(file: File) -> io::Result<Self> {
        let mut header = Header::new_zeroed();
        file.read_exact_at(header.as_mut_bytes(), 0).map_err(|_| damaged())?;
        let Header { magic, inodes, entries, heap_bytes, highest_ino } = header;
        if magic != INDEX_MAGIC || inodes.max(entries) > MAX_RECORDS || heap_bytes > MAX_HEAP {
            return Err(damaged());
        }
        let inodes = Table::new(size_of::<Header>() as u64, inodes);
        let entries = Table::new(inodes.end(), entries);
        let heap = entries.end()..entries.end() + heap_bytes;
        if file.metadata()?.len() != heap.end {
            return Err(damaged());
        }
        Ok(Self { file, highest_ino, inodes, entries, heap })
    }

    pub fn inode(&self, ino: u64) -> io::Result<Option<InodeRecord>> {
        if ino > self.highest_ino {
            return Ok(None);
        }
        Ok(self.inodes.search(&self.file, (ino, 0), 1)?.1.pop().filter(|found| found.ino == ino))
    }

    /// The entries of a directory whose names have this hash, with those names.
    pub fn entries_by_hash(&self, directory: u64, hash: u64) -> io::Result<Vec<(EntryRecord, Box<[u8]>)>> {
        if directory > self.highest_ino {
            return Ok(Vec::new());
        }
        let (_, mut found) = self.entries.search(&self.file, (directory, hash), MAX_COLLISIONS)?;
        found.retain(|entry| entry.key() == (directory, hash));
        self.with_names(found)
    }

    pub fn entries_in(&self, directory: u64) -> io::Result<Vec<(EntryRecord, Box<[u8]>)>> {
        if directory > self.highest_ino {
            return Ok(Vec::new());
        }
        let position = |directory| Ok::<_, io::Error>(self.entries.search(&self.file, (directory, 0), 0)?.0);
        let range = position(directory)?..position(directory.saturating_add(1))?;
        self.with_names(self.entries.read(&self.file, range)?)
    }

    pub fn all_inodes(&self) -> io::Result<Vec<InodeRecord>> {
        self.inodes.read(&self.file, 0..self.inodes.count)
    }

    pub fn all_entries(&self) -> io::Result<Vec<(EntryRecord, Box<[u8]>)>> {
        self.with_names(self.entries.read(&self.file, 0..self.entries.count)?)
    }

    pub fn target(&self, record: &InodeRecord) -> io::Result<Vec<u8>> {
        let target = self.read_heap(record.target, MAX_TARGET)?;
        if target.contains(&0) { Err(damaged()) } else { Ok(target) }
    }

    /// For [`unpack_xattrs`].
    pub fn xattrs(&self, record: &InodeRecord) -> io::Result<Vec<u8>> {
        self.read_heap(record.xattrs, MAX_XATTR_BYTES)
    }

    fn with_names(&self, entries: Vec<EntryRecord>) -> io::Result<Vec<(EntryRecord, Box<[u8]>)>> {
        let offset = entries.first().map_or(0, |first| first.name.offset);
        let length = entries.iter().fold(0_u32, |sum, entry| sum.saturating_add(entry.name.length));
        let names = self.read_heap(Span { offset, length }, MAX_HEAP as usize)?;
        let mut rest = &names[..];
        let named = |entry: EntryRecord| {
            let name = rest.split_off(..entry.name.length as usize).ok_or_else(damaged)?;
            let is_valid = is_file_name(name) && name_hash(name) == entry.name_hash;
            if is_valid { Ok((entry, name.into())) } else { Err(damaged()) }
        };
        entries.into_iter().map(named).collect()
    }

    fn read_heap(&self, Span { offset, length }: Span, most: usize) -> io::Result<Vec<u8>> {
        let start = self.heap.start + u64::from(offset);
        if length as usize > most || start + u64::from(length) > self.heap.end {
            return Err(damaged());
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, start).map(|()| bytes)
    }
}

impl<R: Record> Table<R> {
    fn new(offset: u64, count: u64) -> Self {
        let probes = (0..(2 * count / BLOCK).min(MAX_PROBES)).map(|_| OnceLock::new()).collect();
        Self { offset, count, probes, records: PhantomData }
    }

    fn end(&self) -> u64 {
        self.offset + self.count * size_of::<R>() as u64
    }

    /// The position of the first record that is not below `key`, and up to `wanted` records from there on.
    fn search(&self, file: &File, key: Key, wanted: u64) -> io::Result<(u64, Vec<R>)> {
        let (mut range, mut probe) = (0..self.count, 1);
        while range.end - range.start > BLOCK {
            let (middle, remembered) = (range.start.midpoint(range.end), self.probes.get(probe));
            let found = match remembered.and_then(OnceLock::get) {
                Some(found) => *found,
                None => self.read(file, middle..middle + 1)?[0].key(),
            };
            _ = remembered.map(|cell| cell.set(found));
            probe = 2 * probe + usize::from(found < key);
            range = if found < key { middle + 1..range.end } else { range.start..middle };
        }
        let block = self.read(file, range.start..(range.end + wanted).min(self.count))?;
        let below = block.partition_point(|record| record.key() < key);
        Ok((range.start + below as u64, block[below..].iter().take(wanted as usize).copied().collect()))
    }

    fn read(&self, file: &File, range: Range<u64>) -> io::Result<Vec<R>> {
        let mut records = vec![R::new_zeroed(); range.end.saturating_sub(range.start) as usize];
        let offset = self.offset + range.start * size_of::<R>() as u64;
        file.read_exact_at(records.as_mut_bytes(), offset).map(|()| records)
    }
}
