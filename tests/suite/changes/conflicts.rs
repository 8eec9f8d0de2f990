//! What the host does during a run, or after it.

use super::{SAVE, describe, host, project, run_while};
use crate::support::Scratch;

#[test]
fn apply_refuses_whatever_the_host_did_during_the_run() {
    for (guest, on_host, path) in [
        ("echo guest >>a/1", "rm -r a; mv ../spare a", "a/1"),
        ("echo guest >a/new", "rm -r a; mv ../spare a", "a/new"),
        ("echo guest >>a/deep/2", "mv a ../old; mv ../spare a", "a/deep/2"),
        ("rm -r a", "mv a ../old; mv ../spare a", "a/deep/2"),
        ("mv a z", "mv a/deep ../old; mv ../spare/deep a", "a/deep/2"),
        ("mv b z; mv a b", "mv b ../old; mv ../spare b", "b/1"),
        ("echo guest >a/new", "rm -r a", "a/new"),
        ("echo guest >new", "mv ../p ../old; mv ../spare ../p", "new"),
        ("echo guest >>e", "rm e", "e"),
        ("echo guest >>e", "mv e moved", "e"),
        ("echo guest >>e", "chmod 600 e", "e"),
        ("echo guest >>e", "touch -r e ../time; echo E >e; touch -r ../time e", "e"),
        ("echo guest >>e", "rm e; mkfifo e", "e"),
        ("rm e", "echo host >>e", "e"),
        ("chmod 700 a", "chmod 750 a", "a"),
        ("ln -s guest new", "ln -s host new", "new"),
    ] {
        let scratch = project();
        host(&scratch, "cp -a a ../spare; echo host | tee ../spare/1 >../spare/deep/2");
        run_while(&scratch, scratch.sh(SAVE, &format!("{guest}; echo ready; read line")), on_host).success();
        let untouched = describe(&scratch);
        let refused = scratch.fumehood(["apply", "saved"]).output();
        let reason = format!("p/{path}: it was changed on the host during the run");
        assert!(refused.stderr.contains(&reason), "{guest} / {on_host}: {refused:?}");
        assert_eq!((refused.code, describe(&scratch)), (Some(125), untouched));
    }
}

#[test]
fn edits_that_do_not_meet_are_both_kept() {
    for (guest, on_host, check) in [
        ("echo guest >a/1", "chmod 700 a; echo >a/mine", "grep guest a/1; test $(stat -c %a a) = 700"),
        ("touch e", "sed -i s/e/host/ e", "grep host e"),
        ("touch e", "rm e", "test ! -e e"),
        (
            "mkdir n; echo >n/guest",
            "mkdir -m 700 n; echo >n/mine",
            "ls n/guest n/mine; test $(stat -c %a n) = 700",
        ),
        ("rm e twin", "echo >mine", "test ! -e e -a ! -e twin"),
    ] {
        let scratch = project();
        host(&scratch, "ln e twin");
        run_while(&scratch, scratch.sh(SAVE, &format!("{guest}; echo ready; read line")), on_host).success();
        scratch.fumehood(["apply", "saved"]).output().success();
        host(&scratch, check);
    }
}

#[test]
fn before_is_what_the_guest_saw_or_has_no_digest() {
    let scratch = project();
    let guest = scratch.sh(SAVE, "for f in e f g h; do echo guest >>$f; done; echo ready; read line");
    run_while(&scratch, guest, "rm e; sed -i s/f/host/ f; chmod 700 g; echo host >h").success();
    let patch = scratch.fumehood(["diff", "saved", "--exclude", "h", "--raw"]).output();
    assert_eq!(patch.success().matches("@@ -1 +1,2 @@").count(), 3);
    assert!(!patch.stdout.contains("host") && !patch.stdout.contains("mode"), "{}", patch.stdout);
    let manifest = scratch.json("saved/changes.json");
    let destroyed = &manifest["mounts"][0]["changes"][3];
    assert_eq!((&manifest["version"], &destroyed["before"]["size"]), (&2.into(), &2.into()));
    assert!(destroyed["before"].get("sha256").is_none() && destroyed["raced"] == true);
    assert_eq!(scratch.fumehood(["diff", "saved", "--raw"]).output().exits(125).complains("p/h").stdout, "");
}

#[test]
fn work_in_a_directory_that_the_host_removed_can_be_resumed() {
    let scratch = project();
    run_while(&scratch, scratch.sh(SAVE, "echo work >a/new; echo ready; read line"), "rm -r a").success();
    assert_eq!(
        scratch.sh(["--cow", "p:/work", "--resume", "saved"], "cat a/new").output().success(),
        "work\n"
    );
}

#[test]
fn resuming_remembers_what_was_unsaved() {
    for then in ["true", "echo more >>b/big"] {
        let scratch = Scratch::new();
        scratch.write("a/big", "precious");
        scratch.mkdir("b");
        let options = ["--cow", "a", "--cow", "b", "--changes", "saved"];
        scratch.sh(options, "mv a/big b; truncate -s 2G b/big").output().exits(125).complains("did not save");
        scratch
            .sh([&options[..], &["--resume", "saved"]].concat(), then)
            .output()
            .exits(0)
            .complains("b/big");
        scratch.fumehood(["apply", "saved"]).output().exits(125).complains("b/big: it was not saved");
        scratch.fumehood(["diff", "saved", "--raw"]).output().exits(125).complains("b/big was not saved");
        assert_eq!(scratch.read("a/big"), "precious");
    }
}
