//! Calls that go through the stub, and guests that tamper with it. `calls/stub.c` compares the rest with Linux.

use std::time::Duration;

use serde_json::Value;

use crate::lifecycle::descendants;
use crate::support::{Cmd, DEFAULTS, Host, Scratch, eventually, not_tested};

/// `None` if the poller never gets to answer, as on one processor or under emulation.
fn stage() -> Option<Scratch> {
    let scratch = Scratch::new();
    scratch.guest("buffer");
    let probe = guest(&scratch, &["--timeout=20s"], &["idle"]).output();
    if probe.stdout.is_empty() {
        probe.complains("timed out");
        not_tested("the stub, which needs a spare processor and calls in quick succession");
        return None;
    }
    Some(scratch)
}

fn guest(scratch: &Scratch, options: &[&str], arguments: &[&str]) -> Cmd {
    scratch.run([&["--ro=buffer:/opt/buffer"], options].concat(), [&["/opt/buffer"], arguments].concat())
}

fn events(scratch: &Scratch, log: &str) -> Vec<Value> {
    scratch.read(log).lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn calls_stop_trapping_on_every_host_and_nothing_polls_once_they_end() {
    let Some(scratch) = stage() else { return };
    for host in Host::all() {
        let mut front = guest(&scratch, &DEFAULTS, &["idle"]).on(host).spawn();
        front.wait_for("ready");
        let threads =
            descendants(front.pid().cast_signed()).into_iter().flat_map(|it| it.tasks().unwrap().flatten());
        let pollers: Vec<_> =
            threads.filter(|thread| thread.stat().is_ok_and(|it| it.comm == "poller")).collect();
        let [poller] = &pollers[..] else { panic!("{} pollers on {host:?}", pollers.len()) };
        let activity = || (poller.stat().unwrap().state, poller.status().unwrap().voluntary_ctxt_switches);
        // That is longer than it ever rests.
        eventually("the poller sleeps for good", || {
            let before = activity();
            std::thread::sleep(Duration::from_millis(200));
            before.0 == 'S' && activity() == before
        });
        front.send("\n");
        front.wait().success();
    }
}

#[test]
fn there_is_no_stub_if_it_is_turned_off_or_would_disturb_the_policy() {
    let Some(scratch) = stage() else { return };
    for option in ["--fast-calls=false", "--trap=all", "--cpus=1", "--deny=madvise", "--fault=mkdir=EIO"] {
        assert_eq!(guest(&scratch, &[option], &["look"]).output().success(), "none\n", "{option}");
    }
    assert_eq!(guest(&scratch, &["--deny=mkdir"], &["look"]).output().success(), "buffer\n");
}

#[test]
fn the_audit_log_is_the_same_with_the_stub_and_without() {
    let Some(scratch) = stage() else { return };
    for level in ["--audit-level=access", "--audit-level=calls"] {
        let logged = |option, arguments| {
            guest(&scratch, &["--audit=log", level, option], arguments).output().success();
            let about_name =
                events(&scratch, "log").into_iter().filter(|event| event["path"] == "/work/name");
            about_name
                .map(|it| ["syscall", "verdict", "access", "result"].map(|key| it[key].clone()))
                .collect::<Vec<_>>()
        };
        let trapped = logged("--fast-calls=false", &["cycle"]);
        assert!(trapped.len() >= 1500);
        assert!(logged("--fast-calls", &["cycle", "warm"]) == trapped, "{level}");
    }
}

#[test]
fn a_denial_through_the_stub_ends_the_run_before_the_guest_goes_on() {
    let Some(scratch) = stage() else { return };
    let output = guest(&scratch, &["--deny=rmdir", "--on-deny=kill"], &["remove"]).output();
    output.complains("rmdir was denied");
    assert_eq!(output.stdout, "");
}

#[test]
fn a_forged_request_gains_nothing_and_is_recorded() {
    let Some(scratch) = stage() else { return };
    for host in [Host::BAREST, Host::AsIs] {
        let scratch = if host == Host::AsIs { &stage().unwrap() } else { &scratch };
        let output = guest(scratch, &["--audit=log", "--deny=rmdir"], &["forge"]).on(host).output();
        let gains = "another process: 0\nno guest: 0\na call that must trap: 0\na direct call: 0\n\
                     an unrecorded open: 0\na denied call: 0\ninherited: 0\n";
        assert_eq!(output.success(), format!("own: 1\n{gains}"), "{host:?}");
        let changes = events(scratch, "log")
            .into_iter()
            .filter(|it| it["syscall"] == "mkdir" || it["syscall"] == "rmdir");
        let changes: Vec<_> = changes.map(|it| format!("{} {}", it["syscall"], it["verdict"])).collect();
        assert_eq!(changes, [r#""mkdir" "allow""#, r#""rmdir" "deny""#]);
    }
}

#[test]
fn a_guest_that_scribbles_on_its_buffer_harms_only_itself() {
    let Some(scratch) = stage() else { return };
    for host in [Host::BAREST, Host::AsIs] {
        assert_eq!(guest(&scratch, &DEFAULTS, &["scribble"]).on(host).output().success(), "wrong: 0\n");
    }
}
