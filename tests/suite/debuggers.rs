//! Real debuggers in the guest, and what the policy and the audit log have to say about them.

use serde_json::Value;

use crate::support::processor::MKDIR;
use crate::support::{DEFAULTS, Host, Scratch, compile};

const COPY_AND_READ: &str = "import ctypes, os, time
text, libc = ctypes.create_string_buffer(b'x'), ctypes.CDLL(None)
vector = (ctypes.c_size_t * 2)(ctypes.addressof(text), 1)
child = os.fork() or time.sleep(60)
print([libc.process_vm_readv(child, vector, 1, vector, 1, 0) for _ in range(3)], libc.ptrace(0x4206, child, 0, 0), end='')
for pid, flags in (child, os.O_RDONLY), ('self', os.O_RDWR), ('self', os.O_RDONLY):
    try: print('', os.pread(os.open(f'/proc/{pid}/mem', flags), 1, vector[0]), end='')
    except PermissionError: print(' refused', end='')
os.kill(child, 9)";

#[test]
fn gdb_stops_watches_and_calls_into_a_threaded_program() {
    let scratch = Scratch::new();
    scratch.install(&compile("threads", &["-g"]), "threads");
    let orders =
        ["break add if amount == 3", "run", "info threads", "delete", "watch total", "continue", "delete"];
    // Another thread could be between its load and its store, and undo the call.
    let orders = orders.into_iter().chain([
        "set scheduler-locking on",
        "call add(1000000)",
        "print total > 1000000",
        "kill",
    ]);
    for host in Host::all() {
        let gdb = scratch.run(["--ro=threads"], ["gdb", "-nx", "-batch", "threads"]);
        let output = gdb.args(orders.clone().flat_map(|order| ["-ex", order])).on(host).output();
        for expected in
            ["add (amount=3)", " 4    Thread", "Hardware watchpoint 2: total\n\nOld value", "$1 = 1"]
        {
            assert!(
                output.success().contains(expected) && !output.stderr.contains("warning"),
                "{expected}: {output:?}"
            );
        }
    }
}

#[test]
fn strace_follows_children_injects_faults_and_leaves_what_it_attached_to() {
    let script = &format!(
        r#"strace -fqq -e {MKDIR},execve -e inject={MKDIR}:error=ENOSPC -e signal=none sh -c 'mkdir a; true' 2>&1 | grep -c 'execve.* = 0\|INJECTED'
        sleep 60 & strace -p $! 2>said & until grep -q attached said; do sleep 0.05; done
        kill $!; wait $! || true; grep -c detached said"#
    );
    for host in Host::all() {
        let printed = Scratch::new().sh(DEFAULTS, script).on(host).output();
        assert!(printed.success().starts_with("3\n"), "{printed:?}");
    }
}

#[test]
fn the_leak_checker_passes_a_correct_program_and_finds_a_leak() {
    let script = r#"echo '#include <stdlib.h>
        int main(int count) { for (int n = 9; n < 9 * count; n++) { char *volatile lost = malloc(7); } }' >a.c
        gcc -fsanitize=address a.c; ./a.out; ./a.out leak 2>&1 | grep -c 'detected memory leaks'"#;
    for host in Host::all() {
        assert_eq!(Scratch::new().sh(DEFAULTS, script).on(host).output().success(), "1\n");
    }
}

#[test]
fn a_policy_can_deny_it_all() {
    let run = |options: &[&str]| Scratch::new().run(options, ["python3", "-c", COPY_AND_READ]).output();
    assert_eq!(run(&[]).success(), "[1, 1, 1] 0 b'x' b'x' b'x'");
    assert_eq!(run(&["--deny=@debug"]).success(), "[-1, -1, -1] -1 refused refused b'x'");
}

#[test]
fn a_rule_judges_the_call_that_a_tracer_has_made_of_another() {
    let script = "strace -qq -e getpid -e inject=getpid:retval=1:syscall=gettid sh -c :";
    let scratch = Scratch::new();
    scratch.sh(["--deny=gettid", "--audit=audit"], script).output().success();
    assert!(scratch.read("audit").contains(r#""syscall":"gettid","verdict":"deny""#));
}

#[test]
fn the_audit_log_says_who_traced_whom() {
    let scratch = Scratch::new();
    scratch.run(["--audit=audit"], ["python3", "-c", COPY_AND_READ]).output().success();
    let events: Vec<Value> =
        scratch.read("audit").lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let child = events.iter().rfind(|event| event["kind"] == "spawn").unwrap();
    let about =
        events.iter().filter(|event| event["pid"] == child["parent"] && event["target"] == child["pid"]);
    let names: Vec<_> =
        about.map(|event| event["kind"].as_str().or(event["syscall"].as_str()).unwrap()).collect();
    assert_eq!(names, ["process_vm_readv", "attach", "kill"]);
}
