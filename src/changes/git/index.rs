//! Reads what a git index stages, without the file times and caches that any `git status` may rewrite.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::AT_FDCWD;

use crate::changes::disk;
use crate::changes::format::{Change, State};
use crate::changes::saved::Saved;

/// A longer index is not read.
const MAX_INDEX: u64 = 256 << 20;
/// Paths share their starts in version 4, so a small file can spell very long ones.
const MAX_PATH_BYTES: usize = 256 << 20;
const EXTENDED: u16 = 0x4000;
/// The merge stage and `assume-unchanged`.
const STAGING_FLAGS: u16 = 0xb000;

/// Whether this host path is the index of a repository, a submodule or a work tree.
pub fn is_index(path: &Path) -> bool {
    path.ends_with("index") && path.iter().any(|name| name.as_bytes().ends_with(b".git"))
}

/// One side of a change.
pub enum Side {
    Host,
    Guest,
}

/// Of an index that both sides have rewritten, the side whose version holds all that either staged.
pub fn index_to_keep(saved: &Saved, change: &Change, path: &Path) -> Option<Side> {
    let host = is_index(path).then(|| Staged::on_host(path))??;
    let guest = Staged::saved(saved, change.after.as_ref())?;
    let base = Staged::saved(saved, change.before.as_ref().filter(|_| !change.raced));
    if guest == host || base.as_ref() == Some(&guest) {
        Some(Side::Host)
    } else {
        (base == Some(host)).then_some(Side::Guest)
    }
}

#[derive(PartialEq, Eq)]
pub struct Staged {
    entries: Vec<Entry>,
    /// The extensions that change the meaning of the entries, such as a split index's.
    required_extensions: Vec<u8>,
}

#[derive(PartialEq, Eq)]
struct Entry {
    path: Vec<u8>,
    mode: u32,
    object: Vec<u8>,
    flags: [u16; 2],
}

impl Staged {
    pub fn on_host(path: &Path) -> Option<Self> {
        let mut bytes = Vec::new();
        disk::open_regular(AT_FDCWD, path).ok()?.take(MAX_INDEX).read_to_end(&mut bytes).ok()?;
        Self::of(&bytes)
    }

    pub fn saved(saved: &Saved, state: Option<&State>) -> Option<Self> {
        Self::of(&saved.read(state.filter(|state| state.size() <= MAX_INDEX)?).ok()?)
    }

    /// `None` unless this is an index of version 2, 3 or 4.
    fn of(bytes: &[u8]) -> Option<Self> {
        // The file does not say whether it names objects by SHA-1 or by SHA-256.
        [20, 32].into_iter().find_map(|hash_length| Self::parse(bytes, hash_length))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.entries.iter().map(|entry| OsStr::from_bytes(&entry.path).as_ref())
    }

    fn parse(bytes: &[u8], hash_length: usize) -> Option<Self> {
        let rest = &mut bytes.get(..bytes.len().checked_sub(hash_length)?)?.strip_prefix(b"DIRC")?;
        let version = Some(u32::from_be_bytes(take(rest)?)).filter(|version| (2..=4).contains(version))?;
        let (mut entries, mut path_bytes) = (Vec::<Entry>::new(), 0);
        for _ in 0..u32::from_be_bytes(take(rest)?) {
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            let entry = Entry::parse(rest, hash_length, (version == 4).then_some(previous))?;
            path_bytes = Some(path_bytes + entry.path.len()).filter(|bytes| *bytes <= MAX_PATH_BYTES)?;
            entries.push(entry);
        }
        let mut required_extensions = Vec::new();
        while !rest.is_empty() {
            let (name, length) = (take::<4>(rest)?, u32::from_be_bytes(take(rest)?));
            let data = rest.split_off(..length as usize)?;
            if !name[0].is_ascii_uppercase() {
                required_extensions.extend([&name, data].concat());
            }
        }
        Some(Self { entries, required_extensions })
    }
}

impl Entry {
    /// In version 4 a path is spelt as a change to the `previous` one.
    fn parse(rest: &mut &[u8], hash_length: usize, previous: Option<&[u8]>) -> Option<Self> {
        let available = rest.len();
        let (_times_and_inode, mode, _owner_and_size) = (take::<24>(rest)?, take(rest)?, take::<12>(rest)?);
        let object = rest.split_off(..hash_length)?.to_vec();
        let flags = u16::from_be_bytes(take(rest)?);
        let extended = if flags & EXTENDED == 0 { 0 } else { u16::from_be_bytes(take(rest)?) };
        let start = match previous {
            Some(previous) => &previous[..previous.len().checked_sub(take_varint(rest)?)?],
            None => &[],
        };
        let path = [start, rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?].concat();
        let nuls = if previous.is_some() { 1 } else { 8 - (available - rest.len()) % 8 };
        rest.split_off(..nuls)?;
        let is_consistent = usize::from(flags & 0xfff) == path.len().min(0xfff);
        let (mode, flags) = (u32::from_be_bytes(mode), [flags & STAGING_FLAGS, extended]);
        is_consistent.then_some(Self { path, mode, object, flags })
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// Seven bits a byte, most significant first, with one added before each further byte.
fn take_varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let [byte] = take(rest)?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
