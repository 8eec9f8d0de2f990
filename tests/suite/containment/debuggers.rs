//! What a tracer in the guest cannot do to fumehood itself. No outer wall helps.

use crate::lifecycle::descendants;
use crate::support::{Cmd, Host, Scratch};

fn run(scratch: &Scratch, options: &[&str], mode: &str) -> Cmd {
    scratch.guest("containment/debuggers");
    let run = scratch.fumehood(["run", "--walls=none", "--ro=debuggers"]).args(options);
    run.args(["--", "./debuggers", mode]).on(Host::BAREST)
}

#[test]
fn neither_front_supervisor_nor_launcher_can_be_traced_read_or_written() {
    let scratch = Scratch::new();
    // A sandbox with a name keeps its launcher.
    let mut front = run(&scratch, &["--name=traced"], "reach").env("XDG_RUNTIME_DIR", scratch.path()).spawn();
    front.wait_for("ready");
    let [supervisor, launcher, _guest] = &descendants(front.pid().cast_signed())[..] else { panic!() };
    let threads = supervisor.tasks().unwrap().map(|thread| thread.unwrap().tid);
    let targets: Vec<_> = threads.chain([front.pid().cast_signed(), launcher.pid]).collect();
    targets.iter().for_each(|pid| front.send(format!("{pid}\n")));
    front.send("end\n");
    assert_eq!(front.wait().success().matches("held").count(), targets.len());
}

/// With a rule on a direct call, the loader's calls are exempt from the policy.
#[test]
fn the_loader_can_be_neither_seen_nor_written() {
    let output = run(&Scratch::new(), &["--deny=mlock"], "loader").output();
    assert_eq!(output.success().matches("held").count(), 2, "{output:?}");
}

#[test]
fn a_timeout_ends_a_sandbox_full_of_stopped_tracees() {
    let output = run(&Scratch::new(), &["--timeout=3s"], "stop").output();
    assert!(output.exits(124).stdout.contains("stop 5, event 6"), "{output:?}");
}
