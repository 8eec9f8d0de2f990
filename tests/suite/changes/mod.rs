//! `--changes`, `--resume`, `--out`, `diff` and `apply`, from the command line.

mod conflicts;
mod failures;
mod git;
mod property;

use std::fs;

use fumehood::{ChangeKind, Policy, Sandbox};
use nix::sys::signal::Signal;

use crate::support::{Cmd, Host, Output, Scratch, compile, in_repository, with_enough_time};

const SAVE: [&str; 4] = ["--cow", "p:/work", "--changes", "saved"];
const RESUME: [&str; 6] = ["--cow", "p:/work", "--changes", "saved", "--resume", "saved"];
/// Prints all that `apply` has to reproduce.
const DESCRIBE: &str = "find . -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort";

fn project() -> Scratch {
    let scratch = Scratch::new();
    let script = "mkdir -p p/a/deep p/b p/c p/d p/kept; cd p; for f in a/1 a/deep/2 b/3 c/4 d/5 kept/6 e f g h; do echo $f >$f; done";
    scratch.native("sh").args(["-ec", script]).output().success();
    scratch
}

/// Runs a script in the project, outside any sandbox.
#[track_caller]
fn host(scratch: &Scratch, script: &str) -> String {
    scratch.native("sh").args(["-ec", &format!("cd p; {script}")]).output().success().into()
}

/// Runs `on_host` while the guest, having said `ready`, waits for a line.
fn run_while(scratch: &Scratch, run: Cmd, on_host: &str) -> Output {
    let mut running = run.spawn();
    running.wait_for("ready");
    // The kernel stamps files with a clock that may lag by a tick.
    std::thread::sleep(std::time::Duration::from_millis(20));
    host(scratch, on_host);
    running.send("\n");
    running.wait()
}

/// Disturbs write number `at` beneath `under`, as `tests/guests/fail_write.c` describes.
fn failing(scratch: &Scratch, command: Cmd, under: &str, by: &str, at: u32) -> Cmd {
    let command = command.env("LD_PRELOAD", compile("fail_write", &["-shared", "-fPIC"]));
    command.env("FAIL_UNDER", scratch.join(under)).env("FAIL_BY", by).env("FAIL_AT", at.to_string())
}

/// The seeds of a property test. `SEEDS` gives another count.
fn seeds(count: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(count, |count| count.parse().unwrap())
}

fn describe(scratch: &Scratch) -> String {
    scratch.native("sh").args(["-c", &format!("cd p; {DESCRIBE}")]).output().success().into()
}

fn listed(scratch: &Scratch) -> String {
    let diff = scratch.fumehood(["diff", "saved", "--json"]).output();
    let diff: serde_json::Value = serde_json::from_str(diff.success()).unwrap();
    let line =
        |change: &serde_json::Value| format!("{} {}", change["status"], change["path"]).replace('"', "");
    diff["changes"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_host_becomes_what_the_guest_saw() {
    let script = "set -e; mv a z; echo more >>z/deep/2; mkdir a; echo new >a/1; mv b t; mv c b; mv t c; rm -r d; echo >d
        rm e; mkdir e; ln f e/f; chmod 700 g; mv g kept/; ln -sf /etc/passwd h; touch kept/6 \"$(printf 'caf\\351')\"";
    for host in Host::all() {
        let scratch = project();
        let untouched = describe(&scratch);
        let seen = scratch.sh(SAVE, &format!("{script}; {DESCRIBE}")).on(host).output();
        assert_eq!(describe(&scratch), untouched);
        assert!(!listed(&scratch).contains("kept/6"));
        let resumed = scratch.sh(["--cow", "p:/work", "--resume", "saved"], DESCRIBE).on(host).output();
        assert_eq!(resumed.success(), seen.success());
        scratch.fumehood(["apply", "saved", "--dry-run"]).on(host).output().success();
        assert_eq!(describe(&scratch), untouched);
        scratch.fumehood(["apply", "saved"]).on(host).output().success();
        assert_eq!(describe(&scratch), seen.success());
    }
}

/// Directories that are moved, swapped and made again are where an export can go wrong.
#[test]
fn random_edits_survive_resuming_and_applying() {
    let paths = ["a", "b", "c", "e", "n", "a/deep", "a/1", "b/3", "b/deep", "a/deep/2", "n/a", "c/n"];
    let mut state = 7_u64;
    let mut pick = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % count
    };
    for _ in 0..6 {
        let (scratch, mut history, mut seen) = (project(), String::new(), String::new());
        for resume in [&[][..], &["--resume", "saved"]] {
            let edit = |_| {
                let (one, other) = (paths[pick(paths.len())], paths[pick(paths.len())]);
                match pick(9) {
                    0..4 => format!("mv -T {one} {other};"),
                    4 => format!("rm -r {one};"),
                    5 => format!("mkdir {one};"),
                    6 => format!("chmod 750 {one};"),
                    7 => format!("ln -T {one} {other};"),
                    _ => format!("echo {other} >>{one};"),
                }
            };
            let script: String = (0..15).map(edit).collect();
            seen = scratch
                .sh([&SAVE, resume].concat(), &format!("{script}{DESCRIBE}"))
                .output()
                .success()
                .into();
            history += &script;
        }
        scratch.fumehood(["apply", "saved"]).output().success();
        assert_eq!(describe(&scratch), seen, "{history}");
    }
}

#[test]
fn hidden_files_are_neither_saved_nor_deleted() {
    let scratch = project();
    scratch.write("p/a/deep/.env", "secret");
    scratch.sh([&SAVE[..], &["--hide", ".env"]].concat(), "mv a z").output().success();
    let expected = "deleted a/1, deleted a/deep/2, added z, added z/1, added z/deep, added z/deep/2";
    assert_eq!(listed(&scratch), expected);
    scratch.fumehood(["apply", "saved"]).output().success();
    assert_eq!(scratch.read("p/a/deep/.env"), "secret");
}

#[test]
fn a_mounted_file_is_saved_resumed_and_applied() {
    let scratch = project();
    let options = ["--cow", "p/e:/work/note", "--changes", "saved"];
    scratch.sh(options, "echo 1 >>note").output().success();
    scratch.sh([&options[..], &["--resume", "saved"]].concat(), "echo 2 >>note").output().success();
    scratch.fumehood(["apply", "saved"]).output().success();
    assert_eq!(scratch.read("p/e"), "e\n1\n2\n");
}

#[test]
fn an_edit_on_the_host_is_never_overwritten() {
    let scratch = project();
    let mut running = scratch.sh(SAVE, "echo guest >e; echo guest >f; echo ready; read line").spawn();
    running.wait_for("ready");
    // The kernel stamps files with a clock that may lag by a tick.
    std::thread::sleep(std::time::Duration::from_millis(20));
    scratch.write("p/e", "during");
    running.send("\n");
    running.wait().success();
    scratch.write("p/f", "between");
    scratch.sh([&SAVE[..], &["--resume", "saved"]].concat(), "echo new >new").output().success();
    let refused = scratch.fumehood(["apply", "saved"]).output();
    assert!(refused.exits(125).stderr.contains("p/e: it was changed on the host during the run"));
    assert!(refused.stderr.contains("p/f: it has changed") && !scratch.join("p/new").exists());
    scratch.fumehood(["apply", "saved", "--exclude", "[ef]"]).output().success();
    assert_eq!(["p/e", "p/f", "p/new"].map(|name| scratch.read(name)), ["during", "between", "new\n"]);
}

#[test]
fn a_file_added_between_two_runs_is_not_deleted_with_its_directory() {
    let scratch = project();
    scratch.sh(SAVE, "rm -r a").output().success();
    scratch.write("p/a/deep/mine", "mine");
    scratch.sh([&SAVE[..], &["--resume", "saved"]].concat(), "test ! -e a").output().success();
    assert!(scratch.fumehood(["apply", "saved"]).output().exits(125).stderr.contains("a/deep/mine"));
    scratch.fumehood(["apply", "saved", "--exclude", "a/deep/mine"]).output().success();
    assert!(scratch.join("p/a/deep/mine").exists() && !scratch.join("p/a/1").exists());
}

#[test]
fn a_save_inside_its_own_mount_is_out_of_the_guests_reach() {
    let scratch = project();
    scratch
        .sh(["--cow", ".", "--changes", "saved"], "echo forged >saved/changes.json; rm p/e")
        .output()
        .success();
    scratch.fumehood(["apply", "saved"]).output().success();
    assert_eq!(listed(&scratch), "deleted p/e");
}

#[test]
fn changes_and_output_are_saved_however_the_run_ends() {
    let is_saved = |options: &[&str], ending: &str, status: i32| {
        let scratch = project();
        let script = format!(
            "echo 1 >new; mkdir /out/d; echo 2 >/out/d/f; chmod 0 /out/d/f /out/d; echo ready; {ending}"
        );
        let mut running = scratch.sh([&SAVE, options, &["--out", "o/ut"]].concat(), &script).spawn();
        if !running.prints("ready") {
            return false;
        }
        if status == 143 {
            running.signal(Signal::SIGTERM);
        }
        running.wait().exits(status);
        assert_eq!((listed(&scratch), scratch.read("o/ut/d/f")), ("added new".into(), "2\n".into()));
        true
    };
    assert!(is_saved(&[], "kill -9 $$", 137));
    assert!(is_saved(&["--max-output", "1k"], "yes", 137));
    assert!(is_saved(&[], "sleep 60", 143));
    with_enough_time(|timeout| is_saved(&[timeout], "sleep 60", 124));
}

#[test]
fn what_cannot_be_brought_out_is_reported() {
    let scratch = project();
    let script = "ln -s /etc/passwd /out/link; python3 -c 'import os\nfor _ in range(30): os.mkdir(\"d\" * 200); os.chdir(\"d\" * 200)'";
    let output = scratch.sh([&SAVE[..], &["--out", "out"]].concat(), script).output();
    assert!(output.exits(125).stderr.contains("--out did not copy link"), "{}", output.stderr);
    assert!(output.stderr.contains("--changes did not save"), "{}", output.stderr);
    assert_eq!(fs::read_dir(scratch.join("out")).unwrap().count(), 0);
    assert!(scratch.fumehood(["apply", "saved"]).output().exits(125).stderr.contains("it was not saved"));
}

#[test]
fn mistakes_are_found_before_the_run() {
    let scratch = project();
    scratch.sh(SAVE, "mv e new; head -c 2M /dev/zero >new").output().success();
    let mistakes: [(&[&str], &str); 7] = [
        (&["--cow", "p", "--resume", "saved", "--disk", "1M"], "raise --disk"),
        (&["--changes", "new"], "add --cow"),
        (&["--cow", "p", "--changes", "p"], "holds other files"),
        (&["--cow", "p/a", "--rw", "p/b", "--changes", "p/b/new"], "inside an --rw mount"),
        (&["--resume", "saved"], "which is not mounted"),
        (&["--cow", "p", "--resume", "p"], "holds no saved changes"),
        (&["--out", "p/e"], "--out p/e"),
    ];
    for (options, complaint) in mistakes {
        assert_eq!(scratch.sh(options, "echo ran").output().exits(125).complains(complaint).stdout, "");
    }
    scratch.run(SAVE, ["mistyped"]).output().exits(127);
    assert_eq!(listed(&scratch), "deleted e, added new");
}

#[test]
fn an_open_sandbox_lists_its_changes() {
    let scratch = project();
    let policy = scratch.write("policy.toml", "cow = ['p:/work']");
    let sandbox = Sandbox::new(&Policy::from_file(policy).unwrap()).unwrap();
    assert_eq!(sandbox.changes().unwrap(), []);
    assert!(sandbox.command("sh").args(["-c", "rm e; echo >f; mkdir new"]).status().unwrap().success());
    let changes = sandbox.changes().unwrap();
    let changes: Vec<_> = changes.iter().map(|change| (change.path.to_str().unwrap(), change.kind)).collect();
    let expected = [
        ("/work/e", ChangeKind::Deleted),
        ("/work/f", ChangeKind::Modified),
        ("/work/new", ChangeKind::Added),
    ];
    assert_eq!(changes, expected);
}

#[test]
fn version_1_is_still_read() {
    let scratch = Scratch::new();
    let sample = in_repository("tests/samples/changes-v1");
    scratch.native("cp").arg("-r").arg(&sample).arg("saved").output().success();
    let site = scratch.write("site/notes", "one\ntwo\n").with_file_name("");
    scratch.chmod("site/notes", 0o644);
    std::os::unix::fs::symlink("v1", site.join("latest")).unwrap();
    let host = site.to_str().unwrap().trim_end_matches('/');
    scratch.write("saved/changes.json", scratch.read("saved/changes.json").replace("/srv/site", host));

    let patch = "diff --git a/notes b/notes\nold mode 100644\nnew mode 100755\n--- a/notes\n+++ b/notes\n\
                 @@ -1,2 +1,2 @@\n one\n-two\n+2\n";
    assert!(scratch.fumehood(["diff", "saved"]).output().success().ends_with(patch));
    let stat = " \"caf\\351\" | 1 +\n latest    | 1 -\n notes     | 2 +-\n folder img/ is new, with mode 755\n \
                3 files changed, 2 insertions(+), 2 deletions(-)\n";
    assert_eq!(scratch.fumehood(["diff", "saved", "--stat"]).output().success(), stat);
    assert_eq!(listed(&scratch), r"added caf\\xe9, added img, deleted latest, modified notes");
    scratch.fumehood(["apply", "saved", "--exclude", "disk.img"]).output().success();
    assert_eq!(scratch.read("site/notes"), "one\n2\n");
}

#[test]
fn version_2_is_still_read() {
    let scratch = Scratch::new();
    scratch
        .native("cp")
        .arg("-r")
        .arg(in_repository("tests/samples/changes-v2"))
        .arg("saved")
        .output()
        .success();
    let site = scratch.mkdir("p");
    scratch.write(
        "saved/changes.json",
        scratch.read("saved/changes.json").replace("/srv/site", site.to_str().unwrap()),
    );
    assert_eq!(listed(&scratch), "added disk.img, modified notes");
    scratch.fumehood(["apply", "saved"]).output().exits(125).complains("notes: it was changed on the host");
    scratch.fumehood(["apply", "saved", "--exclude", "notes"]).output().success();
    assert_eq!(scratch.read("p/disk.img"), format!("boot{}end\n", "\0".repeat((1088 << 10) - 4)));
}
