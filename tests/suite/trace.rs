//! `fumehood trace`, with strace as the oracle.

use std::path::Path;

use crate::support::processor::{MKDIR, MKDIR_TRACED, POLL};
use crate::support::{Scratch, compile, not_tested};

/// The first process's calls, without the padding before their results.
fn calls(trace: &str) -> Vec<String> {
    let lines = trace.lines().filter(|line| line.starts_with(|first: char| first.is_ascii_lowercase()));
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn name(call: &str) -> &str {
    call.split('(').next().unwrap()
}

/// What strace sees of `program` natively, and what `trace` sees of it in a sandbox.
fn both_traces(flags: &[&str]) -> Option<(Vec<String>, Vec<String>)> {
    if !Path::new("/usr/bin/strace").exists() {
        not_tested("trace against strace: /usr/bin/strace is missing");
        return None;
    }
    let scratch = Scratch::new();
    scratch.install(&compile("deterministic", flags), "program");
    // An inherited descriptor would shift the numbers of the program's own.
    let strace = "exec /usr/bin/strace -o native ./program 3>&- 4>&- 5>&-";
    scratch.native("sh").args(["-c", strace]).output().exits(7);
    scratch.fumehood(["trace", "-o", "sandboxed", "--ro", "program", "--", "./program"]).output().exits(7);
    Some((calls(&scratch.read("native")), calls(&scratch.read("sandboxed"))))
}

#[test]
fn the_calls_and_their_order_are_those_that_strace_sees() {
    for flags in [&["-static"][..], &[]] {
        let Some((native, sandboxed)) = both_traces(flags) else { return };
        let [native, sandboxed] =
            [&native, &sandboxed].map(|calls| calls.iter().map(|call| name(call)).collect::<Vec<_>>());
        assert_eq!(sandboxed, native);
    }
}

#[test]
fn calls_that_show_no_address_or_pid_read_the_same_as_in_strace() {
    let Some((native, sandboxed)) = both_traces(&["-static"]) else { return };
    let start = native.iter().position(|call| name(call) == "umask").unwrap() + 1;
    let varying = [
        POLL,
        "clock_nanosleep",
        "rt_sigaction",
        "rt_sigreturn",
        "getpid",
        "gettid",
        "tgkill",
        "clone",
        "wait4",
    ];
    let steady = |calls: &[String]| {
        calls[start..].iter().filter(|call| !varying.contains(&name(call))).cloned().collect::<Vec<_>>()
    };
    assert_eq!(steady(&sandboxed), steady(&native));
}

#[test]
fn a_filter_takes_names_and_groups_and_a_denial_names_its_rule() {
    let output = Scratch::new()
        .fumehood([
            "trace",
            "-e",
            &format!("{MKDIR},@exec"),
            "--",
            "sh",
            "-c",
            "mkdir /usr/x 2>/dev/null; exit 3",
        ])
        .output();
    let lines: Vec<_> = output.exits(3).stderr.lines().filter(|line| line.contains('(')).collect();
    assert_eq!(lines.len(), 3, "{}", output.stderr);
    assert!(lines[0].starts_with(r#"execve("/usr/bin/sh", ["sh", "-c", "#), "{}", lines[0]);
    assert!(
        lines[2].starts_with("[pid ") && lines[2].contains(&format!(r#"{MKDIR_TRACED}"/usr/x", 0777)"#)),
        "{}",
        lines[2]
    );
    assert!(
        lines[2].ends_with("= -1 EROFS (Read-only file system) [denied: read-only mount /usr]"),
        "{}",
        lines[2]
    );
    assert!(output.stderr.ends_with("+++ exited with 3 +++\n"));
}

#[test]
fn a_read_that_the_supervisor_leaves_to_the_kernel_shows_its_result() {
    let code = "import socket; a, b = socket.socketpair(); a.send(b'xy'); b.recv(1); b.recvmsg(9)";
    let trace = ["trace", "-e", "recvfrom,recvmsg", "--", "/usr/bin/python3", "-c", code];
    let output = Scratch::new().fumehood(trace).output();
    let lines: Vec<_> = output.exits(0).stderr.lines().filter(|line| line.starts_with("recv")).collect();
    assert!(lines.len() == 2 && lines.iter().all(|line| line.ends_with("= 1")), "{}", output.stderr);
    assert!(lines[0].contains(r#""x", 1, 0, NULL"#), "{}", lines[0]);
}

#[test]
fn a_misspelt_filter_is_refused() {
    Scratch::new().fumehood(["trace", "-e", "opnat", "--", "true"]).output().exits(125).complains("openat");
}

#[test]
fn a_trace_that_nobody_reads_does_not_hold_up_the_timeout() {
    let scratch = Scratch::new();
    let (reader, writer) = std::io::pipe().unwrap();
    let arguments = [
        "trace",
        "-o",
        "/dev/stdout",
        "--timeout",
        "1",
        "--audit",
        "log",
        "--",
        "sh",
        "-c",
        "while :; do echo; done >/dev/null",
    ];
    let running = scratch.fumehood(arguments).spawn_with(|command| _ = command.stdout(writer));
    crate::support::eventually("the run to time out", || {
        std::fs::read_to_string(scratch.join("log")).is_ok_and(|log| log.contains(r#""outcome":"timeout""#))
    });
    drop(reader);
    running.wait().exits(124);
}

#[test]
fn straces_usual_options_are_understood() {
    let scratch = Scratch::new();
    let trace = |options: &[&str]| {
        scratch
            .fumehood(["trace", "-ff"])
            .args(options)
            .args(["--", "sh", "-c", "echo 0123456789; mkdir /usr/a b"])
            .output()
            .stderr
    };
    assert!(trace(&["-s", "4", "-e", "write"]).contains(r#"write(1, "0123"..., 11)"#));
    let without = trace(&["-e", "trace=!write,@exec"]);
    assert!(
        without.contains(MKDIR_TRACED) && !without.contains("write(") && !without.contains("execve("),
        "{without}"
    );
    let counts = format!(
        "    calls    errors    denied syscall\n        2         1         1 {MKDIR}\n        2         1         1 total\n"
    );
    assert!(trace(&["-c", "-e", MKDIR]).ends_with(&format!("Read-only file system\n{counts}")));
}
