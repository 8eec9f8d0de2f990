//! Policy files, syscall rules and faults, as a guest meets them.

use serde_json::Value;

use crate::support::processor::{BARE_PROGRAM, DUP2, FEWEST_CALLS, MKDIR};
use crate::support::{Scratch, in_repository};

/// Python that prints the errno of each expression, or 0.
fn errnos(expressions: &[&str]) -> [String; 3] {
    let attempt =
        |code| format!("try: {code}; seen.append(0)\nexcept OSError as error: seen.append(error.errno)\n");
    let attempts: String = expressions.iter().map(attempt).collect();
    ["python3".into(), "-Sc".into(), format!("import os, _socket\nseen = []\n{attempts}print(*seen)")]
}

#[test]
fn the_table_is_listed_with_a_reason_for_every_row() {
    let listing = Scratch::new().fumehood(["syscalls", "--json"]).output();
    let rows: Vec<Value> = serde_json::from_str(listing.success()).unwrap();
    assert!(rows.len() > FEWEST_CALLS && rows.iter().all(|row| row["why"].as_str().unwrap().ends_with('.')));
    let row = &rows[libc::SYS_openat as usize];
    assert_eq!([&row["name"], &row["route"]], ["openat", "emulate"]);
}

#[test]
fn a_file_has_its_paths_beside_it_and_flags_go_on_top() {
    let scratch = Scratch::new();
    scratch.write("rules/data", "near\n");
    scratch.write("more", "far\n");
    scratch.write("rules/p.toml", "\u{feff}ro = ['data']\r\nenv = ['A=file', 'B=file']\r\nuser = 7\r\n");
    let options = ["--policy", "rules/p.toml", "--ro", "more", "--env", "B=flag", "--user", "8"];
    assert_eq!(
        scratch.sh(options, "cat data more; echo $A $B; id -u").output().success(),
        "near\nfar\nfile flag\n8\n"
    );
}

#[test]
fn check_points_at_the_mistake() {
    let scratch = Scratch::new();
    scratch.write("bad.toml", "version = 1\ndeny = ['mkdri']\n");
    scratch
        .fumehood(["policy", "check", "bad.toml"])
        .output()
        .exits(125)
        .complains("line 2")
        .complains("`mkdir`");
    scratch.write("twin.toml", "deny = ['mkdir']\n");
    scratch.fumehood(["policy", "check", "twin.toml"]).output().exits(0).complains("through mkdirat");
}

#[test]
fn the_example_policies_run_their_examples() {
    let scratch = Scratch::new();
    let run = |name: &str, command: &[&str]| {
        let policy = in_repository(format!("examples/policies/{name}.toml"));
        assert_eq!(scratch.fumehood(["policy", "check"]).arg(&policy).output().exits(0).stderr, "");
        scratch.run(["--policy".as_ref(), policy.as_os_str()], command).stdin("quiet\n").output()
    };
    assert_ne!(run("analysis", &["python3", "summarise.py", "sales.csv"]).success(), "");
    assert_eq!(run("build", &["printenv", "CI"]).success(), "true\n");
    assert_eq!(run("filter", &["tr", "a-z", "A-Z"]).success(), "QUIET\n");
    run("filter", &["tee", "copy"]).exits(137);
}

#[test]
fn denials_reach_direct_and_emulated_calls_and_heed_conditions() {
    let options = [
        "--deny",
        "mkdir,mkdirat=erofs",
        "--deny",
        &format!("{DUP2} if new == 9"),
        "--deny",
        "@network=EACCES",
    ];
    let calls = errnos(&["os.mkdir('d')", "os.dup2(1, 8)", "os.dup2(1, 9)", "_socket.socket()"]);
    assert_eq!(Scratch::new().run(options, calls).output().success(), "30 0 1 13\n");
}

#[test]
fn a_denial_can_end_the_run_and_a_probe_does_not() {
    let scratch = Scratch::new();
    let options = ["--on-deny", "kill", "--deny", "mkdir,mkdirat", "--result", "result"];
    scratch.sh(options, "mkdir d; echo survived").output().exits(137).complains("mkdir");
    assert_eq!(scratch.json("result")["outcome"], "policy");
    let thread = "import threading; t = threading.Thread(); t.start(); t.join()";
    scratch.run(options, ["python3", "-Sc", thread]).output().success();
}

#[test]
fn the_loader_trips_no_rule() {
    let scratch = Scratch::new();
    scratch.write("nothing.c", BARE_PROGRAM);
    scratch.native("cc").args(["-nostdlib", "-static", "nothing.c", "-o", "nothing"]).output().success();
    scratch
        .run(["--ro", "nothing", "--default", "deny", "--on-deny", "kill"], ["./nothing"])
        .output()
        .exits(7);
    scratch
        .run(["--ro", "nothing", "--fault", "@memory,@io,@descriptor,@exec=EIO"], ["./nothing"])
        .output()
        .exits(7);
}

#[test]
fn only_the_command_and_allowed_programs_are_executed() {
    let scratch = Scratch::new();
    let script =
        "ln -s /usr/bin/id mine; ./mine; echo $?; echo '#!/usr/bin/id' > s; chmod +x s; ./s; echo $?";
    let options = ["--allow-exec", "**/bin/{ln,chmod}", "--allow-exec", "/work/*"];
    assert_eq!(scratch.sh(options, script).output().success(), "126\n126\n");
}

#[test]
fn an_allowed_program_may_be_named_through_a_symlink() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink("/usr/bin/id", scratch.mkdir("links").join("me")).unwrap();
    let options = ["--ro", "links", "--allow-exec", "/work/links/me", "--allow-exec", "/bin/unam?"];
    assert_eq!(
        scratch.sh(options, "links/me -u; uname; env; echo $?").output().success(),
        "1000\nLinux\n126\n"
    );
}

#[test]
fn faults_strike_the_nth_call_and_the_matching_path() {
    let options = [
        "--fault",
        &format!("{MKDIR}=ENOSPC,nth=2"),
        "--fault",
        "write=EIO,path=*.log",
        "--fault",
        "openat=EMFILE,path=/work/c",
    ];
    let write = |name| format!("os.write(os.open('{name}', os.O_WRONLY | os.O_CREAT), b'x')");
    let calls = errnos(&[
        "os.mkdir('1')",
        "os.mkdir('2')",
        "os.mkdir('2')",
        &write("a.log"),
        &write("b"),
        &write("c"),
    ]);
    assert_eq!(Scratch::new().run(options, calls).output().success(), "0 28 0 5 0 24\n");
}

#[test]
fn a_seed_repeats_its_faults() {
    let scratch = Scratch::new();
    let run = |seed| {
        let options = ["--fault", &format!("{DUP2}=EBADF,rate=0.5"), "--seed", seed];
        scratch.run(options, errnos(&["os.dup2(1, 9)"; 40])).output().success().to_owned()
    };
    let first = run("1");
    assert!(first.contains('9') && first.contains('0'));
    assert_eq!(run("1"), first);
    assert_ne!(run("2"), first);
}
