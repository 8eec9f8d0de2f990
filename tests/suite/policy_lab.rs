//! Learning, shrinking and fuzzing policies.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::processor::{CREAT, MKDIR, PAUSE};
use crate::support::{Host, Output, Scratch, eventually, in_repository};

/// `fumehood policy WORDS -- COMMAND`
fn lab(scratch: &Scratch, words: &str, command: &[&str]) -> Output {
    scratch.fumehood(["policy"]).args(words.split(' ')).arg("--").args(command).output()
}

/// Saves a printed policy as `file`, and returns its keys.
fn save(scratch: &Scratch, file: &str, printed: &Output) -> toml::Table {
    scratch.write(file, printed.success());
    printed.stdout.parse().unwrap()
}

fn strings<'a>(policy: &'a toml::Table, key: &str) -> Vec<&'a str> {
    let items = policy.get(key).into_iter().flat_map(|list| list.as_array().unwrap());
    items.map(|item| item.as_str().unwrap()).collect()
}

fn findings(report: &Output) -> Vec<Value> {
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    report["findings"].as_array().unwrap().clone()
}

/// Runs the command line of a finding as a shell would.
fn repeat(scratch: &Scratch, finding: &Value) -> Output {
    let line = finding["repeat"].as_str().unwrap().replacen("fumehood", "\"$0\"", 1);
    scratch.native("sh").args(["-c", &line, env!("CARGO_BIN_EXE_fumehood")]).output()
}

#[test]
fn a_learned_policy_runs_the_command_again_and_refuses_the_rest() {
    let scratch = Scratch::new();
    scratch.write("script.py", "import os, sys\nprint('ran')\nif sys.argv[1:]: os.mkdir('d')");
    let policy = save(&scratch, "p.toml", &lab(&scratch, "learn --ro script.py", &["python3", "script.py"]));
    assert!(!strings(&policy, "allow").contains(&"execve"));
    let options = ["--policy", "p.toml", "--on-deny", "kill"];
    assert_eq!(scratch.run(options, ["python3", "script.py"]).output().success(), "ran\n");
    scratch.run(options, ["python3", "script.py", "more"]).output().exits(137).complains("mkdir");
}

#[test]
fn learning_keeps_only_the_mounts_and_destinations_that_were_used() {
    let scratch = Scratch::new();
    for directory in ["read", "written", "idle"] {
        scratch.write(format!("{directory}/file"), "text");
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let options = format!(
        "learn --rw read --cow written --ro idle --allow-net 127.0.0.0/30:{port} --allow-net a.invalid:1"
    );
    let script = format!(
        "import _socket; open('written/file', 'w').write(open('read/file').read()); _socket.socket().connect(('127.0.0.1', {port}))"
    );
    let policy = save(&scratch, "p.toml", &lab(&scratch, &options, &["python3", "-ISc", &script]));
    let places =
        |key| strings(&policy, key).iter().map(|mount| mount.rsplit(':').next().unwrap()).collect::<Vec<_>>();
    assert_eq!(
        [places("ro"), places("cow"), places("rw")],
        [vec!["/work/read"], vec!["/work/written"], vec![]]
    );
    assert_eq!(strings(&policy, "allow-net"), [format!("127.0.0.1:{port}")]);
}

#[test]
fn runs_merge_and_never_open_more_than_the_options() {
    let scratch = Scratch::new();
    save(&scratch, "first.toml", &lab(&scratch, "learn", &["mkdir", "d"]));
    let merged = save(&scratch, "both.toml", &lab(&scratch, "learn --merge first.toml", &["uname"]));
    assert!([MKDIR, "uname"].iter().all(|call| strings(&merged, "allow").contains(call)));
    assert_eq!(strings(&merged, "allow-exec").len(), 2);

    let bounded = lab(&scratch, "learn --policy first.toml --merge both.toml", &["uname"]);
    assert!(!bounded.complains("left out").success().contains("uname\""));
}

#[test]
fn a_call_that_never_returns_is_learned_too() {
    let script = "import _thread, os, time
os.mkfifo('fifo')
_thread.start_new_thread(__import__('ctypes').CDLL(None).creat, (b'fifo', 0))
_thread.start_new_thread(__import__('_signal').pause, ())
time.sleep(0.3)";
    let scratch = Scratch::new();
    let policy = save(&scratch, "p.toml", &lab(&scratch, "learn", &["python3", "-ISc", script]));
    assert!([CREAT, PAUSE].iter().all(|call| strings(&policy, "allow").contains(call)), "{policy}");
}

#[test]
fn a_secret_stays_out_of_a_learned_policy() {
    let learned = lab(&Scratch::new(), "learn --env KEY=open-sesame --secret KEY", &["true", "open-sesame"]);
    assert!(!learned.success().contains("sesame"));
}

#[test]
fn minimizing_keeps_just_what_the_output_depends_on() {
    let scratch = Scratch::new();
    scratch.write("data/needed", "text");
    scratch.write("spare", "text");
    let command = ["cp", "data/needed", "copy"];
    let policy =
        save(&scratch, "p.toml", &lab(&scratch, "minimize --rw data --ro spare --env IDLE=1", &command));
    assert!(matches!(strings(&policy, "ro")[..], [only] if only.ends_with("/work/data")), "{policy}");
    assert!(!policy.contains_key("env") && !policy.contains_key("rw"));
    assert!(!strings(&policy, "allow").contains(&"set_robust_list"));
    scratch.run(["--policy", "p.toml"], command).output().success();
}

#[test]
fn narrowing_keeps_the_way_out_for_a_commands_work() {
    for (options, script, result) in [
        ("--rw o:/work", "echo hi > new", "o/new"),
        ("--rw o:/work", "exec 2>&-; echo $$ > new; true", "o/new"),
        ("--rw o", "exec 2>&-; mkdir o/new; true", "o/new"),
        ("--cow o:/work --changes saved", "echo hi > new", "saved/changes.json"),
        ("--out out", "exec 2>&-; echo $$ > /out/new; true", "out/new"),
    ] {
        for verb in ["minimize", "learn"] {
            let (scratch, command) = (Scratch::new(), ["sh", "-c", script]);
            scratch.mkdir("o");
            save(&scratch, "p.toml", &lab(&scratch, &format!("{verb} {options}"), &command));
            scratch.native("rm").args(["-rf", "o/new", "saved", "out"]).output().success();
            scratch.run(["--policy", "p.toml"], command).output().success();
            let size = scratch.join(result).metadata().map(|file| file.len() + u64::from(file.is_dir()));
            assert!(size.is_ok_and(|size| size > 0), "{verb} {options} -- {script}");
            if options.contains("--changes") {
                assert!(scratch.read(result).contains("new"));
            }
        }
    }
}

#[test]
fn a_server_that_is_stopped_is_learned_with_its_way_of_ending() {
    for (signal, handler, status) in [
        (Signal::SIGINT, "uname; exit 0", 0),
        (Signal::SIGTERM, "uname; exit 0", 0),
        (Signal::SIGTERM, "uname", 1),
    ] {
        let scratch = Scratch::new();
        scratch.mkdir("o");
        let script = format!("trap '{handler}' INT TERM; : > o/up; while :; do sleep 0.1; done");
        let server =
            scratch.fumehood(["policy", "learn", "--runs", "2", "--rw", "o", "sh", "-c", &script]).spawn();
        eventually("the server starts", || scratch.join("o/up").exists());
        server.signal(signal);
        let policy: toml::Table = server.wait().exits(status).stdout.parse().unwrap();
        assert!(strings(&policy, "allow").contains(&"uname"), "{policy}");
    }
}

#[test]
fn check_lists_what_a_run_never_used() {
    let scratch = Scratch::new();
    scratch.write("spare", "");
    save(&scratch, "p.toml", &lab(&scratch, "learn", &["mkdir", "d"]));
    scratch.write("p.toml", format!("ro = ['spare']\n{}", scratch.read("p.toml")));
    let options = ["--policy", "p.toml", "--audit", "log", "--audit-level", "calls", "--trap", "all"];
    scratch.run(options, ["true"]).output().success();
    let unused = scratch.fumehood(["policy", "check", "p.toml", "--against", "log"]).output();
    for line in ["mounts: spare", "bin/mkdir", "@file-change: mkdir"] {
        assert!(unused.success().contains(line), "{unused:?}");
    }
    assert!(!unused.stdout.contains("mmap"));
}

#[test]
fn fuzzing_finds_an_unchecked_write_and_nothing_once_it_is_checked() {
    let scratch = Scratch::new();
    scratch.copy("examples/sales.csv");
    let fuzz = |version| {
        scratch
            .native("cc")
            .arg(in_repository("examples/lab/tally.c"))
            .args([version, "-o", "tally"])
            .output()
            .success();
        lab(
            &scratch,
            "fuzz --json --ro tally --ro sales.csv --out out",
            &["./tally", "sales.csv", "/out/count"],
        )
    };
    let [finding] = &findings(fuzz("-DPLANTED").exits(1))[..] else { panic!("expected one finding") };
    assert_eq!([&finding["kind"], &finding["syscall"]], ["wrong_output", "write"]);
    assert!(!scratch.join("out").exists());
    assert_eq!(repeat(&scratch, finding).success(), "saved /out/count\n");
    assert_eq!(scratch.read("out/count"), "");
    assert!(findings(fuzz("-DMENDED").exits(0)).is_empty());
}

#[test]
fn fuzzing_tells_a_crash_from_a_hang() {
    let scratch = Scratch::new();
    scratch.guest("fragile");
    for (mode, kind, syscall) in [("crash", "crashed", "openat"), ("hang", "hung", MKDIR)] {
        let report = lab(&scratch, "fuzz --json --runs 1 --ro fragile", &["./fragile", mode]);
        let finding = &findings(report.exits(1))[0];
        assert_eq!([&finding["kind"], &finding["syscall"]], [kind, syscall]);
    }
}

#[test]
fn fuzzing_finds_a_hole_and_nothing_once_it_is_closed() {
    let scratch = Scratch::new();
    scratch.copy("examples/lab/no-new-folders.toml");
    let fuzz = "fuzz --json --runs 10 --policy no-new-folders.toml";
    let [hole] = &findings(lab(&scratch, fuzz, &[]).exits(1))[..] else { panic!("expected one finding") };
    assert!(hole["detail"].as_str().unwrap().ends_with("make a folder through mkdirat"));
    let replayed = repeat(&scratch, hole);
    assert!(replayed.success().starts_with("mkdirat(") && replayed.stdout.ends_with("= 0\n"), "{replayed:?}");
    assert!(findings(lab(&scratch, &format!("{fuzz} --deny mkdirat"), &[]).exits(0)).is_empty());
}

#[test]
fn the_sandbox_gives_the_verdicts_of_a_policy_with_conditions() {
    let scratch = Scratch::new();
    scratch.copy("examples/policies/filter.toml");
    for host in Host::all() {
        scratch
            .fumehood(["policy", "fuzz", "--runs", "5", "--policy", "filter.toml"])
            .on(host)
            .output()
            .success();
    }
}

#[test]
fn an_exported_policy_imports_and_still_runs_its_command() {
    let scratch = Scratch::new();
    save(&scratch, "learned.toml", &lab(&scratch, "learn", &["uname"]));
    scratch
        .write("profile.json", lab(&scratch, "export", &["learned.toml"]).complains("allow-exec").success());
    save(&scratch, "again.toml", &lab(&scratch, "import", &["profile.json"]));
    assert_eq!(scratch.run(["--policy", "again.toml"], ["uname"]).output().success(), "Linux\n");
    scratch.run(["--policy", "again.toml"], ["mkdir", "d"]).output().exits(1);
}

#[test]
fn a_server_is_learned_minimized_and_fuzzed_while_a_second_command_drives_it() {
    let scratch = Scratch::new();
    let source = scratch.copy("tests/guests/server.c");
    scratch.native("cc").args(["-static", "-o", "server"]).arg(source).output().success();
    let drive = |command: &str, script: &str| {
        let options =
            ["policy", command, "--ro=server", "--env=UNUSED=1", "--publish=0:80", "--drive", script];
        scratch.fumehood(options).args(["--", "./server"]).limit(std::time::Duration::from_secs(300)).output()
    };
    let client = "curl -s --http0.9 http://127.0.0.1:$PORT_80/";
    let learned = drive("learn", client);
    assert!(learned.success().contains("\"accept\"") && learned.stderr == "served\n", "{learned:?}");
    let minimized = drive("minimize", client);
    assert!(
        minimized.success().contains("\"write\"") && !minimized.stdout.contains("UNUSED"),
        "{minimized:?}"
    );
    drive("minimize", "no-such-client")
        .exits(125)
        .complains("--drive exited with 127: sh: 1: no-such-client");
    // It does not look at what `write` returns.
    let fuzzed = drive("fuzz", &format!("{client}; true"));
    assert!(fuzzed.exits(1).stdout.contains("wrong output: when write failed"), "{fuzzed:?}");

    scratch
        .fumehood(["policy", "learn", "--drive=true", "true"])
        .output()
        .exits(125)
        .complains("add --publish");
    scratch
        .fumehood(["policy", "minimize", "--publish=0:80", "--drive=true", "true"])
        .output()
        .exits(125)
        .complains("never ran");
}
