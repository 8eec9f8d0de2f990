use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::wait::{Id, WaitPidFlag, waitid};
use zerocopy::FromZeros;

use super::*;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Errno;
use crate::kernel::vfs::{FsType, Guests, InodeOps, Superblock};
use crate::protocol::User;

/// Above the highest id that Linux gives.
const UNUSED_PID: Pid = 1 << 23;

struct Empty;

impl InodeOps for Empty {}

/// A program that is never run.
pub fn load() -> Load {
    let fs_type = FsType { name: "empty", magic: 0, is_read_only: true };
    let inode = Arc::new(Superblock::new(0, b"/", fs_type, None)).new_inode(libc::S_IFDIR, (0, 0), Empty);
    Load {
        plan: Plan::new_zeroed(),
        segments: Vec::new(),
        program: std::fs::File::open("/dev/null").unwrap().into(),
        interpreter: None,
        files: Vec::new(),
        dentry: Dentry::new(inode, None, b"", None),
        argv: Vec::new(),
        script: None,
    }
}

pub fn table(limit: u32) -> Tasks {
    Tasks::new(limit, &Arc::new(ProcDir::new(std::fs::File::open("/proc").unwrap().into())), None)
}

pub fn add_process(tasks: &Tasks, pid: Pid) -> Arc<Task> {
    let program = load().dentry;
    let fs = FsContext { cwd: Arc::clone(&program), umask: 0 };
    let core_limit = Rlimit::default();
    let state =
        ProcessState { program, script_words: Arc::default(), loader_path: 0, core_limit, is_dumpable: true };
    let credentials = Arc::new(Credentials::of(User { uid: 0, gid: 0 }));
    let task = Arc::new(Task::first(pid, 0, state, fs, credentials, tasks.take_slot().unwrap()));
    assert!(tasks.insert(&task, Duration::ZERO));
    task
}

/// A real child of this process that has ended, and has been retired from the table.
fn add_zombie(tasks: &Tasks) -> Child {
    let child = Command::new("true").spawn().unwrap();
    let pid = nix::unistd::Pid::from_raw(child.id() as Pid);
    waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    assert!(tasks.retire(&add_process(tasks, pid.as_raw()), Duration::ZERO));
    child
}

fn is_full(tasks: &Tasks) -> bool {
    tasks.take_slot().is_err_and(|fail| fail.errno == Errno::EAGAIN)
}

#[test]
fn slots_are_limited_and_come_back() {
    let tasks = table(2);
    let (first, _second) = (tasks.take_slot().unwrap(), tasks.take_slot().unwrap());
    assert!(is_full(&tasks));
    drop(first);
    assert!(!is_full(&tasks));
    assert_eq!(tasks.slots.refusals(), 1);
}

#[test]
fn a_pin_holds_off_retirement_but_no_new_pin_is_given() {
    let tasks = table(1);
    let task = add_process(&tasks, UNUSED_PID);
    let while_pinned = tasks.with(task.tid, |_| {
        assert!(tasks.with(task.tid, |_| ()).is_some());
        (tasks.retire(&task, Duration::ZERO), tasks.with(task.tid, |_| ()))
    });
    assert_eq!(while_pinned, Some((false, None)));
    assert!(tasks.retire(&task, Duration::ZERO));
    assert_eq!(tasks.count(), 0);
}

#[test]
fn an_exec_replaces_the_leader_once_it_is_unpinned() {
    let tasks = table(1);
    let old = add_process(&tasks, UNUSED_PID);
    let new = Arc::new(old.after_exec());
    let is_current = |task| tasks.with(UNUSED_PID, |found| Arc::ptr_eq(found, task)).unwrap();
    assert_eq!(tasks.with(old.tid, |_| tasks.insert(&new, Duration::ZERO)), Some(false));
    assert!(is_current(&old));
    assert!(tasks.insert(&new, Duration::ZERO));
    assert!(is_current(&new));
}

#[test]
fn a_thread_leaves_no_zombie() {
    let tasks = table(2);
    let leader = add_process(&tasks, UNUSED_PID);
    let thread =
        Arc::new(leader.child(UNUSED_PID + 1, libc::CLONE_THREAD as u64, tasks.take_slot().unwrap()));
    assert!(tasks.insert(&thread, Duration::ZERO) && tasks.retire(&thread, Duration::ZERO));
    assert_eq!(Arc::strong_count(&thread), 1);
    assert_eq!(tasks.threads(leader.tid), [leader.tid]);
}

#[test]
fn a_zombie_keeps_its_slot_until_its_parent_waits() {
    let tasks = table(21);
    add_process(&tasks, std::process::id() as Pid);
    let children: Vec<_> = (0..20).map(|_| add_zombie(&tasks)).collect();
    let mut slots = Vec::new();
    for mut child in children {
        assert!(tasks.is_zombie(child.id() as Pid) && is_full(&tasks));
        child.wait().unwrap();
        slots.push(tasks.take_slot().unwrap());
    }
    assert!(tasks.zombies().is_empty());
}

#[test]
fn a_zombie_whose_id_is_now_a_host_process_gives_up_its_slot() {
    let tasks = table(1);
    assert!(tasks.retire(&add_process(&tasks, std::process::id() as Pid), Duration::ZERO));
    assert!(!is_full(&tasks));
}
