//! Keeps the contents of one save, and bounds what that may cost across all mounts.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use super::contents::{Cancel, Contents};
use super::format::Digest;
use super::store::Transaction;

/// Bounds the front's memory, and the manifest: about 500,000 entries with ordinary paths.
const MAX_NAME_BYTES: usize = 160 << 20;
const ENTRY_OVERHEAD: usize = 256;

pub struct Keeper<'a, 'store> {
    /// Without one, contents are only hashed.
    transaction: Option<&'a mut Transaction<'store>>,
    pub cancel: Cancel<'a>,
    /// Room for bytes that take no space in the sandbox: holes, and the second names of a file.
    free_bytes: u64,
    /// Room for the host's former contents.
    former_bytes: u64,
    name_bytes: usize,
    kept: HashSet<Digest>,
    /// By device, inode and ctime, since a running guest's inode numbers are reused.
    known: HashMap<(u64, u64, i64, i64), (u64, Digest)>,
}

impl<'a, 'store> Keeper<'a, 'store> {
    pub fn new(
        transaction: Option<&'a mut Transaction<'store>>,
        disk_limit: u64,
        cancel: Cancel<'a>,
    ) -> Self {
        Self {
            transaction,
            cancel,
            free_bytes: disk_limit,
            former_bytes: disk_limit,
            name_bytes: MAX_NAME_BYTES,
            kept: HashSet::new(),
            known: HashMap::new(),
        }
    }

    /// Keeps a guest's file. Holes within `host_size`, the size of the file that it replaces, are not counted.
    pub(super) fn keep(&mut self, file: &File, host_size: u64) -> io::Result<(u64, Digest)> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let identity = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        let size = metadata.len();
        let known = self.known.get(&identity);
        let allocated = metadata.blocks().saturating_mul(512);
        let paid_for = if known.is_some() { 0 } else { allocated.saturating_add(host_size) };
        let left = self.free_bytes.checked_sub(size.saturating_sub(paid_for));
        self.free_bytes =
            left.ok_or_else(|| io::Error::other("holes and hard links add up to more than --disk"))?;
        if let Some(known) = known {
            return Ok(known.clone());
        }
        let contents = Contents::new(file, size)?;
        let digest = match &mut self.transaction {
            Some(transaction) => transaction.keep(contents, self.cancel)?,
            None => contents.digest(self.cancel)?,
        };
        self.kept.insert(digest.clone());
        self.known.insert(identity, (size, digest.clone()));
        Ok((size, digest))
    }

    /// Keeps a host's file if there is room. Failing to loses no work, so it is no error.
    pub(super) fn keep_former(&mut self, file: &File, size: u64, digest: &Digest) {
        if let Some(transaction) = &mut self.transaction
            && size <= self.former_bytes
            && self.kept.insert(digest.clone())
        {
            self.former_bytes -= size;
            let _ = transaction.keep(Contents::like(file, size, digest), self.cancel);
        }
    }

    pub(super) fn has_room_for_name(&mut self, length: usize) -> bool {
        self.name_bytes = self.name_bytes.saturating_sub(length + ENTRY_OVERHEAD);
        self.name_bytes > 0
    }
}
