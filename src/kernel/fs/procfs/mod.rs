//! A `/proc` that shows only the guest, and the little of `/sys` that runtimes read.

mod machine;
mod maps;
mod network;
mod process;
mod status;

use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use self::network::SocketTables;
use super::boot::Builder;
use super::generated;
use crate::kernel::abi::{Errno, Fail, SysResult};
use crate::kernel::vfs::{Caller, FilesystemOps, Target};
use crate::protocol::Limits;

struct Procfs;

impl FilesystemOps for Procfs {
    fn name(&self) -> (&'static str, i64) {
        ("proc", libc::PROC_SUPER_MAGIC)
    }

    fn is_read_only(&self) -> bool {
        true
    }

    /// Runtimes try to tune themselves here, and expect this answer.
    fn refuse_change(&self, _: &[u8]) -> Fail {
        Errno::EACCES.into()
    }
}

pub(super) fn add_to(
    tree: &mut Builder,
    limits: &Limits,
    host_proc: OwnedFd,
    sockets: SocketTables,
) -> SysResult<()> {
    let superblock = tree.vfs.mounts.new_superblock(b"/proc", Arc::new(Procfs));
    tree.mount(b"/proc", superblock.new_inode(libc::S_IFDIR | 0o555, (0, 0), process::Processes))?;
    let mut link = |at: &str, target: fn(&Caller) -> String| {
        let ops = generated::Symlink(move |caller: &Caller| Ok(Target::Path(target(caller).into())));
        tree.add(at.as_bytes(), |superblock| superblock.new_inode(libc::S_IFLNK | 0o777, (0, 0), ops))
    };
    link("/proc/self", |caller| caller.pid.to_string())?;
    link("/proc/thread-self", |caller| format!("{}/task/{}", caller.pid, caller.tid))?;
    tree.add_symlink("/proc/mounts", "self/mounts")?;
    network::add_to(tree, sockets)?;
    machine::add_to(tree, limits, host_proc)
}
