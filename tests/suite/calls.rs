//! Runs the guests in `tests/guests/calls/` on Linux and in the sandbox, and compares all that they print.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::support::{Cmd, Host, Scratch, compile, is_root, not_tested};

const GUEST: &str = "bin/guest";
/// How a case ends when the host's kernel or filesystem lacks what it tests.
const NO_ORACLE: &str = ":end exited with 77";
/// Variables that are passed to the guests, for a longer search by hand.
const KNOBS: [&str; 3] = ["SEED", "STEPS", "WARM"];

/// Cases in which the sandbox is known to differ, under an option or everywhere. `docs/compatibility.md` says why.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("extended_attributes_are_kept", Some("--rw")),
    ("directories_nest_deeper_than_a_path_is_long", Some("--rw")),
];

/// The lines that each case printed.
type Transcript = BTreeMap<String, Vec<String>>;

/// Where a guest's files live.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Memory,
    /// The option that mounts a directory in which the fixtures are already made.
    Mount(&'static str),
    /// In memory, with a rule for the network. TCP sockets then have the small buffers of most hosts.
    MemoryWithRule,
    /// In memory, and with enough calls in between for the process to use the stub.
    MemoryThroughStub,
    MemoryWithoutStub,
}

fn stage(guest: &str) -> Scratch {
    let (scratch, source) = (Scratch::new(), format!("calls/{guest}"));
    scratch.install(&compile(&source, &[]), GUEST);
    if guest == "exec" {
        for flag in ["-no-pie", "-static", "-static-pie"] {
            scratch.install(&compile(&source, &[flag]), format!("{GUEST}{flag}"));
        }
    }
    scratch.mkdir("cases");
    scratch
}

fn natively(scratch: &Scratch, mode: &str) -> Cmd {
    let knobs = KNOBS.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let command = scratch.native("env").args(["--chdir=cases".as_ref(), scratch.join(GUEST).as_os_str()]);
    knobs.fold(command.arg(mode), |command, (name, value)| command.env(name, value))
}

fn sandboxed(scratch: &Scratch, place: Place, user: &str, host: Host) -> Cmd {
    let mut command = scratch.fumehood(["run", "--user", user, "--ro", "bin:/opt/bin"]);
    for (name, value) in std::env::vars().filter(|(name, _)| KNOBS.contains(&name.as_str())) {
        command = command.arg(format!("--env={name}={value}"));
    }
    match place {
        Place::Memory => command.args(["--", "/opt/bin/guest", "both"]).on(host),
        Place::MemoryWithRule => {
            command.args(["--allow-net=example.invalid:1", "--", "/opt/bin/guest", "both"]).on(host)
        }
        Place::MemoryThroughStub => command.args(["--env=WARM=1", "--", "/opt/bin/guest", "both"]).on(host),
        Place::MemoryWithoutStub => {
            command.args(["--fast-calls=false", "--", "/opt/bin/guest", "both"]).on(host)
        }
        Place::Mount(option) => {
            natively(scratch, "prepare").on(host).output().success();
            command.args([option, "cases:/work", "--", "/opt/bin/guest", "run"]).on(host)
        }
    }
}

fn transcript(command: Cmd) -> Transcript {
    let (mut cases, mut lines) = (Transcript::new(), Vec::new());
    for line in command.output().success().lines() {
        lines.push(line.to_owned());
        if let Some((case, _)) = line.split_once(":end ") {
            cases.insert(case.to_owned(), std::mem::take(&mut lines));
        }
    }
    assert!(!cases.is_empty() && lines.is_empty(), "the guest did not finish: {lines:?}");
    cases
}

fn oracle(guest: &str, host: Host) -> Transcript {
    let scratch = stage(guest);
    let mut cases = transcript(natively(&scratch, "both").on(host));
    cases.retain(|case, lines| {
        let end = lines.last().unwrap();
        if end.ends_with(NO_ORACLE) {
            not_tested(&format!("{case}, which Linux itself does not support here"));
            return false;
        }
        assert!(end.ends_with(":end exited with 0"), "{case} fails on Linux itself: {lines:#?}");
        true
    });
    cases
}

fn differences(expected: &Transcript, actual: &Transcript) -> String {
    let mut report = String::new();
    for (case, linux) in expected {
        let pairs = linux.iter().zip(&actual[case]);
        for (linux, sandbox) in pairs.filter(|(linux, sandbox)| linux != sandbox).take(5) {
            writeln!(report, "  linux: {linux}\nsandbox: {sandbox}").unwrap();
        }
    }
    report
}

fn compare(guest: &str, place: Place) {
    let (user, oracle_host) = match guest {
        "root" if !is_root() => return not_tested("the virtual root, whose oracle is a real one"),
        "root" => ("0", Host::AsIs),
        _ => ("1000", Host::User),
    };
    let mut expected = oracle(guest, oracle_host);
    for (case, option) in KNOWN {
        if option.is_none_or(|option| place == Place::Mount(option)) {
            expected.remove(*case);
        }
    }
    // Started by root, the supervisor gives each new host file to root, and a watch sees that too.
    let fullest = if guest == "inotify" && place == Place::Mount("--rw") { Host::User } else { Host::AsIs };
    for host in [Host::BAREST, fullest] {
        let scratch = stage(guest);
        let report = differences(&expected, &transcript(sandboxed(&scratch, place, user, host)));
        assert!(report.is_empty(), "{guest}.c differs from Linux in {place:?} on {host:?}:\n{report}");
    }
}

/// Each call then has one or two more stops, which a tracer in the guest must not notice.
#[test]
fn ptrace_is_the_same_when_every_call_is_recorded() {
    for guest in ["memory", "ptrace", "ptrace_ends"] {
        let scratch = stage(guest);
        let options = ["--ro=bin:/opt/bin", "--trap=all", "--audit=audit", "--audit-level=calls"];
        let recorded = transcript(scratch.run(options, ["/opt/bin/guest", "both"]));
        assert_eq!(differences(&oracle(guest, Host::User), &recorded), "");
    }
}

macro_rules! guests {
    ($($guest:ident: $($place:ident),+;)+) => {
        $(mod $guest {
            $(#[test]
            fn $place() {
                super::compare(stringify!($guest), guests!(@ $place));
            })+
        })+
    };
    (@ in_memory) => { super::Place::Memory };
    (@ with_a_rule) => { super::Place::MemoryWithRule };
    (@ through_the_stub) => { super::Place::MemoryThroughStub };
    (@ without_the_stub) => { super::Place::MemoryWithoutStub };
    (@ copy_on_write) => { super::Place::Mount("--cow") };
    (@ read_write) => { super::Place::Mount("--rw") };
}

guests! {
    descriptors: in_memory, through_the_stub, copy_on_write, read_write;
    errnos: in_memory, through_the_stub, copy_on_write, read_write;
    exec: in_memory;
    futexes: in_memory;
    inotify: in_memory, through_the_stub, copy_on_write, read_write;
    ipc: in_memory;
    memory: in_memory;
    messages: in_memory;
    metadata: in_memory, through_the_stub, copy_on_write, read_write;
    mqueue: in_memory;
    names: in_memory, through_the_stub, copy_on_write, read_write;
    processes: in_memory;
    procfs: in_memory, through_the_stub, copy_on_write;
    ptrace: in_memory;
    ptrace_ends: in_memory;
    random: in_memory, without_the_stub, copy_on_write, read_write;
    root: in_memory, through_the_stub, copy_on_write;
    sockets: in_memory;
    special: in_memory, through_the_stub, copy_on_write;
    streams: in_memory, with_a_rule;
    stub: in_memory, read_write;
    terminals: in_memory;
    transfers: in_memory, copy_on_write;
}
