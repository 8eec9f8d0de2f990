//! Chooses what to inject, from the calls that a program was seen to make.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::audit::{Event, EventKind, FileAccess, Text, Verdict};
use crate::kernel::abi::Errno::{self, *};
use crate::kernel::table::{self, Kind, Row};
use crate::policy::Policy;

/// A fault is tried at this many of a site's first calls, and at its last.
const CALLS_PER_SITE: usize = 8;
const MOST_SITES: usize = 50_000;

/// One denial or fault.
#[derive(Clone, Debug, PartialEq)]
pub struct Injection {
    pub syscall: &'static str,
    /// `None` for a denial.
    pub errno: Option<Errno>,
    /// `None` for every call.
    pub nth: Option<u64>,
    /// What the call was about when nothing was injected.
    pub path: Option<Text>,
    /// The dynamic linker makes this call too, so if every one fails the program is never reached.
    pub must_aim: bool,
}

impl Injection {
    /// The flag of `run`, and its value.
    pub fn flag(&self) -> [String; 2] {
        let nth = self.nth.map(|nth| format!(",nth={nth}")).unwrap_or_default();
        match self.errno {
            Some(errno) => ["--fault".into(), format!("{}={errno:?}{nth}", self.syscall)],
            None => ["--deny".into(), self.syscall.into()],
        }
    }

    pub fn applied_to(&self, policy: &Policy) -> crate::Result<Policy> {
        let [_, value] = self.flag();
        if self.errno.is_some() { policy.clone().fault(&value) } else { policy.clone().deny(&value) }
    }
}

/// The calls of one syscall on one path or descriptor.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    number: u64,
    path: Option<Text>,
    descriptor: Option<u64>,
}

#[derive(Default)]
struct Visits {
    /// Each call's ordinal among all those of its syscall, as `nth` counts.
    ordinals: Vec<u64>,
    last_seq: u64,
    writes: bool,
}

#[derive(Default)]
pub struct Planner {
    counts: BTreeMap<u64, u64>,
    sites: BTreeMap<Site, Visits>,
    started: bool,
    /// The processes in which the dynamic linker is at work, and the calls that it has made.
    linking: BTreeSet<i32>,
    linker_calls: BTreeSet<u64>,
}

impl Planner {
    pub fn add(&mut self, event: &Event) {
        let Some(row) = event.syscall.as_deref().and_then(table::named) else { return };
        let is_linker = self.follow_linker(event, row);
        if !self.started || event.kind != EventKind::Call || event.verdict == Verdict::Deny {
            self.started |= event.access == Some(FileAccess::Execute) && event.succeeded();
            return;
        }
        let count = self.counts.entry(row.number).or_default();
        *count += 1;
        if is_linker
            || !event.succeeded()
            || realistic(row, false).is_empty()
            || self.sites.len() >= MOST_SITES
        {
            return;
        }
        let takes_descriptor = row.args.first().is_some_and(|arg| arg.kind == Kind::Fd);
        let descriptor = event.args.first().copied().filter(|_| takes_descriptor);
        let visits =
            self.sites.entry(Site { number: row.number, path: event.path.clone(), descriptor }).or_default();
        visits.ordinals.truncate(CALLS_PER_SITE);
        visits.ordinals.push(*count);
        visits.last_seq = event.seq;
        visits.writes |= event.access.is_some_and(FileAccess::writes);
    }

    /// Whether the call is the dynamic linker's, whose faults are not the program's.
    fn follow_linker(&mut self, event: &Event, row: &Row) -> bool {
        if libraries_are_mapped(event, row) {
            self.linking.remove(&event.pid);
        }
        let is_linker = self.linking.contains(&event.pid);
        if is_linker {
            self.linker_calls.insert(row.number);
        } else if !event.interpreters.is_empty() {
            self.linking.insert(event.pid);
        }
        is_linker
    }

    /// Every injection worth trying, the most promising first.
    ///
    /// The program's own files come before the system's, each site is tried once before any is tried
    /// twice, and late calls come before early ones, which are mostly the runtime's start.
    pub fn plan(&self) -> Vec<Injection> {
        let mut ranked = Vec::new();
        let mut denied = Vec::new();
        for (site, visits) in &self.sites {
            let Some(row) = table::row(site.number) else { continue };
            let is_system = site.path.as_ref().is_some_and(|path| is_system_file(&path.to_path_buf()));
            let rank = |round| (is_system, round, std::cmp::Reverse(visits.last_seq));
            let must_aim = self.linker_calls.contains(&row.number);
            let injection =
                |errno, nth| Injection { syscall: row.name, errno, nth, path: site.path.clone(), must_aim };
            for (variety, errno) in realistic(row, visits.writes).iter().enumerate() {
                let last_first = visits.ordinals.iter().cycle().skip(visits.ordinals.len() - 1);
                for (round, nth) in last_first.take(visits.ordinals.len()).enumerate() {
                    ranked.push((rank(round + 2 * variety), injection(Some(*errno), Some(*nth))));
                }
            }
            if !must_aim && !denied.contains(&row.number) {
                denied.push(row.number);
                ranked.push(((false, 1, rank(1).2), Injection { path: None, ..injection(None, None) }));
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, injection)| injection).collect()
    }
}

/// Whether the dynamic linker has gone on to set up the first thread, or to seal what it has relocated.
///
/// arm64 has no `arch_prctl`, and glibc before 2.34 calls `set_tid_address` only in a threaded program.
fn libraries_are_mapped(event: &Event, row: &Row) -> bool {
    match row.name {
        "arch_prctl" | "set_tid_address" => true,
        "mprotect" => event.args.get(2) == Some(&(libc::PROT_READ as u64)),
        _ => false,
    }
}

fn is_system_file(path: &Path) -> bool {
    ["/usr", "/lib", "/lib64", "/etc", "/proc", "/sys"].iter().any(|place| path.starts_with(place))
}

/// The errors that a correct program can meet in real life, the likeliest first.
///
/// Calls that never fail have none. Nor has `close`: a fault would leave the descriptor open, as Linux never does.
fn realistic(row: &Row, writes: bool) -> &'static [Errno] {
    match row.name {
        "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendfile" | "copy_file_range" => {
            &[ENOSPC, EIO]
        }
        "fsync" | "fdatasync" | "fallocate" | "ftruncate" => &[ENOSPC, EIO],
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "getdents" | "getdents64" => &[EIO],
        "mmap" | "mremap" | "execve" | "execveat" => &[ENOMEM],
        "clone" | "fork" | "vfork" => &[EAGAIN],
        "pipe" | "pipe2" | "dup" | "socket" | "socketpair" | "accept" | "accept4" | "memfd_create" => {
            &[EMFILE]
        }
        "eventfd2" | "epoll_create1" | "timerfd_create" | "inotify_init1" => &[EMFILE],
        "connect" => &[ECONNREFUSED, ETIMEDOUT],
        "bind" | "listen" => &[EADDRINUSE],
        "sendto" | "sendmsg" | "recvfrom" | "recvmsg" => &[ECONNRESET],
        "flock" => &[ENOLCK],
        "chdir" | "stat" | "lstat" | "newfstatat" | "statx" => &[EACCES],
        "mkdir" | "mkdirat" | "link" | "linkat" | "symlink" | "symlinkat" => &[ENOSPC, EACCES],
        "rename" | "renameat" | "renameat2" => &[EACCES, EXDEV],
        _ if row.group == "file-change" => &[EACCES],
        _ if row.group == "open" && writes => &[ENOSPC, EACCES],
        _ if row.group == "open" => &[EMFILE, EACCES],
        _ => &[],
    }
}
