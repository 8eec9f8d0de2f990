//! The folder of one process or thread in `/proc`.

use std::sync::Arc;

use super::{Inspected, machine, maps, status};
use crate::kernel::abi::{Errno, Pid, SysResult};
use crate::kernel::vfs::folder::{Folder, Generator, parse_number};
use crate::kernel::vfs::node::{Body, Kind, Node, Target};
use crate::kernel::vfs::{Caller, Handle, Vfs};

type Read = fn(&Vfs, &Caller, &Inspected) -> SysResult<Vec<u8>>;
type Follow = fn(&Vfs, &Inspected) -> Arc<Node>;

const FILES: [(&str, Read); 17] = [
    ("auxv", |vfs, _, thread| Ok(status::auxiliary_vector(thread, &real(vfs, thread, "auxv")?))),
    ("cgroup", |_, _, _| Ok(b"0::/\n".to_vec())),
    ("cmdline", |vfs, _, thread| command_line(vfs, thread)),
    ("comm", |vfs, _, thread| real(vfs, thread, "comm")),
    ("coredump_filter", |_, _, _| Ok(b"00000033\n".to_vec())),
    ("environ", |vfs, _, thread| real(vfs, thread, "environ")),
    ("io", |vfs, _, thread| real(vfs, thread, "io")),
    ("limits", |vfs, _, thread| real(vfs, thread, "limits")),
    ("maps", |vfs, _, thread| Ok(maps::translate(vfs, &real(vfs, thread, "maps")?))),
    ("mountinfo", |vfs, _, _| Ok(machine::mount_info(vfs))),
    ("mounts", |vfs, _, _| Ok(machine::mounts(vfs))),
    ("oom_score_adj", |_, _, _| Ok(b"0\n".to_vec())),
    ("smaps", |vfs, _, thread| Ok(maps::translate(vfs, &real(vfs, thread, "smaps")?))),
    ("smaps_rollup", |vfs, _, thread| real(vfs, thread, "smaps_rollup")),
    ("stat", |vfs, caller, thread| Ok(status::stat(caller, &real(vfs, thread, "stat")?))),
    ("statm", |vfs, _, thread| real(vfs, thread, "statm")),
    ("status", |vfs, caller, thread| Ok(status::status(caller, thread, &real(vfs, thread, "status")?))),
];

const LINKS: [(&str, Follow); 3] = [
    ("cwd", |_, thread| Arc::clone(&thread.cwd)),
    ("exe", |_, thread| Arc::clone(&thread.program)),
    ("root", |vfs, _| Arc::clone(&vfs.root)),
];

fn inspect<T>(caller: &Caller, tid: Pid, look: impl Fn(&Inspected) -> SysResult<T>) -> SysResult<T> {
    let mut result = Err(Errno::ENOENT.into());
    if caller.guests.inspect(tid, &mut |thread| result = look(thread)) {
        result
    } else {
        Err(Errno::ENOENT.into())
    }
}

/// The host's version of a file. A process's is the sum of its threads, and another thread's is its own.
fn real(vfs: &Vfs, thread: &Inspected, name: &str) -> SysResult<Vec<u8>> {
    let Inspected { pid, tid, .. } = thread;
    Ok(vfs.proc.read(&if pid == tid {
        format!("{pid}/{name}")
    } else {
        format!("{pid}/task/{tid}/{name}")
    })?)
}

fn command_line(vfs: &Vfs, thread: &Inspected) -> SysResult<Vec<u8>> {
    let line = real(vfs, thread, "cmdline")?;
    if thread.script_words.is_empty() {
        return Ok(line);
    }
    let after_first = line.iter().position(|&byte| byte == 0).map_or(line.len(), |end| end + 1);
    Ok([&thread.script_words, &line[after_first..]].concat())
}

/// These nodes are made for each lookup, so their inode numbers come from their place.
fn node(
    caller: &Caller,
    folder: &Node,
    name: &[u8],
    tid: Pid,
    kind: Kind,
    body: Body,
) -> SysResult<Arc<Node>> {
    let owner = inspect(caller, tid, |thread| {
        Ok((thread.credentials.user.effective, thread.credentials.group.effective))
    })?;
    let mode = match kind {
        Kind::Folder => 0o555,
        Kind::Link => 0o777,
        _ => 0o444,
    };
    let ino =
        name.iter().fold(folder.ino, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
            >> 1;
    let stat = Node::initial_stat(ino, kind, mode, owner, &body);
    Ok(Node::new(&folder.volume, stat, None, body))
}

fn numbered(numbers: Vec<i32>, kind: Kind) -> Vec<(String, Kind)> {
    numbers.into_iter().map(|number| (number.to_string(), kind)).collect()
}

/// The top of `/proc`. As on Linux, threads can be looked up there but are not listed.
pub struct Processes;

impl Generator for Processes {
    fn lookup(&self, _: &Vfs, caller: &Caller, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        let tid = parse_number(name).ok_or(Errno::ENOENT)?;
        node(caller, folder, name, tid, Kind::Folder, Folder::generated(Thread { tid, has_threads: true }))
    }

    fn list(&self, _: &Vfs, caller: &Caller) -> SysResult<Vec<(String, Kind)>> {
        Ok(numbered([caller.guests.processes(), caller.guests.zombies()].concat(), Kind::Folder))
    }
}

struct Threads(Pid);

impl Generator for Threads {
    fn lookup(&self, _: &Vfs, caller: &Caller, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        let is_sibling = |&tid: &Pid| inspect(caller, tid, |thread| Ok(thread.pid)) == Ok(self.0);
        let tid = parse_number(name).filter(is_sibling).ok_or(Errno::ENOENT)?;
        node(caller, folder, name, tid, Kind::Folder, Folder::generated(Thread { tid, has_threads: false }))
    }

    fn list(&self, _: &Vfs, caller: &Caller) -> SysResult<Vec<(String, Kind)>> {
        Ok(numbered(caller.guests.threads(self.0), Kind::Folder))
    }
}

struct Thread {
    tid: Pid,
    has_threads: bool,
}

impl Generator for Thread {
    fn lookup(&self, _: &Vfs, caller: &Caller, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        let tid = self.tid;
        let (kind, body) = if let Some(&(_, read)) = FILES.iter().find(|(known, _)| known.as_bytes() == name)
        {
            let generate =
                move |vfs: &Vfs, caller: &Caller| inspect(caller, tid, |thread| read(vfs, caller, thread));
            (Kind::File, Body::GeneratedFile(Box::new(generate)))
        } else if let Some(&(_, follow)) = LINKS.iter().find(|(known, _)| known.as_bytes() == name) {
            (Kind::Link, magic_link(tid, move |vfs, thread| Ok(follow(vfs, thread).into())))
        } else if name == b"fd" {
            (Kind::Folder, Folder::generated(Descriptors { tid, shown_as: Kind::Link }))
        } else if name == b"fdinfo" {
            (Kind::Folder, Folder::generated(Descriptors { tid, shown_as: Kind::File }))
        } else if name == b"task" && self.has_threads {
            (Kind::Folder, Folder::generated(Threads(inspect(caller, tid, |thread| Ok(thread.pid))?)))
        } else {
            return Err(Errno::ENOENT.into());
        };
        let node = node(caller, folder, name, tid, kind, body)?;
        if name == b"task" {
            // Some programs count their threads by this.
            node.meta.lock().stat.nlink += caller.guests.threads(tid).len() as u64;
        }
        Ok(node)
    }

    fn list(&self, _: &Vfs, _: &Caller) -> SysResult<Vec<(String, Kind)>> {
        let files = FILES.iter().map(|(name, _)| (*name, Kind::File));
        let links = LINKS.iter().map(|(name, _)| (*name, Kind::Link));
        let folders = ["fd", "fdinfo"]
            .into_iter()
            .chain(self.has_threads.then_some("task"))
            .map(|name| (name, Kind::Folder));
        Ok(files.chain(links).chain(folders).map(|(name, kind)| (name.to_owned(), kind)).collect())
    }
}

fn magic_link(
    tid: Pid,
    find: impl Fn(&Vfs, &Inspected) -> SysResult<Handle> + Send + Sync + 'static,
) -> Body {
    Body::GeneratedLink(Box::new(move |vfs, caller| {
        inspect(
            caller,
            tid,
            |thread| if thread.is_zombie { Err(Errno::ENOENT.into()) } else { find(vfs, thread) },
        )
        .map(Target::Magic)
    }))
}

/// `fd` has a link for each, and `fdinfo` a file.
struct Descriptors {
    tid: Pid,
    shown_as: Kind,
}

impl Generator for Descriptors {
    fn lookup(&self, vfs: &Vfs, caller: &Caller, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        let fd = parse_number(name).ok_or(Errno::ENOENT)?;
        let find = move |vfs: &Vfs, thread: &Inspected| {
            vfs.descriptor(thread.tid, fd).map_err(|_| Errno::ENOENT.into())
        };
        let tid = self.tid;
        inspect(caller, tid, |thread| find(vfs, thread))?;
        let describe = move |vfs: &Vfs, caller: &Caller| {
            inspect(caller, tid, |thread| {
                Ok(status::descriptor(&find(vfs, thread)?, &real(vfs, thread, &format!("fdinfo/{fd}"))?))
            })
        };
        let body = if self.shown_as == Kind::Link {
            magic_link(tid, find)
        } else {
            Body::GeneratedFile(Box::new(describe))
        };
        node(caller, folder, name, tid, self.shown_as, body)
    }

    fn list(&self, vfs: &Vfs, caller: &Caller) -> SysResult<Vec<(String, Kind)>> {
        inspect(caller, self.tid, |thread| Ok(numbered(vfs.proc.descriptors(thread.tid)?, self.shown_as)))
    }
}
