//! However a run ends, nothing of it stays on the host.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::support::{DEFAULTS, FUMEHOOD, Host, Running, Scratch, eventually};

/// Leaves a file, a daemon and a stopped process, and takes no notice of polite signals.
const STUBBORN: &str = "trap '' HUP INT TERM; echo x > file; (setsid sleep 100 &)
                        sleep 100 & kill -STOP $!; echo ready; read line";

/// A running sandbox, and all that it has on the host.
struct Footprint {
    front: Running,
    /// The supervisor comes first.
    processes: Vec<Process>,
    directories: Vec<PathBuf>,
}

impl Footprint {
    fn start(scratch: &Scratch, host: Host, walls: &str) -> Self {
        let mut front = scratch.sh(["--walls", walls], STUBBORN).on(host).spawn();
        front.wait_for("ready");
        let processes = descendants(front.pid().cast_signed());
        assert!(processes.len() >= 4, "expected a supervisor, a shell and two sleepers on {host:?}");
        let directories = places().into_iter().flat_map(|place| claims(place, front.pid())).collect();
        Self { front, processes, directories }
    }
}

pub fn descendants(pid: i32) -> Vec<Process> {
    let all: Vec<_> = procfs::process::all_processes().unwrap().flatten().flat_map(|it| it.stat()).collect();
    let mut found = vec![pid];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(all.iter().filter(|it| it.ppid == parent).map(|it| it.pid));
        next += 1;
    }
    found[1..].iter().filter_map(|&pid| Process::new(pid).ok()).collect()
}

/// Where stores and cgroups are made.
fn places() -> Vec<PathBuf> {
    let cgroups = Process::myself().unwrap().cgroups().unwrap().0.into_iter();
    let cgroups = cgroups.map(|it| format!("/sys/fs/cgroup/{}{}", it.controllers.join(","), it.pathname));
    cgroups.chain(["/dev/shm", "/tmp", "/var/tmp"].map(String::from)).map(PathBuf::from).collect()
}

/// The directories in `place` that `owner` has locked.
fn claims(place: PathBuf, owner: u32) -> Vec<PathBuf> {
    use std::os::unix::fs::MetadataExt;
    let locks = procfs::locks().unwrap();
    let held: Vec<_> = locks.iter().filter(|lock| lock.pid == Some(owner.cast_signed())).collect();
    let entries = fs::read_dir(place).into_iter().flatten().flatten();
    let is_held = |entry: &fs::DirEntry| {
        entry.metadata().is_ok_and(|it| {
            held.iter()
                .any(|lock| (libc::makedev(lock.devmaj, lock.devmin), lock.inode) == (it.dev(), it.ino()))
        })
    };
    entries.filter(is_held).map(|entry| entry.path()).collect()
}

fn each_kind_of_site(check: impl Fn(&Scratch, Host, Footprint)) {
    for (host, walls) in
        [(Host::AsIs, "auto"), (Host::AsIs, "none"), (Host::User, "auto"), (Host::BAREST, "auto")]
    {
        let scratch = Scratch::new();
        check(&scratch, host, Footprint::start(&scratch, host, walls));
    }
}

fn all_dead(processes: &[Process]) -> bool {
    processes.iter().all(|process| !process.is_alive())
}

fn all_gone(directories: &[PathBuf]) -> bool {
    directories.iter().all(|directory| !directory.exists())
}

#[test]
fn an_ordinary_end_leaves_nothing() {
    each_kind_of_site(|_, host, Footprint { mut front, processes, directories }| {
        assert!(host != Host::BAREST || !directories.is_empty(), "the store was not found");
        front.send("\n");
        front.wait().success();
        assert!(all_dead(&processes) && all_gone(&directories), "{host:?} left some of {directories:?}");
    });
}

#[test]
fn killing_the_supervisor_kills_the_guest_and_leaves_nothing() {
    each_kind_of_site(|_, host, Footprint { front, processes, directories }| {
        kill(Pid::from_raw(processes[0].pid), Signal::SIGKILL).unwrap();
        front.wait().exits(125).complains("supervisor");
        eventually("every guest process is dead", || all_dead(&processes));
        assert!(all_gone(&directories), "{host:?} left some of {directories:?}");
    });
}

#[test]
fn killing_the_front_kills_the_guest_and_the_next_start_sweeps_up() {
    each_kind_of_site(|scratch, host, Footprint { front, processes, directories }| {
        // A stopped supervisor cannot notice anything, so the kernel has to do it.
        kill(Pid::from_raw(processes[0].pid), Signal::SIGSTOP).unwrap();
        front.signal(Signal::SIGKILL);
        eventually("every process is dead", || all_dead(&processes));
        drop(front);
        scratch.run(DEFAULTS, ["true"]).on(host).output().success();
        // Another test's start may be the one that is sweeping.
        eventually("the directories are swept up", || all_gone(&directories));
    });
}

#[test]
fn a_start_sweeps_up_nothing_of_a_live_sandbox() {
    each_kind_of_site(|scratch, host, Footprint { front: _alive, processes, directories }| {
        scratch.run(DEFAULTS, ["true"]).on(host).output().success();
        assert!(
            directories.iter().all(|directory| directory.exists()) && processes.iter().all(Process::is_alive)
        );
    });
}

/// Where init reaps nothing, an orphan would stay a zombie.
#[test]
fn no_run_leaves_an_orphan_for_init() {
    let reaper = "import ctypes, os, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
print(subprocess.run(sys.argv[1:], capture_output=True).returncode)
try:
    os.wait()
except ChildProcessError:
    print('no orphan')";
    let leaves_zombies = "import os
for child in [os.fork() or os._exit(0) for _ in range(200)]:
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)";
    // The last three end the run after its supervisor has been started early.
    let cases = [
        ("--walls=none", 0),
        ("--walls=auto", 0),
        ("--help", 0),
        ("--no-such-flag", 125),
        ("--memory=1K", 125),
    ];
    let scratch = Scratch::new();
    for (option, status) in cases {
        let run = [FUMEHOOD, "run", option, "--", "python3", "-c", leaves_zombies];
        let output = scratch.native("python3").args(["-c", reaper]).args(run).output();
        assert_eq!(output.success(), format!("{status}\nno orphan\n"), "{option}");
    }
}
