//! The supervisor's own confinement and the outer walls, seen from the host.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use nix::sys::signal::Signal;
use procfs::process::Process;

use crate::lifecycle::descendants;
use crate::support::{
    DEFAULTS, FUMEHOOD, Host, Running, Scratch, compile, eventually, in_repository, is_root, not_tested,
};

const CAP_CHOWN: u64 = 1 << 0;
const CAP_DAC_OVERRIDE: u64 = 1 << 1;
const CAP_DAC_READ_SEARCH: u64 = 1 << 2;
const CAP_FOWNER: u64 = 1 << 3;

/// Returns the front, the supervisor and the guest.
fn start(scratch: &Scratch, host: Host, options: &[&str]) -> (Running, Process, Process) {
    let mut front = scratch.sh(options, "echo ready; read line").on(host).spawn();
    front.wait_for("ready");
    let [supervisor, guest] = descendants(front.pid().cast_signed()).try_into().unwrap();
    (front, supervisor, guest)
}

fn walls(scratch: &Scratch, host: Host) -> Vec<String> {
    scratch.run(["--result", "result"], ["true"]).on(host).output().success();
    serde_json::from_value(scratch.json("result")["walls"].take()).unwrap()
}

#[test]
fn every_thread_of_the_supervisor_is_filtered_and_without_rights() {
    let scratch = Scratch::new();
    for host in Host::all() {
        let (front, supervisor, guest) = start(&scratch, host, &[]);
        let filters = |status: &str| -> u32 {
            let text = fs::read_to_string(format!("/proc/{status}/status")).unwrap();
            text.lines()
                .find_map(|line| line.strip_prefix("Seccomp_filters:"))
                .unwrap()
                .trim()
                .parse()
                .unwrap()
        };
        for thread in supervisor.tasks().unwrap().flatten() {
            let status = thread.status().unwrap();
            assert_eq!((status.capprm, status.nonewprivs), (0, Some(1)), "on {host:?}");
            assert!(status.euid != 0 && status.euid == guest.status().unwrap().euid, "on {host:?}");
            assert!(filters(&thread.tid.to_string()) > filters(&front.pid().to_string()), "on {host:?}");
        }
        assert_eq!(supervisor.stat().unwrap().session, supervisor.pid);
    }
}

#[test]
fn neither_front_nor_supervisor_can_be_read_by_their_user() {
    let scratch = Scratch::new();
    let (front, supervisor, guest) = start(&scratch, Host::BAREST, &[]);
    let can_read = |pid: i32| {
        scratch.native("cat").arg(format!("/proc/{pid}/environ")).on(Host::BAREST).output().code == Some(0)
    };
    assert_eq!([front.pid().cast_signed(), supervisor.pid, guest.pid].map(can_read), [false, false, true]);
}

#[test]
fn root_keeps_only_the_rights_that_its_mounts_need() {
    if !is_root() {
        return not_tested("giving up root");
    }
    let scratch = Scratch::new();
    let (host, writing) =
        (Host::Container { root: true, landlock: true }, CAP_CHOWN | CAP_DAC_OVERRIDE | CAP_FOWNER);
    for (option, most) in [("--ro", CAP_DAC_OVERRIDE | CAP_DAC_READ_SEARCH), ("--rw", writing)] {
        let (_front, supervisor, guest) = start(&scratch, host, &[option, "."]);
        assert_eq!((supervisor.status().unwrap().capprm & !most, guest.status().unwrap().capprm), (0, 0));
    }
    let [one, other] = [(); 2].map(|()| start(&scratch, host, &[]).2.status().unwrap().euid);
    assert!(one != other || one < 65_536, "two sandboxes share uid {one}");
}

#[test]
fn namespaces_leave_an_empty_root_and_no_network() {
    let scratch = Scratch::new();
    for host in [Host::AsIs, Host::User] {
        if !walls(&scratch, host).contains(&"namespaces".into()) {
            not_tested(&format!("namespaces on {host:?}"));
            continue;
        }
        let (_front, supervisor, guest) = start(&scratch, host, &[]);
        assert_eq!(supervisor.status().unwrap().nspid.unwrap().last(), Some(&1));
        let proc = Path::new("/proc").join(guest.pid.to_string());
        let root: Vec<_> =
            fs::read_dir(proc.join("root")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(root, ["proc"]);
        for kind in ["ns/pid", "ns/mnt", "ns/net", "ns/ipc", "ns/uts"] {
            assert_ne!(
                fs::read_link(proc.join(kind)).unwrap(),
                fs::read_link(format!("/proc/self/{kind}")).unwrap()
            );
        }
    }
}

#[test]
fn sandboxes_that_run_together_never_share_a_network() {
    let scratch = Scratch::new();
    if !walls(&scratch, Host::AsIs).contains(&"namespaces".into()) {
        return not_tested("namespaces");
    }
    // The short jobs leave their namespaces behind for the long ones.
    let jobs = [r#"{"command": ["true"]}"#; 4].into_iter().chain([r#"{"command": ["sleep", "600"]}"#; 3]);
    scratch.write("jobs", jobs.collect::<Vec<_>>().join("\n"));
    let front = scratch.fumehood(["batch", "--jobs", "3", "jobs"]).spawn();
    let networks = || -> Vec<_> {
        let all = descendants(front.pid().cast_signed()).into_iter();
        let sleepers = all.filter(|process| process.stat().is_ok_and(|stat| stat.comm == "sleep"));
        sleepers.map(|guest| fs::read_link(format!("/proc/{}/ns/net", guest.pid)).unwrap()).collect()
    };
    eventually("three jobs sleep", || networks().len() == 3);
    let own = fs::read_link("/proc/self/ns/net").unwrap();
    assert_eq!(networks().into_iter().chain([own]).collect::<HashSet<_>>().len(), 4);
}

#[test]
fn a_batch_starts_each_supervisor_confined_and_takes_all_with_it_when_killed() {
    let scratch = Scratch::new();
    let jobs = [r#"{"command": ["true"]}"#; 3].into_iter().chain([r#"{"command": ["sleep", "600"]}"#]);
    scratch.write("jobs", jobs.collect::<Vec<_>>().join("\n"));
    for host in Host::all() {
        let front = scratch.fumehood(["batch", "--jobs", "1", "jobs"]).on(host).spawn();
        let family = || descendants(front.pid().cast_signed());
        let is_asleep = |process: &Process| process.stat().is_ok_and(|stat| stat.comm == "sleep");
        eventually("the last job sleeps", || family().iter().any(is_asleep));
        let family: [Process; 3] = family().try_into().unwrap();
        let [nursery, supervisor, _guest] = &family;
        let status = supervisor.status().unwrap();
        assert_eq!((status.seccomp, status.nonewprivs, status.capprm), (Some(2), Some(1), 0), "{host:?}");
        if is_root() && supervisor.status().unwrap().nspid.unwrap().last() == Some(&1) {
            let root = Path::new("/proc").join(supervisor.pid.to_string()).join("root");
            let names = |directory: &Path| -> Vec<_> {
                fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name()).collect()
            };
            assert_eq!(names(&root), ["proc"]);
            assert_eq!(names(&root.join("proc")), ["self", "thread-self", "1", "2"]);
            assert_eq!(fs::write(root.join("note"), "").unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
        }
        if is_root() {
            assert_eq!(nursery.fd().unwrap().count(), 5, "three null streams, its channel and its child");
            assert!(nursery.environ().unwrap().is_empty());
        }
        front.signal(Signal::SIGKILL);
        let is_gone = |process: &Process| !process.stat().is_ok_and(|stat| stat.state != 'Z');
        eventually("all are dead", || family.iter().all(is_gone));
    }
}

#[test]
fn walls_that_are_required_and_missing_are_named_with_their_mend() {
    let scratch = Scratch::new();
    let container = Host::Container { root: false, landlock: true };
    let missing =
        if walls(&scratch, container).is_empty() { "Landlock" } else { "refuses namespaces; allow" };
    for (host, complaint) in [(Host::BAREST, "no Landlock; use a kernel"), (container, missing)] {
        scratch.run(["--walls", "required"], ["true"]).on(host).output().exits(125).complains(complaint);
    }
    assert!(walls(&scratch, Host::BAREST).is_empty());
}

#[test]
fn a_kernel_that_lacks_something_is_explained_in_one_line() {
    let (scratch, without) = (Scratch::new(), compile("without", &[]));
    for (number, name) in [
        (libc::SYS_seccomp, "seccomp"),
        (libc::SYS_ptrace, "ptrace"),
        (libc::SYS_process_vm_writev, "process_vm_writev"),
        (libc::SYS_openat2, "openat2"),
        (libc::SYS_memfd_create, "memfd_create"),
    ] {
        let wrapper = [without.to_str().unwrap(), &number.to_string()];
        let output = scratch.run(DEFAULTS, ["true"]).under(&wrapper).output();
        assert_eq!(output.exits(125).complains(name).complains("; ").stderr.lines().count(), 1);
        let report = scratch.fumehood(["doctor"]).under(&wrapper).output();
        assert!(report.exits(1).stdout.lines().any(|line| line.starts_with("FAILED") && line.contains(name)));
    }
}

#[test]
fn doctor_names_an_inherited_seccomp_listener() {
    let (scratch, wrapper) = (Scratch::new(), compile("with_listener", &[]));
    let wrapper = [wrapper.to_str().unwrap()];
    scratch.run(DEFAULTS, ["true"]).under(&wrapper).output().exits(125).complains("fumehood doctor");
    let report = scratch.fumehood(["doctor"]).under(&wrapper).output();
    assert!(report.exits(1).stdout.contains("FAILED seccomp_listener") && report.stdout.contains("WSL2"));
}

#[test]
fn a_set_id_program_does_not_become_a_supervisor() {
    if !is_root() {
        return not_tested("a set-id program, which only root can make");
    }
    let scratch = Scratch::new();
    // A supervisor whose channel is closed at once exits with 0.
    let status = |program: &Path| {
        let (channel, _) = std::os::unix::net::UnixStream::pair().unwrap();
        let script = "exec -a fumehood-supervisor \"$0\" 3<&0";
        let command = scratch.native("bash").args(["-c", script]).arg(program);
        command.spawn_with(|command| _ = command.stdin(std::os::fd::OwnedFd::from(channel))).wait().code
    };
    let copy = scratch.install(Path::new(FUMEHOOD), "copy");
    assert_eq!(status(&copy), Some(0));
    std::os::unix::fs::chown(&copy, None, Some(60_706)).unwrap();
    scratch.chmod("copy", 0o2750);
    let flags = nix::sys::statvfs::statvfs(&copy).unwrap().flags();
    if flags.contains(nix::sys::statvfs::FsFlags::ST_NOSUID) || nix::sys::prctl::get_no_new_privs().unwrap() {
        return not_tested("a set-id program, which has no effect here");
    }
    assert_eq!(status(&copy), Some(125));
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the page counts the table of x86-64")]
fn the_threat_model_names_real_tests_and_counts_the_table() {
    let page = fs::read_to_string(in_repository("docs/security.md")).unwrap();
    let scratch = Scratch::new();
    let search = scratch.native("grep").args(["-rhoE", r"\w+(_\w+){4,}"]);
    let names = search.args(["src", "tests/suite"].map(in_repository)).output();
    for cited in page.split('`').skip(1).step_by(2).filter(|code| code.matches('_').count() >= 4) {
        assert!(names.success().lines().any(|name| name == cited), "there is no test {cited}");
    }
    let table: Vec<serde_json::Value> =
        serde_json::from_str(scratch.fumehood(["syscalls", "--json"]).output().success()).unwrap();
    let count = |route: &str, is_conditional: bool| {
        let has_conditions = |row: &serde_json::Value| !row["direct_if"].as_array().unwrap().is_empty();
        table.iter().filter(|row| row["route"] == route && has_conditions(row) == is_conditional).count()
    };
    for line in [
        format!("Of the {} system calls", table.len()),
        format!(
            "| {} | direct | yes; {} of",
            count("direct", false) + count("direct", true),
            count("direct", true)
        ),
        format!("| {} | emulated, but", count("emulate", true)),
        format!("| {} | emulated |", count("emulate", false)),
        format!("| {} | denied |", count("deny", false)),
    ] {
        assert!(page.contains(&line), "docs/security.md should say `{line}`, and its total may have changed");
    }
}

#[test]
fn a_host_file_with_capabilities_cannot_be_rewritten() {
    if !is_root() {
        return not_tested("file capabilities, which only root can set");
    }
    let scratch = Scratch::new();
    scratch.write("tool", "harmless");
    // Version 2, with no capability in it.
    let mark = "import os; os.setxattr('tool', 'security.capability', bytes([0, 0, 0, 2] + [0] * 16))";
    scratch.native("/usr/bin/python3").args(["-c", mark]).output().success();
    let script = "cat tool; exec 3<tool; (exec 4<>tool) || (exec 4<>/proc/self/fd/3) || echo ' refused'";
    assert_eq!(scratch.sh(["--rw", "."], script).output().success(), "harmless refused\n");
    let script = "(: > tool) || echo refused; cat tool";
    assert_eq!(scratch.sh(["--rw", "."], script).output().success(), "refused\nharmless");
}
