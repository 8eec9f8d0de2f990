//! A `/proc` that shows only the guest, and the little of `/sys` that runtimes read.

pub(super) mod ipc;
mod machine;
mod maps;
mod process;
mod status;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::boot::Builder;
use super::generated;
use crate::kernel::abi::SysResult;
use crate::kernel::vfs::{Caller, FsType, Target};

const PROCFS: FsType = FsType { name: "proc", magic: libc::PROC_SUPER_MAGIC, is_read_only: true };

/// Gives the text of the file of that name in `/proc/net`.
pub type SocketTables = Arc<dyn Fn(&str) -> SysResult<String> + Send + Sync>;

pub(super) fn add_to(tree: &mut Builder, host_proc: OwnedFd, sockets: &SocketTables) -> SysResult<()> {
    let superblock = tree.vfs.mounts.new_superblock(b"/proc", PROCFS, None);
    tree.mount(b"/proc", superblock.new_inode(libc::S_IFDIR | 0o555, (0, 0), process::Processes))?;
    let mut link = |at: &str, target: fn(&Caller) -> String| {
        let ops = generated::Symlink(move |caller: &Caller| Ok(Target::Path(target(caller).into())));
        tree.add(at.as_bytes(), |superblock| superblock.new_inode(libc::S_IFLNK | 0o777, (0, 0), ops))
    };
    link("/proc/self", |caller| caller.pid.to_string())?;
    link("/proc/thread-self", |caller| format!("{}/task/{}", caller.pid, caller.tid))?;
    for name in ["tcp", "tcp6", "udp", "udp6", "unix"] {
        let sockets = Arc::clone(sockets);
        tree.add_generated(&format!("/proc/net/{name}"), move || Ok(sockets(name)?.into()))?;
    }
    machine::add_to(tree, host_proc)
}
