//! `fumehood run`: statuses, the environment, the result and errors that help.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::support::{DEFAULTS, Scratch};

#[test]
fn statuses_and_results_agree() {
    let scratch = Scratch::new();
    let cases = [
        (&["--", "sh", "-c", "exit 3"][..], 3, json!(["exited", 3, null])),
        (&["--", "sh", "-c", "kill -TERM $$"], 143, json!(["signaled", null, 15])),
        (&["--timeout", "100ms", "--", "sleep", "600"], 124, json!(["timeout", null, null])),
        (&["--", "no-such-program"], 127, json!(["error", null, null])),
        (&["--", "/etc/passwd"], 126, json!(["error", null, null])),
        (&["--ro", "missing", "--", "true"], 125, json!(["error", null, null])),
        (&["--memory", "lots", "--", "true"], 125, json!(["error", null, null])),
    ];
    for (args, status, expected) in cases {
        scratch.write("r", "stale");
        scratch.fumehood(["run", "--result", "r"]).args(args).output().exits(status);
        let result = scratch.json("r");
        assert_eq!(json!([result["outcome"], result["exit_code"], result["signal"]]), expected, "{args:?}");
        assert_eq!(result["status"], status);
    }
}

#[test]
fn the_result_keeps_every_field_of_version_1() {
    let scratch = Scratch::new();
    scratch.run(["--result", "r"], ["true"]).output().success();
    let sample: Value = serde_json::from_str(include_str!("../samples/result-v1.json")).unwrap();
    let result = scratch.json("r");
    for (name, value) in sample.as_object().unwrap() {
        assert_eq!(
            result.get(name).map(std::mem::discriminant),
            Some(std::mem::discriminant(value)),
            "{name}"
        );
    }
    assert_eq!(result["version"], 1);
}

#[test]
fn the_guest_cannot_redirect_the_result() {
    let scratch = Scratch::new();
    let canary = scratch.write("canary", "safe");
    scratch.mkdir("shared");
    let script = format!("ln -sf {} shared/r", canary.display());
    scratch.sh(["--rw", "shared", "--result", "shared/r"], &script).output().success();
    assert_eq!(scratch.read("canary"), "safe");
    assert_eq!(scratch.json("shared/r")["outcome"], "exited");
}

#[test]
fn the_environment_is_clean() {
    let scratch = Scratch::new();
    let command = scratch.run(["--env", "A=1=2", "--env", "PASSED", "--env", "UNSET"], ["env"]);
    let output = command.env("PASSED", "yes").env("PRIVATE", "no").env("TERM", "vt100").output();
    let expected =
        "A=1=2\nHOME=/home/user\nLANG=C.UTF-8\nPASSED=yes\nPATH=/usr/local/bin:/usr/bin:/bin\nTERM=vt100\n";
    assert_eq!(output.success(), expected);
}

#[test]
fn names_need_not_be_utf8() {
    let (scratch, name) = (Scratch::new(), OsStr::from_bytes(b"caf\xe9"));
    scratch.write(name, "read");
    assert_eq!(scratch.run(["--ro".as_ref(), name], ["cat".as_ref(), name]).output().success(), "read");
}

#[test]
fn errors_name_the_cause_and_the_mend() {
    let scratch = Scratch::new();
    for (name, text) in [("a/x", ""), ("b/x", ""), ("bin/mine", "#!/bin/sh\n"), ("dos", "#!/bin/sh\r\n")] {
        scratch.write(name, text);
        scratch.chmod(name, 0o755);
    }
    let cases = [
        ("--ro missing -- true", 125, "missing: no such file or folder; check the path"),
        ("--ro a/x --ro b/x -- true", 125, "/work/x"),
        ("--ro a/x:/bin/sh/../x --ro b/x:/bin/x -- true", 125, "bin/x"),
        ("--ro /dev/null -- true", 125, "it is a device, pipe or socket"),
        ("--rootfs a/x -- true", 125, "is not a folder"),
        ("--cwd /nowhere -- true", 125, "cannot enter /nowhere"),
        ("--result nowhere/r -- true", 125, "cannot write the result to nowhere/r"),
        ("--timout 1 -- true", 125, "'--timeout'"),
        ("-- mine", 127, "bin/mine; add --tool mine"),
        ("-- ./bin/mine", 127, "add --ro bin"),
        ("--ro dos -- ./dos", 127, "Unix line endings"),
    ];
    for (args, status, message) in cases {
        let output = scratch
            .fumehood(["run"])
            .args(args.split(' '))
            .env("PATH", format!("{}:/usr/bin:/bin", scratch.join("bin").display()))
            .output();
        output.exits(status).complains(message);
        assert_eq!(output.stderr.lines().count(), 1, "{args}");
    }
}

#[test]
fn what_the_command_leaves_running_is_killed() {
    assert_eq!(Scratch::new().sh(DEFAULTS, "setsid sleep 600 & echo done").output().success(), "done\n");
}

#[test]
fn completions_and_man_pages_know_the_options() {
    let scratch = Scratch::new();
    assert!(scratch.fumehood(["completions", "bash"]).output().success().contains("--max-output"));
    assert!(scratch.fumehood(["man"]).output().success().contains(".TH fumehood 1"));
    scratch.fumehood(["man", "pages"]).output().success();
    assert!(scratch.read("pages/fumehood-run.1").contains(r"max\-output"));
}
