//! `--audit`, `--secret` and findings, on real runs.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::report::{column, report};
use crate::support::processor::ABSENT_CALL;
use crate::support::{Host, Scratch, eventually};

const AUDIT: [&str; 2] = ["--audit", "log"];

fn lines(scratch: &Scratch) -> Vec<Value> {
    scratch.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The first line that has all of the fields of `wanted`.
#[track_caller]
fn find(lines: &[Value], wanted: Value) -> &Value {
    let matches =
        |line: &&Value| wanted.as_object().unwrap().iter().all(|(field, value)| &line[field] == value);
    lines.iter().find(matches).unwrap_or_else(|| panic!("no {wanted} in {}", json!(lines)))
}

#[test]
fn the_log_tells_of_processes_files_and_denials() {
    for host in Host::all() {
        let scratch = Scratch::new();
        let script = r#"ln -s /tmp link; echo >link/a; mv link/a "$(printf 'caf\351')"; cat gone /srv/x; echo >/usr/x; exit 3"#;
        scratch.sh(AUDIT, script).on(host).output().exits(3);
        let log = lines(&scratch);
        assert_eq!([&log[0]["version"], &log[0]["command"]], [&json!(1), &json!(["sh", "-c", script])]);
        assert!(log[0]["policy"].is_object());
        find(&log[log.len() - 1..], json!({"outcome": "exited", "exit_code": 3, "denied": 1, "dropped": 0}));

        let shell = &find(&log, json!({"syscall": "execve", "argv": ["sh", "-c", script]}))["pid"];
        let cat = &find(
            &log,
            json!({"path": "/usr/bin/cat", "access": "execute", "argv": ["cat", "gone", "/srv/x"]}),
        )["pid"];
        find(&log, json!({"kind": "spawn", "pid": cat, "parent": shell}));
        find(&log, json!({"kind": "exit", "pid": cat, "exit_code": 1}));
        find(&log, json!({"pid": shell, "path": "/tmp/a", "access": "write", "errno": null}));
        find(&log, json!({"access": "rename", "path": "/tmp/a", "new_path": r"/work/caf\xe9"}));
        find(&log, json!({"path": "/work/gone", "errno": "ENOENT", "outside_view": null}));
        find(&log, json!({"path": "/srv/x", "errno": "ENOENT", "outside_view": true, "verdict": "allow"}));
        find(
            &log,
            json!({"path": "/usr/x", "verdict": "deny", "errno": "EROFS", "rule": "read-only mount /usr"}),
        );
    }
}

#[test]
fn what_only_the_sandbox_lacks_is_recorded_and_is_no_denial() {
    let numbers = [
        ("absent", ABSENT_CALL),
        #[cfg(target_arch = "x86_64")]
        ("arch_prctl", libc::SYS_arch_prctl),
        ("fcntl", libc::SYS_fcntl),
        ("getsockopt", libc::SYS_getsockopt),
        ("io_setup", libc::SYS_io_setup),
        ("ioctl", libc::SYS_ioctl),
        ("memfd_create", libc::SYS_memfd_create),
        ("prctl", libc::SYS_prctl),
        ("renameat2", libc::SYS_renameat2),
        ("setsockopt", libc::SYS_setsockopt),
        ("setxattr", libc::SYS_setxattr),
        ("socket_", libc::SYS_socket),
    ];
    let script = &(numbers.map(|(name, number)| format!("{name} = {number}\n")).concat()
        + r#"
import ctypes, os, socket
call = ctypes.CDLL(None).syscall
file, (pipe, _), tcp = os.open("f", os.O_CREAT), os.pipe(), socket.socket()
out, size = ctypes.create_string_buffer(64), ctypes.byref(ctypes.c_int(4))
lacking = [(io_setup, 1, out), (ioctl, file, 0x5460, out), (fcntl, file, 1036, out), (prctl, 59, 0),
           (socket_, 38, 5 | os.O_CLOEXEC, 0), (setsockopt, tcp.fileno(), 6, 19, out, 4)]
lacking += [(ioctl, os.open("/dev/urandom", 0), 0x80045200, out), (memfd_create, b"m", 4),
            (renameat2, -100, b"f", -100, b"g", 4), (setxattr, b"f", b"system.posix_acl_access", out, 0, 0)]
refused_by_linux = [(absent,), (memfd_create, b"m", 32), (renameat2, -100, b"f", -100, b"g", 6),
                    (ioctl, file, 0x5401, out), (ioctl, pipe, 0x5460, out), (fcntl, file, 999), (prctl, 999),
                    (socket_, 999, 1, 0), (getsockopt, tcp.fileno(), 6, 999, out, size), (setsockopt, tcp.fileno(), 1, 3, out, 4)]
if "arch_prctl" in globals():
    lacking.append((arch_prctl, 0x1012, 1)), refused_by_linux.append((arch_prctl, 0x3001, out))
assert all(call(*arguments) == -1 for arguments in lacking + refused_by_linux)"#);
    let scratch = Scratch::new();
    let options = ["--audit", "log", "--audit-level", "denials", "--on-deny", "kill"];
    let trace = scratch.fumehood(["trace", "-o", "trace"]).args(options);
    trace.args(["--", "python3", "-IBc", script]).output().success();
    let log = lines(&scratch);
    let lacking: Vec<_> = log.iter().filter_map(|line| line["unimplemented"].as_str()).collect();
    let expected = [
        "io_setup",
        "ioctl FIOQSIZE",
        "fcntl F_SET_RW_HINT",
        "prctl PR_SET_SYSCALL_USER_DISPATCH",
        "socket AF_ALG SOCK_SEQPACKET 0",
        "setsockopt SOL_TCP 19",
        "ioctl RNDGETENTCNT",
        "memfd_create MFD_HUGETLB",
        "renameat2 RENAME_WHITEOUT",
        "setxattr",
        #[cfg(target_arch = "x86_64")]
        "arch_prctl ARCH_SET_CPUID",
    ];
    assert_eq!(lacking, expected);
    find(&log, json!({"unimplemented": "io_setup", "verdict": "allow", "errno": "ENOSYS"}));
    find(&log, json!({"outcome": "exited", "denied": 0}));
    assert_eq!(scratch.read("trace").matches(" [not implemented]\n").count(), expected.len());
}

#[test]
fn each_level_adds_to_the_one_before() {
    let scratch = Scratch::new();
    let sizes = ["denials", "failures", "access", "calls", "trace"].map(|level| {
        scratch.sh(["--audit", "log", "--audit-level", level], "cat gone; mkdir /usr/x").output().exits(1);
        find(&lines(&scratch), json!({"path": "/usr/x", "verdict": "deny"}));
        scratch.read("log").len()
    });
    assert!(sizes.is_sorted_by(|less, more| less < more), "{sizes:?}");
}

#[test]
fn a_flood_is_counted_and_hides_no_denial() {
    let scratch = Scratch::new();
    let script = "i=0; while [ $i -lt 2000 ]; do : >f; i=$((i+1)); done; echo >/usr/x";
    scratch.sh(["--audit", "log", "--audit-max", "20k"], script).output().exits(2);
    let log = lines(&scratch);
    find(&log, json!({"path": "/usr/x", "verdict": "deny"}));
    let kept = log.iter().filter(|line| line["path"] == "/work/f").count() as u64;
    assert_eq!(kept + log.last().unwrap()["dropped"].as_u64().unwrap(), 2000);
}

#[test]
fn the_log_is_written_as_the_run_goes_and_outlives_a_crash() {
    let scratch = Scratch::new();
    let running = scratch.sh(AUDIT, ": >mark; sleep 30").spawn();
    eventually("the event", || {
        std::fs::read_to_string(scratch.join("log")).is_ok_and(|log| log.contains("/work/mark"))
    });
    running.signal(Signal::SIGKILL);
    assert_eq!(running.wait().signal, Some(9));
    let report = report(&scratch, "log");
    assert_eq!(
        (&report["result"], column(&report["files"]["written"]["items"], "name")),
        (&Value::Null, vec![&json!("/work/mark")])
    );
}

#[test]
fn limits_and_errors_close_the_log_too() {
    let scratch = Scratch::new();
    scratch.run(["--audit", "log", "--timeout", "50ms"], ["sleep", "30"]).output().exits(124);
    find(&lines(&scratch), json!({"kind": "limit", "rule": "timeout"}));
    scratch.run(AUDIT, ["no-such-program"]).output().exits(127);
    assert_eq!(lines(&scratch).last().unwrap()["outcome"], "error");
}

#[test]
fn the_guest_can_neither_write_nor_read_its_log() {
    let scratch = Scratch::new();
    scratch.write("shared/log", "kept");
    std::os::unix::fs::symlink("shared/new", scratch.join("inwards")).unwrap();
    std::os::unix::fs::symlink("../outside", scratch.join("shared/outwards")).unwrap();
    for [option, log] in
        [["--rw", "shared/log"], ["--rw", "inwards"], ["--rw", "shared/outwards"], ["--out", "shared/log"]]
    {
        scratch
            .run([option, "shared", "--audit", log], ["true"])
            .output()
            .exits(125)
            .complains("could forge it");
    }
    assert_eq!(scratch.read("shared/log"), "kept");
    for option in ["--ro", "--cow"] {
        let output = scratch.sh([option, "shared", "--audit", "shared/[a]\\{b}*"], "ls shared").output();
        assert_eq!(output.success(), "log\noutwards\n");
    }
}

#[test]
fn a_log_that_cannot_be_written_stops_the_run() {
    let output = Scratch::new().sh(["--audit", "/dev/full"], "echo ran").output();
    assert_eq!(output.exits(125).complains("No space left").stdout, "");
}

#[test]
fn a_secret_reaches_the_guest_and_no_record() {
    let (scratch, secret) = (Scratch::new(), "Zq8vT3kX9w\"LmN4pR7sY2bC6dF1gH5jK0aE");
    let script = r#"echo "key=$KEY"; : >"/tmp/$KEY"; /bin/true "1234567890123456789012$KEY"; mkdir "/usr/$KEY" 2>/dev/null; true"#;
    let copy = format!("COPY={secret}");
    let options = ["--secret", "KEY", "--env", &copy, "--audit", "log", "--audit-level", "trace"];
    let trace =
        scratch.fumehood(["trace", "-o", "trace"]).args(options).args(["--", "sh", "-c", script, secret]);
    assert_eq!(trace.env("KEY", secret).output().success(), format!("key={secret}\n"));
    for record in [scratch.read("log"), scratch.read("trace")] {
        assert!(record.contains("/tmp/[secret]"));
        assert!(!record.contains(&secret[..6]) && !record.contains(&secret[secret.len() - 6..]), "{record}");
    }
}

#[test]
fn ordinary_programs_yield_no_findings() {
    let scratch = Scratch::new();
    scratch.write("src/helper.py", "import json, ssl, getpass, tempfile, subprocess, multiprocessing");
    scratch.write(
        "src/main.py",
        "from helper import *\ngetpass.getuser(); subprocess.run(['true']); multiprocessing.Lock()",
    );
    scratch.write("src/main.js", "require('fs').promises.readFile(__filename); require('os').userInfo(); try { require('absent') } catch {}");
    scratch.write("src/main.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }");
    for script in ["python3 src/main.py", "node src/main.js", "gcc -O2 src/main.c -lm && ./a.out"] {
        scratch.sh(["--ro", "src", "--audit", "log"], script).output().success();
        assert_eq!(report(&scratch, "log")["findings"], json!([]), "{script}");
    }
}

#[test]
fn the_poking_example_yields_each_kind_of_attempt() {
    for host in Host::all() {
        let scratch = Scratch::new();
        scratch.copy("examples/poke.py");
        let options = ["--ro", "poke.py", "--allow-exec", "/usr/bin/sort", "--audit", "log"];
        scratch.run(options, ["python3", "poke.py"]).on(host).output().success();
        let kinds = ["credentials", "escape", "network", "signal", "kernel", "write", "program"];
        assert_eq!(column(&report(&scratch, "log")["findings"], "kind"), kinds);
    }
}
