//! Execs, deaths and answers that meet at a bad moment.

use std::time::Duration;

use fumehood::{Outcome, Policy, Sandbox};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lifecycle::descendants;
use crate::support::processor::LINKER;
use crate::support::{DEFAULTS, Scratch, is_root, not_tested};

#[test]
fn an_open_returns_its_own_descriptor_while_the_supervisor_is_stopped_and_continued() {
    let program = "import os, select
print('ready', flush=True)
while not select.select([0], [], [], 0)[0]:
    for _ in range(50):
        fd = os.open('/usr/bin/env', os.O_RDONLY)
        assert fd == 3, fd
        os.close(fd)";
    let scratch = Scratch::new();
    let mut front = scratch.run(DEFAULTS, ["python3", "-c", program]).spawn();
    front.wait_for("ready");
    let supervisor = Pid::from_raw(descendants(front.pid().cast_signed())[0].pid);
    for signal in [Signal::SIGSTOP, Signal::SIGCONT].repeat(300) {
        _ = kill(supervisor, signal);
        std::thread::sleep(Duration::from_millis(2));
    }
    front.send("\n");
    front.wait().success();
}

/// Listing a large directory keeps a thread pinned for longer than the tracer waits.
#[test]
fn a_thread_may_be_killed_or_replaced_in_the_middle_of_a_slow_call() {
    let program = "import os, threading, time
def replace():
    time.sleep(0.01)
    os.execv('/bin/sh', ['sh', '-c', 'exit 7'])
for turn in range(20):
    child = os.fork()
    if child == 0:
        if turn % 2:
            threading.Thread(target=replace).start()
        while True:
            os.listdir('many')
    if turn % 2 == 0:
        time.sleep(0.01)
        os.kill(child, 9)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))";
    let scratch = Scratch::new();
    scratch.mkdir("many");
    (0..5000).for_each(|name| drop(scratch.write(format!("many/{name}"), "")));
    let output = scratch.run(["--rw", "many"], ["python3", "-c", program]).output();
    assert_eq!(output.success(), "-9\n7\n".repeat(10));
}

#[test]
fn nothing_on_a_noexec_mount_is_executed() {
    if !is_root() {
        return not_tested("noexec mounts, which only root can make");
    }
    let scratch = Scratch::new();
    scratch.mkdir("nx");
    let mount = &format!(
        "mount -t tmpfs -o noexec,mode=755 none nx && cp /bin/true {LINKER} nx &&
         echo '#!/bin/sh' > nx/script && chmod 755 nx/script && exec \"$@\""
    );
    let wrapper = ["unshare", "--mount", "sh", "-c", mount, "sh"];
    scratch.run(["--ro", "nx"], ["nx/true"]).under(&wrapper).output().exits(126);
    // The path of the other linker must be just as long.
    let (usual, _) = LINKER.rsplit_once('/').unwrap();
    let other = format!(".{}nx", "/".repeat(usual.len() - 3));
    let script = &format!(
        "echo '#!nx/true' > script; sed s,{usual}/ld-linux,{other}/ld-linux, /bin/true > linked; chmod +x script linked
         for program in nx/true nx/script ./script ./linked; do $program; echo $?; done"
    );
    assert_eq!(scratch.sh(["--ro", "nx"], script).under(&wrapper).output().success(), "126\n".repeat(4));
}

/// A made-up old release has the supervisor take the precautions that older kernels need.
#[test]
fn a_signal_does_not_make_a_call_run_twice() {
    let program = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
for turn in range(1000):
    signal.setitimer(signal.ITIMER_REAL, (1 + turn % 200) / 1e6)
    os.mkdir('once')
    os.rmdir('once')
signal.setitimer(signal.ITIMER_REAL, 0)
print(sorted(os.listdir('/proc/self/fd')))";
    for wrapper in [&["env"][..], &["setarch", "--uname-2.6"]] {
        let output = Scratch::new().run(DEFAULTS, ["python3", "-c", program]).under(wrapper).output();
        assert_eq!(output.success(), "['0', '1', '2', '3']\n");
    }
}

/// The child of such a fork inherits the lock, and is never reported by its parent.
#[test]
fn a_command_killed_in_a_fork_leaves_no_child_while_another_starts() {
    let sandbox = Sandbox::new(&Policy::new().timeout(Duration::from_secs(30))).unwrap();
    let run = |script| sandbox.command("sh").args(["-c", script]).status().unwrap().outcome;
    assert_eq!(run("mkfifo started"), Outcome::Exited(0));
    for _ in 0..60 {
        let script = "echo > started; while :; do (:); done";
        let mut holder = sandbox.command("flock").args(["lock", "sh", "-c", script]).spawn().unwrap();
        assert_eq!(run("cat started > /dev/null"), Outcome::Exited(0));
        holder.kill();
        assert_eq!(run("exec flock lock true"), Outcome::Exited(0));
        holder.wait().unwrap();
    }
}
