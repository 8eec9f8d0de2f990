//! Finds attachments in `/proc/PID/maps`.
//!
//! `munmap`, `mremap` and the like are not trapped, so the host kernel's list is the only true one.

use std::collections::HashMap;
use std::ops::Range;

use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::vfs::{Caller, FileId};

pub struct Mapping {
    pub addresses: Range<u64>,
    offset: u64,
    pub file: FileId,
}

/// The shared mappings in a listing.
fn parse(maps: &[u8]) -> impl Iterator<Item = Mapping> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').map_while(|field| str::from_utf8(field).ok());
        let (start, end) = fields.next()?.split_once('-')?;
        fields.next().filter(|rights| rights.ends_with('s'))?;
        let (offset, (major, minor), ino) = (fields.next()?, fields.next()?.split_once(':')?, fields.next()?);
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let file =
            FileId { dev: libc::makedev(hex(major)? as u32, hex(minor)? as u32), ino: ino.parse().ok()? };
        Some(Mapping { addresses: hex(start)?..hex(end)?, offset: hex(offset)?, file })
    })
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
) -> SysResult<(Mapping, bool)> {
    let maps = caller.vfs.proc.read(&format!("{}/maps", caller.tid))?;
    let mut in_place = parse(&maps).filter(|it| it.addresses.start.checked_sub(address) == Some(it.offset));
    let first = in_place.find(|it| is_segment(it.file)).ok_or(Errno::EINVAL)?;
    let is_last = in_place.all(|it| it.file != first.file);
    Ok((first, is_last))
}
