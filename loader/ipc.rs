//! The parts of IPC calls that change what only the guest holds: its mappings and its open file descriptions.
//!
//! The supervisor has checked each call before it sends the thread here. All of this is what the thread could
//! do by itself.

use crate::plan::{MORE_PIECES, SHMDT};
use crate::sys::{
    self, CLOSE, EINVAL, FCNTL, MAP_SHARED, MMAP, MUNMAP, PROT_EXEC, PROT_READ, PROT_WRITE,
};

const SHM_RDONLY: u64 = 0o10000;
const SHM_REMAP: u64 = 0o40000;
const SHM_EXEC: u64 = 0o100000;
const F_SETFL: u64 = 4;
const EEXIST: i64 = -17;

/// Maps a segment's descriptor, and closes it. The low 16 bits beside that are the address's offset in its page.
///
/// # Safety
/// The program has called `shmat` with this address and these flags.
pub unsafe fn attach(address: u64, flags: u64, packed: u64, size: u64) -> i64 {
    let (fd, lead) = (packed >> 16, packed & 0xffff);
    let write = if flags & SHM_RDONLY == 0 { PROT_WRITE } else { 0 };
    let execute = if flags & SHM_EXEC == 0 { 0 } else { PROT_EXEC };
    let placement = match address {
        0 => 0,
        _ if flags & SHM_REMAP == 0 => sys::MAP_FIXED_NOREPLACE,
        _ => sys::MAP_FIXED,
    };
    let (start, protection) = (address - lead, PROT_READ | write | execute);
    // SAFETY: it replaces memory only if the program has asked for that.
    let result = unsafe { sys::call(MMAP, [start, size, protection, MAP_SHARED | placement, fd, 0]) };
    // SAFETY: it changes no memory.
    unsafe { sys::call(CLOSE, [fd, 0, 0, 0, 0, 0]) };
    if result == EEXIST { EINVAL } else { result }
}

/// Unmaps one piece of an attachment. The call is made again if `length` has `MORE_PIECES` added.
///
/// # Safety
/// The program has called `shmdt` for that attachment.
pub unsafe fn detach(start: u64, length: u64) -> i64 {
    // SAFETY: the caller's promise.
    let result = unsafe { sys::call(MUNMAP, [start, length & !MORE_PIECES, 0, 0, 0, 0]) };
    if result == 0 && length & MORE_PIECES != 0 { SHMDT.into() } else { result }
}

pub fn set_queue_flags(fd: u64, flags: u64) -> i64 {
    // SAFETY: this command changes no memory.
    unsafe { sys::call(FCNTL, [fd, F_SETFL, flags, 0, 0, 0]) }
}
