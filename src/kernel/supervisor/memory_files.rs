//! Reads, writes and seeks of `/proc/PID/mem`.
//!
//! The guest holds a stand-in, on which the host kernel fails every read and write with `EBADF`. The tracer sees that
//! failure, and has the call carried out here.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::host::memory::Memory;
use crate::kernel::abi::{Errno, OpenFlags, Permission};
use crate::kernel::arch::Registers;
use crate::kernel::syscalls::{Kernel, MOST_BYTES};
use crate::kernel::task::{Copy, Task};
use crate::kernel::vfs::{AddressSpace, Handle, Inode};

/// How far a call has got.
pub enum Attempt {
    Returns(i64),
    /// The protection of a page may be all that is in the way, and only the tracer can ignore that.
    Copied {
        count: u64,
        left: Copy,
        space: AddressSpace,
        advances: Option<Arc<Inode>>,
    },
}

/// Whether a call that ends with these registers may have been on a memory file.
pub fn may_concern(registers: &Registers) -> bool {
    match registers.call_number().map(|number| number as i64) {
        Some(libc::SYS_read | libc::SYS_write | libc::SYS_pread64 | libc::SYS_pwrite64) => {
            registers.result() == -(Errno::EBADF as i64)
        }
        // The stand-in's own offset is not the file's, so it may refuse a step back.
        Some(libc::SYS_lseek) => registers.result() >= 0 || registers.result() == -(Errno::EINVAL as i64),
        _ => false,
    }
}

/// `None` if the call's own result stands. Precondition: `task` is pinned.
pub fn attempt(kernel: &Kernel, task: &Task, registers: &Registers) -> Option<Attempt> {
    let (number, [fd, buffer, count, position, ..]) = (registers.call_number()? as i64, registers.args());
    let inode = Arc::clone(Handle::of_descriptor(&kernel.vfs, task.tid, fd as i32).ok()?.inode());
    let file = inode.ops.memory_file()?;
    if number == libc::SYS_lseek {
        let start = match count as i32 {
            libc::SEEK_SET => 0,
            libc::SEEK_CUR => file.offset.load(SeqCst),
            _ => return Some(Attempt::Returns(-(Errno::EINVAL as i64))),
        };
        file.offset.store(start.wrapping_add(buffer), SeqCst);
        return Some(Attempt::Returns(start.wrapping_add(buffer) as i64));
    }
    let is_write = matches!(number, libc::SYS_write | libc::SYS_pwrite64);
    file.rights.contains(if is_write { Permission::WRITE } else { Permission::READ }).then_some(())?;
    let Some(space) = kernel.tasks.renewed(&file.space) else { return Some(Attempt::Returns(0)) };
    let is_sequential = matches!(number, libc::SYS_read | libc::SYS_write);
    let remote = if is_sequential { file.offset.load(SeqCst) } else { position };
    let whole = Copy { local: buffer, remote, length: count.min(MOST_BYTES), is_write };
    let count = kernel.tasks.copy(&Memory(task.tid), &space, whole);
    Some(Attempt::Copied { count, left: whole.after(count), space, advances: is_sequential.then_some(inode) })
}

/// Spares the next program the cost of being watched, unless it inherits such a file. Precondition: `task` is pinned.
pub fn before_exec(kernel: &Kernel, task: &Task) {
    let is_inherited = |&fd: &i32| {
        Handle::of_descriptor(&kernel.vfs, task.tid, fd)
            .is_ok_and(|it| it.inode().ops.memory_file().is_some())
            && kernel
                .proc
                .descriptor_info(task.tid, fd)
                .is_ok_and(|it| !it.flags.contains(OpenFlags::CLOEXEC))
    };
    if task.process.has_memory_files.load(SeqCst) {
        let descriptors = kernel.proc.descriptors(task.tid).unwrap_or_default();
        task.process.has_memory_files.store(descriptors.iter().any(is_inherited), SeqCst);
    }
}
