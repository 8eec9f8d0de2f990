//! The directory of one process or thread in `/proc`.

use std::sync::Arc;
use std::time::Duration;

use super::init::Init;
use super::{machine, maps, memory, status, transient_inode, writable};
use crate::kernel::abi::{Errno, INIT, Pid, Stat, SysResult};
use crate::kernel::fs::generated;
use crate::kernel::vfs::{
    Caller, Dentry, DirEntry, FileType, Found, Handle, InodeOps, Inspected, Lookup, Target, Vfs, parse_number,
};

type Read = fn(&Vfs, &Caller, &Inspected) -> SysResult<Vec<u8>>;
type Follow = fn(&Vfs, &Inspected) -> Arc<Dentry>;

/// Every id stands for itself, as outside any user namespace.
const ID_MAP: &[u8] = b"         0          0 4294967295\n";
const NO_LOGIN: &[u8] = b"4294967295";

const FILES: [(&str, Read); 23] = [
    ("auxv", |vfs, _, thread| Ok(memory::auxiliary_vector(thread, &real(vfs, thread, "auxv")?))),
    ("cgroup", |_, _, _| Ok(b"0::/\n".to_vec())),
    ("children", |vfs, _, Inspected { pid, tid, .. }| {
        Ok(vfs.proc.read(&format!("{pid}/task/{tid}/children"))?)
    }),
    ("cmdline", |vfs, _, thread| command_line(vfs, thread)),
    ("coredump_filter", |_, _, _| Ok(b"00000033\n".to_vec())),
    ("environ", |vfs, _, thread| real(vfs, thread, "environ")),
    ("gid_map", |_, _, _| Ok(ID_MAP.to_vec())),
    ("io", |vfs, _, thread| real(vfs, thread, "io")),
    ("limits", |vfs, _, thread| real(vfs, thread, "limits")),
    ("loginuid", |_, _, _| Ok(NO_LOGIN.to_vec())),
    ("maps", |vfs, _, thread| Ok(maps::translate(vfs, &real(vfs, thread, "maps")?))),
    ("mountinfo", |vfs, _, _| Ok(machine::mount_info(vfs))),
    ("mounts", |vfs, _, _| Ok(machine::mounts(vfs))),
    ("oom_score", |_, _, _| Ok(b"0\n".to_vec())),
    ("schedstat", |vfs, _, thread| real(vfs, thread, "schedstat")),
    ("sessionid", |_, _, _| Ok(NO_LOGIN.to_vec())),
    ("smaps", |vfs, _, thread| Ok(maps::translate(vfs, &real(vfs, thread, "smaps")?))),
    ("smaps_rollup", |vfs, _, thread| real(vfs, thread, "smaps_rollup")),
    ("stat", |vfs, caller, thread| Ok(status::stat(caller, thread, &real(vfs, thread, "stat")?))),
    ("statm", |vfs, _, thread| real(vfs, thread, "statm")),
    ("status", |vfs, caller, thread| Ok(status::status(caller, thread, &real(vfs, thread, "status")?))),
    ("uid_map", |_, _, _| Ok(ID_MAP.to_vec())),
    ("wchan", |_, _, _| Ok(b"0".to_vec())),
];

/// The files that are renewed while they are open, and after how long. A reader that has yet to see the end of a
/// text would get a piece of a longer one, and those with keys would then not parse.
const LIVE: [(&str, Duration); 4] = [
    ("io", Duration::from_secs(1)),
    ("stat", Duration::ZERO),
    ("statm", Duration::ZERO),
    ("status", Duration::from_secs(1)),
];

const LINKS: [(&str, Follow); 3] = [
    ("cwd", |_, thread| Arc::clone(&thread.cwd)),
    ("exe", |_, thread| Arc::clone(&thread.program)),
    ("root", |vfs, _| Arc::clone(vfs.root())),
];

pub fn inspect<T>(caller: &Caller, tid: Pid, look: impl Fn(&Inspected) -> SysResult<T>) -> SysResult<T> {
    let mut result = Err(Errno::ENOENT.into());
    let was_guests = caller.guests.inspect(tid, &mut |thread| result = look(thread));
    if was_guests { result } else { Err(Errno::ENOENT.into()) }
}

/// The host's version of a file. A process's is the sum of its threads, and another thread's is its own.
pub fn real(vfs: &Vfs, thread: &Inspected, name: &str) -> SysResult<Vec<u8>> {
    let Inspected { pid, tid, .. } = thread;
    let path = if pid == tid { format!("{pid}/{name}") } else { format!("{pid}/task/{tid}/{name}") };
    Ok(vfs.proc.read(&path)?)
}

fn command_line(vfs: &Vfs, thread: &Inspected) -> SysResult<Vec<u8>> {
    let line = real(vfs, thread, "cmdline")?;
    if thread.script_words.is_empty() {
        return Ok(line);
    }
    let after_first = line.iter().position(|&byte| byte == 0).map_or(line.len(), |end| end + 1);
    Ok([&thread.script_words, &line[after_first..]].concat())
}

/// An inode that belongs to the user of thread `tid`.
fn inode(at: &Lookup, tid: Pid, kind: FileType, ops: impl InodeOps) -> Found {
    let credentials = inspect(at.caller, tid, |thread| Ok(Arc::clone(&thread.credentials)))?;
    let owner = (credentials.user.effective, credentials.group.effective);
    let mode = match kind {
        FileType::Directory => 0o555,
        FileType::Symlink => 0o777,
        _ if at.name == b"mem" => 0o600,
        _ if ops.ignores_read_only() => 0o644,
        _ => 0o444,
    };
    transient_inode(at, kind.mode_bits() | mode, owner, ops)
}

fn numbered(numbers: Vec<i32>, kind: FileType) -> Vec<DirEntry> {
    numbers.into_iter().map(|number| DirEntry::unnumbered(number.to_string(), kind)).collect()
}

/// The top of `/proc`. As on Linux, threads can be looked up there but are not listed.
pub struct Processes(pub Init);

impl InodeOps for Processes {
    fn lookup(&self, at: &Lookup) -> Found {
        match parse_number(at.name) {
            Some(INIT) => self.0.inode(at),
            Some(tid) => inode(at, tid, FileType::Directory, Thread { tid, has_threads: true }),
            None => Ok(None),
        }
    }

    fn list(&self, caller: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let pids = [vec![INIT], caller.guests.processes(), caller.guests.zombies()];
        Ok(numbered(pids.concat(), FileType::Directory))
    }
}

struct Threads(Pid);

impl InodeOps for Threads {
    fn lookup(&self, at @ &Lookup { caller, name, .. }: &Lookup) -> Found {
        let is_sibling = |&tid: &Pid| inspect(caller, tid, |thread| Ok(thread.pid)) == Ok(self.0);
        let Some(tid) = parse_number(name).filter(is_sibling) else { return Ok(None) };
        inode(at, tid, FileType::Directory, Thread { tid, has_threads: false })
    }

    fn list(&self, caller: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        Ok(numbered(caller.guests.threads(self.0), FileType::Directory))
    }

    /// Some programs count their threads by the links.
    fn stat(&self, caller: &Caller, handle: &Handle) -> SysResult<Stat> {
        Ok(Stat { nlink: 2 + caller.guests.threads(self.0).len() as u64, ..handle.inode().stat() })
    }
}

struct Thread {
    tid: Pid,
    has_threads: bool,
}

impl InodeOps for Thread {
    fn lookup(&self, at @ &Lookup { caller, name, .. }: &Lookup) -> Found {
        let tid = self.tid;
        if let Some(&(_, read)) = FILES.iter().find(|(known, _)| known.as_bytes() == name) {
            let text = move |caller: &Caller| inspect(caller, tid, |thread| read(caller.vfs, caller, thread));
            return match LIVE.iter().find(|(live, _)| live.as_bytes() == name) {
                Some(&(_, delay)) => {
                    inode(at, tid, FileType::Regular, generated::LiveFile(Arc::new(text), delay))
                }
                None => inode(at, tid, FileType::Regular, generated::File(text)),
            };
        }
        if let Some(kind) = writable::KINDS.into_iter().find(|kind| kind.name.as_bytes() == name) {
            return inode(at, tid, FileType::Regular, writable::File(tid, kind));
        }
        if let Some(&(_, follow)) = LINKS.iter().find(|(known, _)| known.as_bytes() == name) {
            let link = magic_link(tid, move |vfs, thread| Ok(follow(vfs, thread).into()));
            return inode(at, tid, FileType::Symlink, link);
        }
        let descriptors = |shown_as| inode(at, tid, FileType::Directory, Descriptors { tid, shown_as });
        match name {
            b"fd" => descriptors(FileType::Symlink),
            b"fdinfo" => descriptors(FileType::Regular),
            b"mem" => inode(at, tid, FileType::Regular, memory::File(tid, Default::default())),
            b"net" => {
                let link = generated::Symlink(|_: &Caller| Ok(Target::Path(b"/proc/net".to_vec())));
                inode(at, tid, FileType::Symlink, link)
            }
            b"task" if self.has_threads => {
                let threads = Threads(inspect(caller, tid, |thread| Ok(thread.pid))?);
                inode(at, tid, FileType::Directory, threads)
            }
            _ => Ok(None),
        }
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let files =
            FILES.iter().map(|(name, _)| *name).chain(writable::KINDS.map(|kind| kind.name)).chain(["mem"]);
        let files = files.map(|name| DirEntry::unnumbered(name, FileType::Regular));
        let links = LINKS.iter().map(|(name, _)| *name).chain(["net"]);
        let links = links.map(|name| DirEntry::unnumbered(name, FileType::Symlink));
        let directories = ["fd", "fdinfo"].into_iter().chain(self.has_threads.then_some("task"));
        let directories = directories.map(|name| DirEntry::unnumbered(name, FileType::Directory));
        Ok(files.chain(links).chain(directories).collect())
    }
}

fn magic_link(
    tid: Pid,
    find: impl Fn(&Vfs, &Inspected) -> SysResult<Handle> + Send + Sync + 'static,
) -> impl InodeOps {
    generated::Symlink(move |caller: &Caller| {
        let find_if_alive = |thread: &Inspected| {
            if thread.is_zombie { Err(Errno::ENOENT.into()) } else { find(caller.vfs, thread) }
        };
        inspect(caller, tid, find_if_alive).map(Target::Magic)
    })
}

/// `fd` has a link for each, and `fdinfo` a file.
struct Descriptors {
    tid: Pid,
    shown_as: FileType,
}

impl InodeOps for Descriptors {
    fn lookup(&self, at @ &Lookup { caller, name, .. }: &Lookup) -> Found {
        let (tid, Some(fd)) = (self.tid, parse_number(name)) else { return Ok(None) };
        let find = move |vfs: &Vfs, thread: &Inspected| {
            Handle::of_descriptor(vfs, thread.tid, fd).map_err(|_| Errno::ENOENT.into())
        };
        inspect(caller, tid, |thread| find(caller.vfs, thread))?;
        if self.shown_as == FileType::Symlink {
            return inode(at, tid, self.shown_as, magic_link(tid, find));
        }
        let describe = move |caller: &Caller| {
            inspect(caller, tid, |thread| {
                let handle = find(caller.vfs, thread)?;
                Ok(status::descriptor(&handle, &real(caller.vfs, thread, &format!("fdinfo/{fd}"))?))
            })
        };
        inode(at, tid, self.shown_as, generated::File(describe))
    }

    fn list(&self, caller: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let numbers = inspect(caller, self.tid, |thread| Ok(caller.vfs.proc.descriptors(thread.tid)?))?;
        Ok(numbered(numbers, self.shown_as))
    }
}
