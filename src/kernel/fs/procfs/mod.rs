//! A `/proc` that shows only the guest, and the little of `/sys` that runtimes read.

mod init;
pub(super) mod ipc;
mod machine;
mod maps;
mod memory;
mod process;
mod status;
mod sysctl;
mod topology;
mod writable;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::boot::Builder;
use super::generated;
use crate::host::clock;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::SysResult;
use crate::kernel::vfs::{Caller, Found, FsType, Inode, InodeOps, Lookup, Target};

const PROCFS: FsType = FsType { name: "proc", magic: libc::PROC_SUPER_MAGIC, is_read_only: true };

/// Gives the text of the file of that name in `/proc/net`.
pub type SocketTables = Arc<dyn Fn(&str) -> SysResult<String> + Send + Sync>;

pub(super) fn add_to(tree: &mut Builder, host_proc: OwnedFd, sockets: &SocketTables) -> SysResult<()> {
    let superblock = tree.vfs.mounts.new_superblock(b"/proc", PROCFS, None);
    let processes = process::Processes(init::Init { started: clock::uptime(), has_threads: true });
    tree.mount(b"/proc", superblock.new_inode(libc::S_IFDIR | 0o555, (0, 0), processes))?;
    let host = Arc::new(ProcDir::new(host_proc));
    sysctl::add_to(tree, &host)?;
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
    machine::add_to(tree, host)
}

/// An inode that is made for each lookup, so that its number has to come from its place.
fn transient_inode(at: &Lookup, mode: u32, owner: (u32, u32), ops: impl InodeOps) -> Found {
    let hash = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let ino = at.name.iter().fold(at.directory.inode.ino, hash) >> 1;
    Ok(Some(Inode::new(at.directory.superblock(), Inode::initial_stat(ino, mode, owner), ops)))
}
