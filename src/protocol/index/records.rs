//! An index file is a [`Header`], the inodes, the directory entries, and a heap of the bytes that they refer to.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const _: () = assert!(cfg!(target_endian = "little"), "records are read as they lie in the file");

/// The last byte is the format's version.
pub const INDEX_MAGIC: [u8; 8] = *b"FUMEIDX1";
/// Of the inodes in one index, and of its entries.
pub const MAX_RECORDS: u64 = 2_000_000;
pub const MAX_HEAP: u64 = 256 << 20;
/// Of one inode, packed.
pub const MAX_XATTR_BYTES: usize = 1 << 20;
pub const MAX_TARGET: usize = 4095;
/// The inode number of an entry that deletes its name from the indexes below.
pub const WHITEOUT: u64 = 0;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub inodes: u64,
    pub entries: u64,
    pub heap_bytes: u64,
    /// No record here names a higher inode.
    pub highest_ino: u64,
}

/// A range of the heap.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    pub offset: u32,
    pub length: u32,
}

/// Sorted by `ino`.
#[derive(
    Clone, Copy, Debug, Default, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct InodeRecord {
    pub ino: u64,
    /// With `name_hash`, one entry that names it. Zero for a root.
    pub parent: u64,
    pub name_hash: u64,
    pub size: u64,
    pub blocks: u64,
    pub rdev: u64,
    /// Seconds and nanoseconds.
    pub atime: [i64; 2],
    pub mtime: [i64; 2],
    pub ctime: [i64; 2],
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub nlink: u32,
    /// 1 if this index has a data file for it. Otherwise a regular file has the bytes that it has below.
    pub has_bytes: u64,
    #[serde(skip)]
    pub target: Span,
    /// Each is a name, a NUL, the value's length in four bytes, and the value.
    #[serde(skip)]
    pub xattrs: Span,
}

/// Sorted by `directory` and `name_hash`. Their names follow each other in the heap.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct EntryRecord {
    pub directory: u64,
    pub name_hash: u64,
    pub ino: u64,
    pub name: Span,
    /// The type bits of the inode's mode.
    pub mode: u64,
}

impl InodeRecord {
    pub fn is(&self, file_type: u32) -> bool {
        self.mode & libc::S_IFMT == file_type
    }
}

/// FNV-1a, in 64 bits.
pub fn name_hash(name: &[u8]) -> u64 {
    name.iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Whether a directory can hold this name.
pub fn is_file_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.len() <= 255 && !name.contains(&b'/') && !name.contains(&0)
}

pub fn pack_xattr(packed: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    packed.extend([name, &[0], &(value.len() as u32).to_le_bytes(), value].concat());
}

/// Names and values. It ends at the first that is malformed.
pub fn unpack_xattrs(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (name, rest) = packed.split_at(packed.iter().position(|&byte| byte == 0)?);
        let (length, rest) = rest[1..].split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        packed = rest;
        Some((name, value))
    })
}
