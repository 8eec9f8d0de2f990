//! The relay of standard streams, the terminal, and signals sent to fumehood.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;

use crate::support::{DEFAULTS, FUMEHOOD, Host, Scratch, eventually};

/// Runs `script` in a shell outside, where `$F` is fumehood.
fn outside(scratch: &Scratch, script: &str) -> String {
    scratch.native("sh").args(["-c", script]).env("F", FUMEHOOD).output().success().to_owned()
}

#[test]
fn megabytes_pass_through_unchanged() {
    let text: String = (0..500_000).map(|n| format!("{n}\n")).collect();
    assert!(Scratch::new().run(DEFAULTS, ["cat"]).stdin(text.clone()).output().success() == text);
}

#[test]
fn the_guest_can_reopen_its_streams_on_every_host() {
    for host in Host::all() {
        let script = "cat /dev/stdin > /dev/stdout; echo e > /dev/stderr";
        let output = Scratch::new().sh(DEFAULTS, script).on(host).stdin("in").output();
        assert_eq!(output.complains("e\n").success(), "in");
    }
}

#[test]
fn merged_streams_keep_their_order() {
    let script = "$F run -- sh -c 'for n in $(seq 200); do echo o; echo e >&2; done' 2>&1";
    assert_eq!(outside(&Scratch::new(), script), "o\ne\n".repeat(200));
}

#[test]
fn input_that_the_guest_did_not_read_is_left() {
    let scratch = Scratch::new();
    scratch.write("list", "1\n2\n3\n");
    let readers = "$F run -- sleep 0.1; $F run -- sh -c 'read a; echo got $a'; cat";
    assert_eq!(outside(&scratch, &format!("({readers}) < list")), "got 1\n2\n3\n");
    assert_eq!(outside(&scratch, &format!("cat list | ({readers})")), "got 1\n2\n3\n");
}

#[test]
fn sockets_serve_as_streams() {
    let (mut near, far) = UnixStream::pair().unwrap();
    let scratch = Scratch::new();
    let running = scratch.run(DEFAULTS, ["rev"]).spawn_with(|command| {
        command.stdin(OwnedFd::from(far.try_clone().unwrap())).stdout(OwnedFd::from(far));
    });
    near.write_all(b"abc\n").unwrap();
    near.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = [0; 4];
    near.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"cba\n");
    running.wait().success();
}

#[test]
fn a_reader_that_leaves_gives_the_guest_sigpipe() {
    let scratch = Scratch::new();
    assert_eq!(outside(&scratch, "$F run --result r -- yes | head -n 1"), "y\n");
    assert_eq!(scratch.json("r")["signal"], Signal::SIGPIPE as i32);
}

#[test]
fn a_stalled_reader_does_not_hold_up_the_timeout() {
    // The second command exits, but its output is never taken.
    for script in ["yes", "head -c 100000 /dev/zero"] {
        let (scratch, (_reader, writer)) = (Scratch::new(), std::io::pipe().unwrap());
        let running = scratch.sh(["--timeout", "300ms"], script).spawn_with(|command| {
            command.stdout(writer.try_clone().unwrap()).stderr(writer);
        });
        running.wait().exits(124);
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let scratch = Scratch::new();
    let running = scratch.run(DEFAULTS, ["echo", "lost"]).spawn_with(|command| {
        command.stdout(File::create("/dev/full").unwrap());
    });
    running.wait().exits(125).complains("No space left on device");
}

#[test]
fn the_output_limit_is_exact_and_counts_both_streams() {
    let scratch = Scratch::new();
    let options = ["--max-output", "6", "--result", "r"];
    assert_eq!(scratch.sh(options, "echo abc; echo d >&2").output().success(), "abc\n");
    scratch.sh(options, "echo abc; echo de >&2").output().exits(137).complains("--max-output");
    assert_eq!(outside(&scratch, "$F run --max-output 100k --result r -- yes | wc -c"), "102400\n");
    assert_eq!(scratch.json("r")["outcome"], "output");
}

#[test]
fn signals_reach_the_guest() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let scratch = Scratch::new();
        let script = format!("trap 'exit 7' {}; echo ready; while :; do sleep 0.1; done", signal as i32);
        let mut running = scratch
            .native("env")
            .args(["--default-signal", FUMEHOOD, "run", "--", "sh", "-c", &script])
            .spawn();
        running.wait_for("ready");
        running.signal(signal);
        running.wait().exits(7);
    }
}

#[test]
fn a_guest_that_ignores_the_signal_is_killed_after_the_grace() {
    let scratch = Scratch::new();
    let mut running = scratch.sh(["--result", "r"], "trap '' TERM; echo ready; sleep 600").spawn();
    running.wait_for("ready");
    running.signal(Signal::SIGTERM);
    running.wait().exits(137);
    assert_eq!(scratch.json("r")["outcome"], "signaled");
}

#[test]
fn suspending_fumehood_suspends_the_guest() {
    let scratch = Scratch::new();
    let mut running = scratch
        .sh(DEFAULTS, "trap 'exit 7' CONT; echo ready; while :; do sleep 0.1; done")
        .spawn_with(|command| {
            command.process_group(0);
        });
    running.wait_for("ready");
    running.signal(Signal::SIGTSTP);
    let state = format!("/proc/{}/stat", running.pid());
    eventually("fumehood stops", || std::fs::read_to_string(&state).unwrap().contains(") T "));
    running.signal(Signal::SIGCONT);
    running.wait().exits(7);
}

#[test]
fn a_killed_front_leaves_a_whole_result() {
    let scratch = Scratch::new();
    scratch.write("r", "stale");
    let running = scratch.run(["--result", "r"], ["sleep", "600"]).spawn();
    eventually("the result is replaced", || scratch.read("r") != "stale");
    running.signal(Signal::SIGKILL);
    assert_eq!(running.wait().signal, Some(Signal::SIGKILL as i32));
    assert_eq!(scratch.json("r")["outcome"], "error");
}

#[test]
fn an_interactive_shell_has_job_control_and_resizing() {
    let driver = crate::support::in_repository("tests/suite/terminal.py");
    Scratch::new().native("python3").arg(driver).args([FUMEHOOD, "run"]).output().success();
}
