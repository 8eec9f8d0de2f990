//! The directory of pid 1, which stands for every parent outside the sandbox. It is made up: the real one is the
//! host's init, or the supervisor.

use std::sync::Arc;
use std::time::Duration;

use super::{machine, transient_inode};
use crate::kernel::abi::SysResult;
use crate::kernel::fs::generated;
use crate::kernel::vfs::{Caller, Dentry, DirEntry, FileType, Found, InodeOps, Lookup, Target};

const STATUS: &str = "Name:\tinit\nUmask:\t0022\nState:\tS (sleeping)\nTgid:\t1\nNgid:\t0\nPid:\t1\nPPid:\t0\n\
    TracerPid:\t0\nUid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0\nFDSize:\t0\nGroups:\t \nNSpid:\t1\nVmSize:\t       0 kB\n\
    VmRSS:\t       0 kB\nThreads:\t1\nvoluntary_ctxt_switches:\t0\nnonvoluntary_ctxt_switches:\t0\n";
const IO: &str = "rchar: 0\nwchar: 0\nsyscr: 0\nsyscw: 0\nread_bytes: 0\nwrite_bytes: 0\n";

type Read = fn(&Caller, Init) -> Vec<u8>;

const FILES: [(&str, u32, Read); 13] = [
    ("cgroup", 0o444, |_, _| b"0::/\n".to_vec()),
    ("cmdline", 0o444, |_, _| b"init\0".to_vec()),
    ("comm", 0o444, |_, _| b"init\n".to_vec()),
    ("environ", 0o400, |_, _| b"container=fumehood\0".to_vec()),
    ("io", 0o400, |_, _| IO.into()),
    ("maps", 0o400, |_, _| Vec::new()),
    ("mountinfo", 0o444, |caller, _| machine::mount_info(caller.vfs)),
    ("mounts", 0o444, |caller, _| machine::mounts(caller.vfs)),
    ("smaps", 0o400, |_, _| Vec::new()),
    ("smaps_rollup", 0o400, |_, _| Vec::new()),
    ("stat", 0o444, |_, init| init.stat_line().into()),
    ("statm", 0o444, |_, _| b"0 0 0 0 0 0 0\n".to_vec()),
    ("status", 0o444, |_, _| STATUS.into()),
];

#[derive(Clone, Copy)]
pub struct Init {
    /// When the sandbox started, as time since the host's boot.
    pub started: Duration,
    pub has_threads: bool,
}

impl Init {
    pub fn inode(self, at: &Lookup) -> Found {
        transient_inode(at, libc::S_IFDIR | 0o555, (0, 0), self)
    }

    fn stat_line(self) -> String {
        let ticks = self.started.as_millis() / 10;
        format!("1 (init) S 0 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {ticks}{}\n", " 0".repeat(30))
    }
}

impl InodeOps for Init {
    fn lookup(&self, at: &Lookup) -> Found {
        let init = *self;
        if let Some(&(_, mode, read)) = FILES.iter().find(|(known, ..)| known.as_bytes() == at.name) {
            let file = generated::File(move |caller: &Caller| Ok(read(caller, init)));
            return transient_inode(at, libc::S_IFREG | mode, (0, 0), file);
        }
        match at.name {
            b"cwd" | b"root" => {
                let link = generated::Symlink(|_: &Caller| Ok(Target::Path(b"/".to_vec())));
                transient_inode(at, libc::S_IFLNK | 0o777, (0, 0), link)
            }
            b"fd" => transient_inode(at, libc::S_IFDIR | 0o500, (0, 0), NoDescriptors),
            b"task" if self.has_threads => transient_inode(at, libc::S_IFDIR | 0o555, (0, 0), Threads(init)),
            _ => Ok(None),
        }
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let files = FILES.iter().map(|(name, ..)| DirEntry::unnumbered(name, FileType::Regular));
        let links = ["cwd", "root"].map(|name| DirEntry::unnumbered(name, FileType::Symlink));
        let directories = ["fd"].into_iter().chain(self.has_threads.then_some("task"));
        let directories = directories.map(|name| DirEntry::unnumbered(name, FileType::Directory));
        Ok(files.chain(links).chain(directories).collect())
    }
}

struct NoDescriptors;

impl InodeOps for NoDescriptors {}

struct Threads(Init);

impl InodeOps for Threads {
    fn lookup(&self, at: &Lookup) -> Found {
        if at.name == b"1" { Init { has_threads: false, ..self.0 }.inode(at) } else { Ok(None) }
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        Ok(vec![DirEntry::unnumbered("1", FileType::Directory)])
    }
}
