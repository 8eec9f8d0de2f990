//! Signals, stops, daemons and logs of a sandbox that runs for long.

use nix::sys::signal::Signal::*;
use serde_json::json;

use crate::support::{DEFAULTS, Host, Scratch, eventually};

/// Each process prints the signals that it gets. The parent asks its child at SIGUSR2 and at the end.
const FAMILY: &str = "
import os, signal
heard = {signal.SIGHUP, signal.SIGTERM, signal.SIGWINCH, signal.SIGTTIN, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
ask, asking = os.pipe()
if not os.fork():
    os.read(ask, 1)
    print('child', sorted(it.name for it in signal.sigpending()), flush=True)
    os._exit(0)
print('ready', flush=True)
while (got := signal.sigwait(heard)) != signal.SIGUSR2:
    print(got.name, flush=True)
os.write(asking, b'?')
os.wait()
";

/// Its starter exits with 0 once it has detached. It says when it gets SIGHUP or SIGTERM, and ends only at the latter.
const DAEMON: &str = "
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, heard := {signal.SIGHUP, signal.SIGTERM})
detached, telling = os.pipe()
if starter := os.fork():
    os.read(detached, 1)
    os._exit(0)
starter = os.getppid()
os.setsid()
os.write(telling, b'!')
while os.path.exists(f'/proc/{starter}'): pass
print('ready', flush=True)
while True:
    print((got := signal.sigwait(heard)).name, flush=True)
    if got == signal.SIGTERM and 'stubborn' not in sys.argv: break
";

#[test]
fn a_service_gets_signals_in_its_main_process_and_outlives_those_that_do_not_stop_it() {
    let scratch = Scratch::new();
    let mut run = scratch.run(["--service", "--stop-timeout=0"], ["python3", "-c", FAMILY]).spawn();
    run.wait_for("ready");
    for signal in [SIGHUP, SIGWINCH, SIGTTIN, SIGUSR1] {
        run.signal(signal);
        run.wait_for(signal.as_str());
    }
    run.signal(SIGUSR2);
    assert!(run.wait().success().ends_with("child []\n"));
}

#[test]
fn the_stop_timeout_is_the_time_that_a_command_has_and_the_kill_is_explained() {
    let scratch = Scratch::new();
    let mut patient = scratch.run(["--stop-timeout=1h"], ["python3", "-c", FAMILY]).spawn();
    patient.wait_for("ready");
    patient.signal(SIGTERM);
    patient.wait_for("SIGTERM");
    // Longer than the default.
    std::thread::sleep(std::time::Duration::from_millis(3200));
    patient.signal(SIGUSR2);
    assert!(patient.wait().success().contains("child ['SIGTERM'"));

    let mut hasty =
        scratch.run(["--stop-timeout=10ms", "--result=result"], ["python3", "-c", FAMILY]).spawn();
    hasty.wait_for("ready");
    hasty.signal(SIGHUP);
    let why = "killed the command, which was still running 10ms after SIGHUP (--stop-timeout)";
    hasty.wait().exits(137).complains(why);
    let result = scratch.json("result");
    assert_eq!((&result["outcome"], &result["message"]), (&json!("signaled"), &json!(why)));
}

#[test]
fn what_is_about_to_end_when_the_command_does_is_left_to_finish() {
    let scratch = Scratch::new();
    // A loaded machine may give it no turn in time.
    eventually("the last output arrives", || {
        let output = scratch.run(DEFAULTS, ["bash", "-c", "exec > >(tee log); echo last"]).output();
        (output.success(), &*output.stderr) == ("last\n", "")
    });
    scratch.sh(DEFAULTS, "while :; do :; done &").output().complains("left running").success();
}

#[test]
fn a_daemon_is_killed_with_a_hint_unless_the_run_waits_for_all() {
    let scratch = Scratch::new();
    let output = scratch.run(["--result=result"], ["python3", "-c", DAEMON]).output();
    output.complains("killed what the command left running (python3").complains("--wait all").success();
    assert_eq!(scratch.json("result")["left_running"].as_array().unwrap().len(), 1);
    assert_eq!(scratch.sh(DEFAULTS, "true & wait").output().stderr, "");

    let late = "(while kill -0 $$; do :; done 2>/dev/null; echo late) & exit 3";
    let output = scratch.sh(["--wait=all"], late).output();
    assert_eq!((output.code, &output.stdout[..], &output.stderr[..]), (Some(3), "late\n", ""));
    scratch.sh(["--wait=all", "--timeout=200ms"], "sleep 600 &").output().exits(124);
}

#[test]
fn signals_find_a_daemon_whose_starter_has_gone() {
    for (host, options) in
        [(Host::AsIs, ["--service", "--wait=all"]), (Host::BAREST, ["--service=false", "--wait=all"])]
    {
        let scratch = Scratch::new();
        let mut run = scratch
            .run([&options[..], &["--stop-timeout=1h"]].concat(), ["python3", "-c", DAEMON])
            .on(host)
            .spawn();
        run.wait_for("ready");
        run.signal(SIGHUP);
        run.wait_for("SIGHUP");
        run.signal(SIGTERM);
        assert_eq!(run.wait().success(), "ready\nSIGHUP\nSIGTERM\n");

        let options = [&options[..], &["--stop-timeout=10ms"]].concat();
        let mut run = scratch.run(options, ["python3", "-c", DAEMON, "stubborn"]).on(host).spawn();
        run.wait_for("ready");
        run.signal(SIGTERM);
        run.wait().exits(137).complains("--stop-timeout");
    }
}

#[test]
fn a_policy_file_can_hold_the_command_and_the_host_name() {
    let scratch = Scratch::new();
    let script =
        "uname -n; cat /etc/hostname /proc/sys/kernel/hostname; hostname -f; hostname -i | grep -o 127.0.0.1";
    scratch.write(
        "web.toml",
        format!("command = ['sh', '-c', '{script}']\nhostname = 'Web.example'\nservice = true"),
    );
    let output = scratch.fumehood(["run", "--policy", "web.toml"]).output();
    assert_eq!(output.success(), "Web.example\n".repeat(4) + "127.0.0.1\n");
    assert_eq!(scratch.run(["--policy", "web.toml"], ["echo", "other"]).output().success(), "other\n");
    let learned = scratch.fumehood(["policy", "learn", "--policy", "web.toml"]).output();
    assert!(learned.success().contains("\ncommand = ["));

    scratch.write("bare.toml", "version = 1");
    scratch.fumehood(["run", "--policy", "bare.toml"]).output().exits(125).complains("no command");
}

#[test]
fn an_appended_log_keeps_every_run_even_one_that_was_killed() {
    let scratch = Scratch::new();
    let options = ["--audit=log", "--audit-append"];
    scratch.run(options, ["mkdir", "/usr/first"]).output().exits(1);
    let whole = scratch.read("log");
    scratch.write("log", &whole[..whole.len() - 20]);
    scratch.run(options, ["mkdir", "/usr/second"]).output().exits(1);
    let report = scratch.fumehood(["report", "log"]).output();
    for text in ["holds 2 runs", "cut short: 1", "/usr/first", "/usr/second"] {
        assert!(report.success().contains(text), "{report:?}");
    }
    scratch.run(["--audit=log"], ["true"]).output().success();
    assert!(!scratch.read("log").contains("first"));
    scratch.run(["--audit-append"], ["true"]).output().exits(125).complains("add --audit");
}
