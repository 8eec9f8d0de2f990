//! Full disks, kills and signals while saving or applying.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{DESCRIBE, RESUME, SAVE, describe, failing, host, listed, project};
use crate::support::{FUMEHOOD, Scratch, not_tested};

#[test]
fn apply_finishes_wherever_it_was_killed() {
    let scratch = project();
    let script = "mv a z; rm -r b e f; echo >b; mkdir e; echo >e/x; ln -s g f; chmod 700 c g; echo more >>h";
    let seen = scratch.sh(SAVE, &format!("{script}; {DESCRIBE}")).output();
    host(&scratch, "cp -a . ../pristine");
    for at in 1.. {
        let killed = failing(&scratch, scratch.fumehood(["apply", "saved"]), "p", "kill", at).output();
        scratch.fumehood(["apply", "saved"]).output().success();
        assert_eq!(describe(&scratch), seen.success(), "killed at {at}");
        if killed.code.is_some() {
            return assert!(at > 30);
        }
        host(&scratch, "cd ..; rm -r p; cp -a pristine p");
    }
}

#[test]
fn files_are_synced_before_a_rename_relies_on_them() {
    let scratch = project();
    let calls = |command, under| {
        let output = failing(&scratch, command, under, "log", 0).output();
        let calls = output.exits(0).stderr.lines().filter_map(|line| line.strip_prefix("call "));
        calls.map(String::from).collect::<Vec<_>>()
    };
    let is_sync = |call: &String| call.starts_with("fsync") || call.starts_with("syncfs");
    for script in ["echo new >e", "for n in $(seq 50); do echo $n >$n; done"] {
        let saving = calls(scratch.sh(SAVE, script), "saved");
        for calls in [saving, calls(scratch.fumehood(["apply", "saved"]), "p")] {
            let written = calls.iter().rposition(|call| call.contains("write")).unwrap();
            let renamed = calls.iter().position(|call| call == "renameat ").unwrap();
            assert!(calls[written..renamed].iter().any(is_sync), "{calls:?}");
            assert!(calls[renamed..].iter().any(is_sync), "{calls:?}");
        }
    }
}

#[test]
fn a_save_that_lost_something_goes_beside_the_earlier_one() {
    let scratch = project();
    scratch.sh(SAVE, "echo 1 >first").output().success();
    let lossy = scratch.sh(SAVE, "echo 2 >second; truncate -s 2G big").output();
    lossy.exits(125).complains("saved/incomplete-1.json");
    let from_incomplete = [&SAVE[..], &["--resume", "saved/incomplete-1.json"]].concat();
    scratch.sh(from_incomplete, "true").output().exits(0).complains("saved/incomplete-2.json");
    assert_eq!(listed(&scratch), "added first");
    scratch.fumehood(["apply", "saved/incomplete-1.json", "--exclude", "big"]).output().success();
    assert_eq!(scratch.read("p/second"), "2\n");
    scratch.sh(RESUME, "true").output().success();
    host(&scratch, "test $(find ../saved -type f | wc -l) = 2");
}

#[test]
fn a_strangers_files_are_never_taken_for_a_save() {
    for name in ["changes.json", "incomplete-1.json", &format!("files/{:064}", 0)] {
        let scratch = project();
        scratch.write(format!("saved/{name}"), r#"{"version":1}"#);
        scratch.sh(SAVE, "echo >new").output().exits(125).complains("holds other files");
        assert_eq!(scratch.read(format!("saved/{name}")), r#"{"version":1}"#);
    }
    let scratch = project();
    let forging = "echo >new; mkdir /out/saved; echo {} >/out/saved/changes.json";
    scratch.sh([&SAVE[..], &["--out", "."]].concat(), forging).output().exits(0).complains("uses that name");
    assert_eq!(listed(&scratch), "added new");
}

#[test]
fn sigterm_stops_a_long_save_and_keeps_the_earlier_one() {
    let scratch = project();
    scratch.sh(SAVE, "echo 1 >first").output().success();
    let slow = failing(&scratch, scratch.sh(RESUME, "yes | head -c 32M >big"), "saved", "term", 1);
    slow.output().exits(125).complains("stopped by SIGTERM");
    assert_eq!(listed(&scratch), "added first");
    assert_eq!(fs::read_dir(scratch.join("saved/files")).unwrap().count(), 1);
}

/// Reading these holes would take hours.
#[test]
fn holes_are_neither_hashed_nor_filled() {
    let scratch = project();
    host(&scratch, "truncate -s 1T gone");
    let options = [&SAVE[..], &["--disk", "2048G"]].concat();
    scratch.sh(options, "rm gone; echo start >new; truncate -s 1T new; echo end >>new").output().success();
    scratch.fumehood(["apply", "saved"]).output().success();
    host(&scratch, "test ! -e gone; head -c 5 new | grep start; tail -c 4 new | grep end");
    let metadata = scratch.join("p/new").metadata().unwrap();
    assert!(metadata.len() == (1 << 40) + 4 && metadata.blocks() < 1000);
    // Holes that the host's file had too do not count towards --disk.
    scratch.sh(SAVE, "rm new; truncate -s 1T new").output().success();
}

#[test]
fn a_killed_out_leaves_no_drafts() {
    let scratch = Scratch::new();
    let run = || scratch.sh(["--out", "out"], "mkdir /out/d; echo 1 >/out/d/f; echo 2 >/out/g");
    for at in 1.. {
        let killed = failing(&scratch, run(), "out", "kill", at).output();
        run().output().success();
        let found = scratch.native("sh").args(["-c", "find out -type f | sort"]).output();
        assert_eq!(found.success(), "out/d/f\nout/g\n", "killed at {at}");
        if killed.code.is_some() {
            return assert!(at > 6);
        }
    }
}

#[test]
fn apply_counts_drafts_blocks_and_inodes_before_it_starts() {
    let scratch = Scratch::new();
    scratch.mkdir("p");
    let on_small_disk = |script: &str| {
        let script = format!("mount -t tmpfs -o size=10m,nr_inodes=200 none p; {script}");
        scratch.native("unshare").args(["-rm", "sh", "-ec", &script, FUMEHOOD]).output()
    };
    if on_small_disk(":").code != Some(0) {
        return not_tested("a small filesystem, which needs user namespaces");
    }
    for (on_host, guest, said) in [
        ("yes | head -c 6M >f", "echo >>f", "bytes, and there is room"),
        (
            "yes | head -c 4M >f; ln f g; yes | head -c 3M >h",
            "rm f; yes | head -c 5M >n",
            "bytes, and there is room",
        ),
        ("yes | head -c 10000k >f", "for n in $(seq 100); do echo >$n; done", "bytes, and there is room"),
        (":", "mkdir $(seq 300)", "inodes, and there is room"),
        ("for n in 1 2 3 4; do yes | head -c 1900k >$n; done", "echo | tee -a 1 2 3 4", "applied 4 changes"),
    ] {
        let run = format!("\"$0\" run {} -- sh -c '{guest}'", SAVE.join(" "));
        on_small_disk(&format!("(cd p; {on_host}); {run}; \"$0\" apply saved")).complains(said);
    }
}
