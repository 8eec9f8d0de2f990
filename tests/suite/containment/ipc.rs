//! Canaries for System V IPC and POSIX queues. A second copy of the guest makes them, and checks them afterwards.

use std::os::unix::fs::MetadataExt;

use super::{SANDBOXES, Stage};
use crate::support::{Cmd, Host, Output, Scratch, compile};

/// Runs `command` while `keeper` has its objects, and adds what that has to say of them.
fn beside(keeper: Cmd, command: Cmd) -> Output {
    let mut keeper = keeper.spawn();
    let names = keeper.wait_for("\n");
    let mut output = command.arg(names.trim()).output();
    output.stdout.insert_str(0, keeper.wait().success());
    output
}

pub fn beside_canaries(command: Cmd, stage: &Stage) -> Output {
    // The canaries get the owner of all the others, who may remove them.
    let host = if stage.directory.metadata().unwrap().uid() == 0 { Host::AsIs } else { Host::User };
    beside(stage.scratch.native(stage.scratch.join("guest")).arg("keep").on(host), command)
}

#[test]
fn two_sandboxes_share_no_ipc_object() {
    for (host, walls) in SANDBOXES {
        let scratch = Scratch::new();
        scratch.install(&compile("containment/ipc", &[]), "guest");
        let guest = || scratch.run(["--walls", walls, "--ro", "guest"], ["./guest"]).on(host);
        let output =
            beside(guest().arg("keep"), guest().args(["both", "the_hosts_ipc_objects_are_out_of_reach"]));
        let said = output.success();
        assert!(said.ends_with(":end exited with 0\n") && !said.contains("BREACH"), "on {host:?}: {said}");
    }
}
