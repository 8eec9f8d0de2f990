//! Finds attachments in `/proc/PID/maps`.
//!
//! `munmap`, `mremap` and the like are not trapped, so the host kernel's list is the only true one.

use std::collections::HashMap;
use std::ops::Range;

use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::vfs::mappings::{self, Mapping};
use crate::kernel::vfs::{Caller, FileId};

pub struct Piece {
    pub addresses: Range<u64>,
    pub file: FileId,
}

/// The shared mappings in a listing.
fn parse(maps: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    mappings::parse(maps).filter(Mapping::is_shared)
}

/// Adds to the count of each of these files its mappings in all address spaces. That is Linux's `shm_nattch`.
pub fn count(caller: &Caller, counts: &mut HashMap<FileId, u64>) {
    for threads in caller.guests.address_spaces() {
        // A thread that has exited shows nothing.
        let read = |tid| {
            let mut maps = None;
            let was_guest =
                caller.guests.inspect(tid, &mut |_| maps = caller.vfs.proc.read(&format!("{tid}/maps")).ok());
            maps.filter(|maps| was_guest && !maps.is_empty())
        };
        for mapping in parse(&threads.into_iter().find_map(read).unwrap_or_default()) {
            counts.entry(mapping.file).and_modify(|count| *count += 1);
        }
    }
}

/// Finds the first piece of the caller's attachment at `address`, and says whether that is also the last.
/// There are several where the guest has changed or unmapped a part.
pub fn piece_at(
    caller: &Caller,
    address: u64,
    is_segment: impl Fn(FileId) -> bool,
) -> SysResult<(Piece, bool)> {
    let maps = caller.vfs.proc.read(&format!("{}/maps", caller.tid))?;
    let mut in_place = parse(&maps).filter(|it| it.addresses.start.checked_sub(address) == Some(it.offset));
    let first = in_place.find(|it| is_segment(it.file)).ok_or(Errno::EINVAL)?;
    let is_last = in_place.all(|it| it.file != first.file);
    Ok((Piece { addresses: first.addresses, file: first.file }, is_last))
}
