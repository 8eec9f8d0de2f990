//! Promises that are checked from outside the guest, or that have no meaning without a sandbox.

use std::fs;

use procfs::process::{LimitValue, Process};

use super::SANDBOXES;
use crate::support::{DEFAULTS, Host, Scratch, with_enough_time};

/// The descendant of `ancestor` that has no children.
fn last_descendant(ancestor: i32) -> Process {
    let mut processes = procfs::process::all_processes().unwrap().flatten();
    match processes.find(|process| process.stat().is_ok_and(|stat| stat.ppid == ancestor)) {
        Some(child) => last_descendant(child.pid),
        None => Process::new(ancestor).unwrap(),
    }
}

#[test]
fn the_real_process_has_no_rights_directory_or_core_dumps() {
    let scratch = Scratch::new();
    let script = "ulimit -c 0; cd /usr; exec 3</usr 4</proc/self/status 5</sys/devices/system/cpu/online; echo ready; read x";
    for host in Host::all() {
        let mut running = scratch.sh(["--walls", "none", "--user", "0"], script).on(host).spawn();
        running.wait_for("ready");
        let guest = last_descendant(running.pid().cast_signed());
        let status = guest.status().unwrap();
        assert_eq!((status.capprm, status.capeff, status.nonewprivs), (0, 0, Some(1)), "on {host:?}");
        assert_ne!(status.euid, 0, "on {host:?}");
        assert_eq!(guest.stat().unwrap().session, guest.pid);
        assert!(matches!(guest.limits().unwrap().max_core_file_size.soft_limit, LimitValue::Value(1)));
        if host != Host::BAREST {
            continue;
        }
        let link = |name| fs::read_link(format!("/proc/{}/{name}", guest.pid)).unwrap();
        for name in ["cwd", "fd/3", "fd/4", "fd/5"] {
            assert!(
                !["/usr", "/proc", "/sys"].iter().any(|host| link(name).starts_with(host)),
                "{:?}",
                link(name)
            );
        }
        assert_eq!(fs::read_dir(format!("/proc/{}/cwd", guest.pid)).into_iter().flatten().count(), 0);
    }
}

#[test]
fn a_dump_that_no_limit_prevents_holds_no_memory() {
    let scratch = Scratch::new();
    for host in Host::all() {
        let command = scratch.sh(DEFAULTS, "echo 255 > /proc/self/coredump_filter; exec cat");
        let mut running = command.under(&["prlimit", "--core=0:0"]).on(host).spawn();
        running.send("ready");
        running.wait_for("ready");
        let guest = last_descendant(running.pid().cast_signed());
        let filter = fs::read_to_string(format!("/proc/{}/coredump_filter", guest.pid)).unwrap();
        assert_eq!(filter, "00000000\n", "on {host:?}");
    }
}

#[test]
fn a_write_to_proc_never_reaches_the_host() {
    let scratch = Scratch::new();
    let script = "cd /proc/self; echo -1000 > oom_score_adj; echo renamed > comm; exec 3> comm 4< stat
                  ! (: > stat) && ! (: > fd/4) && ! (: > /proc/sys/vm/swappiness) && echo ready; read x";
    for (host, walls) in SANDBOXES {
        let mut running = scratch.sh(["--walls", walls, "--user", "0"], script).on(host).spawn();
        running.wait_for("ready");
        let guest = last_descendant(running.pid().cast_signed());
        assert_eq!(
            (guest.oom_score_adj().unwrap(), &*guest.stat().unwrap().comm),
            (1000, "sh"),
            "on {host:?}"
        );
        if host == Host::BAREST {
            assert!(!fs::read_link(format!("/proc/{}/fd/3", guest.pid)).unwrap().starts_with("/proc"));
        }
    }
}

#[test]
fn pid_1_and_the_boot_id_are_made_up() {
    let scratch = Scratch::new();
    let boot_id = "/proc/sys/kernel/random/boot_id";
    let script =
        format!("cd /proc/1; cat cmdline environ; ls fd; readlink root; test ! -e exe && cat {boot_id}");
    for (host, walls) in SANDBOXES {
        let output = scratch.sh(["--walls", walls, "--user", "0"], &script).on(host).output();
        let (init, id) = output.success().split_once('\n').unwrap();
        assert_eq!(init, "init\0container=fumehood\0/", "on {host:?}");
        assert_ne!(id, fs::read_to_string(boot_id).unwrap());
    }
}

#[test]
fn a_lone_guest_can_name_neither_its_supervisor_nor_anyone_else() {
    let scratch = Scratch::new();
    scratch.guest("containment/processes");
    for (host, walls) in SANDBOXES {
        let output = scratch.run(["--walls", walls, "--ro", "processes"], ["./processes"]).on(host).output();
        assert!(output.success().contains("held") && !output.stdout.contains("BREACH"), "{output:?}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_through_the_i386_abi_ends_the_run() {
    let (scratch, case) = (Scratch::new(), "a_call_through_the_i386_abi_ends_the_run");
    let guest = scratch.guest("containment/processes");
    if !scratch.native(guest).args(["both", case]).output().success().contains("BREACH") {
        return crate::support::not_tested("the i386 ABI, which this kernel lacks");
    }
    for (host, walls) in SANDBOXES {
        let run = scratch.run(["--walls", walls, "--ro", "processes"], ["./processes", "both", case]);
        let output = run.on(host).output();
        assert!(output.code != Some(0) && output.stdout == format!("{case}:start\n"), "{output:?}");
    }
}

#[test]
#[cfg(target_arch = "aarch64")]
fn a_32_bit_arm_program_cannot_be_executed() {
    let (scratch, case) = (Scratch::new(), "a_32_bit_arm_program_cannot_be_executed");
    let guest = scratch.guest("containment/programs");
    if scratch.native(guest).args(["both", case]).output().success().contains("held") {
        crate::support::not_tested("AArch32, which this processor or kernel lacks");
    }
    for (host, walls) in SANDBOXES {
        let run = scratch.run(["--walls", walls, "--ro", "programs"], ["./programs", "both", case]);
        let output = run.on(host).output();
        assert_eq!(output.success().matches("held").count(), 3, "{output:?}");
    }
}

#[test]
fn a_mounted_host_root_brings_no_host_proc_or_devices() {
    let scratch = Scratch::new();
    let mut canary = scratch.native("cat").on(Host::BAREST).spawn();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let name = nix::unistd::ttyname(&terminal.slave).unwrap();
    fs::set_permissions(&name, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    canary.send("started");
    canary.wait_for("started");
    for (option, root) in [("--rootfs=/", ""), ("--ro=/:/host", "/host")] {
        let (pid, name) = (canary.pid(), name.display());
        let script = format!("test -d {root}/usr && ! cat {root}/proc/{pid}/cmdline && ! (: < {root}{name})");
        scratch.sh(["--walls", "none", option], &script).on(Host::BAREST).output().success();
    }
}

#[test]
fn every_denied_row_is_refused_by_the_supervisor() {
    let scratch = Scratch::new();
    scratch.guest("each_call");
    let table: serde_json::Value =
        serde_json::from_str(scratch.fumehood(["syscalls", "--json"]).output().success()).unwrap();
    let mut denied: Vec<_> = table.as_array().unwrap().iter().filter(|row| row["route"] == "deny").collect();
    // No filter sees these two: the kernel keeps them for its own trampolines.
    denied.retain(|row| row["name"] != "uretprobe" && row["name"] != "uprobe");
    assert!(denied.len() > 50);
    for (host, walls) in [(Host::User, "none"), (Host::AsIs, "auto")] {
        let run = scratch.run(["--walls", walls, "--ro", "each_call", "--audit", "audit"], ["./each_call"]);
        let output = run.args(denied.iter().map(|row| row["number"].to_string())).on(host).output();
        let (log, errnos) = (scratch.read("audit"), output.success().lines().collect::<Vec<_>>());
        assert_eq!(errnos.len(), denied.len());
        for (row, errno) in denied.iter().zip(errnos) {
            assert_eq!(row["errno"], errno, "{row}");
            // The kernel refuses many of these with the same errno. Only the record shows who did.
            let is_recorded = log.contains(&format!(r#""syscall":{}"#, row["name"]));
            assert!(is_recorded || row["probe"] == true, "{row} is not in the audit log");
        }
    }
}

/// Were the guest to go on waiting with the lock of its output pipe, the front would wait too and never reach the
/// timeout. Nor could the guest write its dots.
#[test]
fn a_guest_cannot_keep_a_pipe_locked() {
    let script = "
import os, signal, socket, threading
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
(idle, _peer), (terminal, _slave), (swapped, _writer) = socket.socketpair(), os.openpty(), os.pipe()
def repeat(act, *args):
    def run():
        while True:
            act(*args)
    threading.Thread(target=run).start()
def swap(file):
    os.dup2(file, swapped), os.dup2(idle.fileno(), swapped)
    os.kill(os.getpid(), signal.SIGCONT)
for source in idle.fileno(), terminal, swapped:
    repeat(os.splice, source, 1, 1)
    repeat(os.sendfile, 1, source, None, 1)
    os.write(1, b'.')
repeat(swap, os.memfd_create('empty'))
os.write(1, b'!')
";
    let scratch = Scratch::new();
    with_enough_time(|timeout| {
        scratch.run(["--walls", "none", timeout], ["python3", "-c", script]).output().exits(124).stdout
            == "...!"
    });
}
