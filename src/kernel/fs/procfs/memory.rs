//! What `/proc` shows of a process's memory: `mem` and `auxv`.

use std::sync::OnceLock;

use crate::host::memory::Memory;
use crate::kernel::abi::{Addr, Errno, OpenFlags, Pid, SysResult};
use crate::kernel::vfs::{Caller, Handle, InodeOps, Inspected, MemoryFile, Opened};

/// The loader moves the vector less far than this below the random bytes.
const WINDOW: u64 = 7 << 10;

/// Each lookup makes an inode, so one stands for an open file.
pub struct File(pub Pid, pub OnceLock<MemoryFile>);

impl InodeOps for File {
    fn open(&self, caller: &Caller, handle: &Handle, flags: OpenFlags) -> SysResult<Opened> {
        let (space, rights) =
            (caller.guests.open_memory(caller.tid, self.0, flags.writes())?, flags.permission());
        // It is opened a second time only through `/proc/PID/fd`.
        if !self.1.get_or_init(|| MemoryFile { space, rights, offset: 0.into() }).rights.contains(rights) {
            return Err(Errno::EACCES.into());
        }
        caller.vfs.open_files.open_path_stand_in(&caller.vfs.store, &handle.dentry).map(Opened::Ready)
    }

    fn memory_file(&self) -> Option<&MemoryFile> {
        self.1.get()
    }

    fn ignores_read_only(&self) -> bool {
        true
    }
}

/// The host's vector describes the loader, which has left the program's on the stack. If the program has
/// overwritten that, only the ids are put right.
pub fn auxiliary_vector(thread: &Inspected, real: &[u8]) -> Vec<u8> {
    let (user, group) = (thread.credentials.user, thread.credentials.group);
    let real = words(real);
    let on_stack = find_on_stack(thread, real.as_chunks().0);
    let shown = on_stack.as_ref().unwrap_or(&real).as_chunks().0.iter().flat_map(|&[key, value]| {
        let id = match key {
            libc::AT_UID => user.real,
            libc::AT_EUID => user.effective,
            libc::AT_GID => group.real,
            libc::AT_EGID => group.effective,
            _ => return [key, value],
        };
        [key, id.into()]
    });
    shown.flat_map(u64::to_ne_bytes).collect()
}

fn find_on_stack(thread: &Inspected, real: &[[u64; 2]]) -> Option<Vec<u64>> {
    let [_, random] = real.iter().find(|[key, _]| *key == libc::AT_RANDOM).filter(|_| !thread.is_zombie)?;
    let start = Addr::new((random & !7).checked_sub(WINDOW)?);
    let stack = words(&start.read_bytes(&Memory(thread.tid), WINDOW as usize).ok()?);
    let is_rewritten = |&[key, value]: &[u64; 2], &[own_key, own]: &[u64; 2]| {
        key == own_key && (key != libc::AT_ENTRY || value != own)
    };
    let is_vector = |it: &&[u64]| it.as_chunks().0.iter().zip(real).all(|(it, own)| is_rewritten(it, own));
    stack.windows(2 * real.len()).rfind(is_vector).map(Vec::from)
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}
