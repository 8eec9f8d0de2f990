//! Snapshots from the command line. python/tests/test_snapshots.py has those of open sandboxes.

use serde_json::{Value, json};

use super::builder::Layer;
use crate::support::{Host, Scratch, in_repository};

/// What the sample of version 1 was made with, in two steps.
const SET_UP: &str = "mkdir -m 2750 d; echo one >d/a; ln d/a b; ln -s d/a link; mkfifo fifo; echo x >gone
    truncate -s 64K holes; echo end >>holes; chown 5:6 b; chmod 4711 b; echo t >/tmp/t
    python3 -c 'import os; os.setxattr(\"b\", \"user.k\", b\"\\xff\\n\")'";
const GO_ON: &str = "rm gone; mv d moved; echo two >>b; touch -h -d @1234.5 * moved/a";
const SHOW: &str = "find . -mindepth 1 -printf '%P %M %n %U:%G %s %T@\\n' | sort; cat moved/a /tmp/t
    python3 -c 'import os; print(os.getxattr(\"b\", \"user.k\"), os.stat(\"holes\").st_blocks < 64)'";
const SHOWN: &str = "\
b -rws--x--x 2 5:6 8 1234.5000000000
fifo prw-r--r-- 1 0:0 0 1234.5000000000
holes -rw-r--r-- 1 0:0 65540 1234.5000000000
link lrwxrwxrwx 1 0:0 3 1234.5000000000
moved drwxr-s--- 2 0:0 4096 1234.5000000000
moved/a -rws--x--x 2 5:6 8 1234.5000000000
one
two
t
b'\\xff\\n' True
";

impl Scratch {
    fn as_root(&self, options: &str, script: &str) -> crate::support::Cmd {
        self.cached(&format!("run --user 0 {options} -- sh -ec")).arg(script)
    }

    fn changed_paths(&self, directory: &str) -> Vec<String> {
        let diff: Value =
            serde_json::from_str(self.fumehood(["diff", "--json", directory]).output().success()).unwrap();
        let describe = |change: &Value| format!("{} {}", change["status"], change["guest"]).replace('"', "");
        diff["changes"].as_array().unwrap().iter().map(describe).collect()
    }
}

#[test]
fn snapshots_keep_every_attribute_stack_and_can_be_moved() {
    for host in Host::all() {
        let scratch = Scratch::new();
        scratch.as_root("--snapshot first", SET_UP).on(host).output().success();
        scratch.as_root("--from first --snapshot deep/second", GO_ON).on(host).output().success();
        scratch.mkdir("elsewhere");
        scratch
            .native("sh")
            .args(["-ec", "tar -c deep/second | tar -xC elsewhere --strip-components 1; mv first away"])
            .output()
            .success();
        let show = || scratch.as_root("--from elsewhere/second", SHOW).on(host).output();
        show().exits(125).complains("first, which is missing");
        std::fs::rename(scratch.join("away"), scratch.join("elsewhere/renamed")).unwrap();
        assert_eq!(show().success(), SHOWN);
        assert_eq!(scratch.native("find").args([".", "-perm", "/6000"]).output().success(), "");
    }
}

#[test]
fn the_sample_of_version_1_opens_whole() {
    let sample = in_repository("tests/samples/snapshot-v1/second");
    assert_eq!(
        Scratch::new().as_root(&format!("--from {}", sample.display()), SHOW).output().success(),
        SHOWN
    );
}

#[test]
fn the_sample_of_changes_to_a_snapshot_opens_whole() {
    let (scratch, samples) = (Scratch::new(), in_repository("tests/samples").display().to_string());
    assert_eq!(
        scratch.changed_paths(&format!("{samples}/changes-v3")),
        ["modified /tmp/t", "deleted /work/link"]
    );
    let options = format!("--from {samples}/snapshot-v1/second --resume {samples}/changes-v3");
    assert_eq!(scratch.as_root(&options, "cat /tmp/t; test ! -h link").output().success(), "t\nmore\n");
}

#[test]
fn a_snapshot_holds_its_copy_on_write_mounts_but_not_what_was_hidden() {
    let scratch = Scratch::new();
    for name in
        ["project/kept", "project/changed", "project/.env", "project/sub/gone", "single", "shared/file"]
    {
        scratch.write(name, "host\n");
    }
    let mounts = "--cow project:/work --cow single:/etc/single";
    let options = format!("{mounts} --rw shared:/shared --hide .env --out out --snapshot project/saved");
    scratch.as_root(&options, "echo guest >>changed; rm sub/gone; echo o >/out/o").output().success();
    std::fs::rename(scratch.join("project/saved"), scratch.join("saved")).unwrap();
    scratch.write("project/kept", "later\n");
    for options in [format!("--from saved {mounts}"), "--from saved".into()] {
        let output = scratch
            .as_root(&options, "find . | sort; cat kept changed /etc/single; ls /shared || ls /out")
            .output();
        assert_eq!(output.exits(2).stdout, ".\n./changed\n./kept\n./sub\nhost\nhost\nguest\nhost\n");
    }
}

#[test]
fn a_saved_mount_is_where_the_guest_left_it_and_a_later_mount_covers_it() {
    let scratch = Scratch::new();
    for name in ["project/saved", "host/b/mounted/from-host"] {
        scratch.write(name, "");
    }
    scratch.as_root("--cow project:/work/a/mounted --snapshot first", "mv a b").output().success();
    let list = |options| scratch.as_root(options, "find . -type f").output().success().to_owned();
    assert_eq!(list("--from first"), "./b/mounted/saved\n");
    assert_eq!(list("--from first --rw host:/work"), "./b/mounted/from-host\n");
}

#[test]
fn a_host_file_that_cannot_be_read_costs_only_itself() {
    let scratch = Scratch::new();
    for name in ["project/closed", "project/untouched"] {
        scratch.write(name, "");
        scratch.chmod(name, 0);
    }
    let run = |options, script| scratch.as_root(options, script).on(Host::User).output();
    let saving = run("--cow project:/work --snapshot saved", "mv closed moved; echo work >new");
    saving.complains("lacks /work/moved (Permission denied)").complains("lacks /work/untouched").success();
    assert_eq!(run("--from saved", "cat new").success(), "work\n");
}

#[test]
fn a_deletion_that_is_too_deep_to_save_is_an_error() {
    let scratch = Scratch::new();
    scratch.as_root("--snapshot saved", &format!("mkdir -p {}", "deep/".repeat(700))).output().success();
    scratch
        .as_root("--from saved --changes changes", "rm -r deep")
        .output()
        .exits(125)
        .complains("3072 bytes");
}

#[test]
fn moving_a_directory_before_a_snapshot_reveals_nothing_that_was_hidden() {
    let scratch = Scratch::new();
    scratch.image("image", &[Layer::base().file("a/b/key", "").file("a/b/other", "")], json!({}));
    scratch.in_image("--image image --hide /a/b/key --snapshot saved", "mv /a /moved").output().success();
    assert_eq!(scratch.in_image("--from saved --hide /a/b/key", "ls /moved/b").output().success(), "other\n");
}

#[test]
fn a_rollout_pays_for_and_shows_only_what_it_changed() {
    let scratch = Scratch::new();
    scratch.image(
        "image",
        &[Layer::base().file("app/old/a", "a\n").file("app/main", "1\n")],
        json!({ "WorkingDir": "/app" }),
    );
    scratch
        .in_image("--image image --snapshot saved", "head -c 9000000 /dev/zero >big; echo 2 >>main")
        .output()
        .success();
    let script = "wc -c <big; echo 3 >>main; mv old new; touch /etc/passwd";
    assert_eq!(
        scratch.in_image("--from saved --disk 1M --changes changes", script).output().success(),
        "9000000\n"
    );
    let expected = [
        "modified /app/main",
        "added /app/new",
        "added /app/new/a",
        "deleted /app/old",
        "deleted /app/old/a",
    ];
    assert_eq!(scratch.changed_paths("changes"), expected);
    assert!(
        scratch
            .fumehood(["diff", "--raw", "changes"])
            .output()
            .success()
            .contains("+++ b/app/main\n@@ -1,2 +1,3 @@\n")
    );
    let relative = scratch.fumehood(["diff", "--raw", "--relative", "/app/new", "changes"]).output();
    assert!(relative.success().starts_with("diff --git a/a b/a\n") && !relative.stdout.contains("main"));
    scratch.fumehood(["apply", "changes"]).output().exits(125).complains("not to the host");
    assert_eq!(
        scratch.in_image("--from saved --resume changes", "cat main new/a").output().success(),
        "1\n2\n3\na\n"
    );
    scratch
        .in_image("--image image --resume changes", "true")
        .output()
        .exits(125)
        .complains("another image or snapshot");

    scratch.cached("image remove image").output().success();
    scratch.in_image("--from saved", "true").output().exits(125).complains("which is not in the cache");
    scratch.image("other", &[Layer::base()], json!({}));
    scratch
        .in_image("--from saved --image other", "true")
        .output()
        .exits(125)
        .complains("--image names another");
    scratch.in_image("--from saved --image image", "test -f big").output().success();
}

#[test]
fn resuming_warns_of_an_owner_or_a_mode_bit_that_it_drops() {
    let scratch = Scratch::new();
    scratch.write("project/old", "");
    for (script, path) in [("chown 5 old", "old"), ("touch new; chmod u+s new", "new"), ("touch old new", "")]
    {
        scratch.as_root("--cow project:/work --changes saved", script).output().success();
        let stderr =
            scratch.as_root("--cow project:/work --resume saved", "true").output().exits(0).stderr.clone();
        let warning = format!(
            "fumehood: warning: --resume dropped the owner, or a set-id or sticky bit, of /work/{path};"
        );
        assert!(if path.is_empty() { stderr.is_empty() } else { stderr.starts_with(&warning) }, "{stderr}");
    }
}

#[test]
fn a_bad_directory_is_refused_before_the_run_and_loses_nothing() {
    let scratch = Scratch::new();
    scratch.write("taken/file", "mine");
    scratch.as_root("--snapshot saved", "echo x >x").output().success();
    for (options, cause) in [
        ("--snapshot taken", "holds other files"),
        ("--snapshot saved", "never changes"),
        ("--from taken", "holds no snapshot"),
    ] {
        assert_eq!(scratch.as_root(options, "echo ran").output().exits(125).complains(cause).stdout, "");
    }
    scratch.cached("run --snapshot new -- mistyped").output().exits(127);
    assert_eq!([scratch.tree("taken"), scratch.tree("new")], ["file\n", ""]);

    let data = scratch.join("saved/data").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::remove_file(&data).and_then(|()| std::fs::write(&data, "x")).unwrap();
    scratch.as_root("--from saved", "cat x").output().exits(1).complains("Input/output error");
    scratch.write("taken/file", "me");
    std::fs::remove_file(&data)
        .and_then(|()| std::os::unix::fs::symlink(scratch.join("taken/file"), &data))
        .unwrap();
    scratch.as_root("--from saved", "cat x").output().exits(1).complains("Input/output error");
    scratch.write("saved/index", "short");
    scratch
        .as_root("--from saved", "true")
        .output()
        .exits(125)
        .complains("saved: its index or its data is damaged");
    scratch.write("saved/snapshot.json", r#"{"version": 2}"#);
    scratch.as_root("--from saved", "true").output().exits(125).complains("it has version 2");
}

#[test]
fn the_jobs_of_a_batch_choose_for_themselves_within_what_the_operator_names() {
    let scratch = Scratch::new();
    scratch.image("in/image", &[Layer::base().file("text", "image")], json!({ "Cmd": ["cat", "/text"] }));
    scratch.in_image("--image in/image --snapshot in/saved", "echo ' saved' >>/text").output().success();
    std::os::unix::fs::symlink(scratch.mkdir("canaries"), scratch.mkdir("out").join("link")).unwrap();
    let write = ["sh", "-c", "echo new >/text; cat /sys/fs/cgroup/memory.max >/out/limit"];
    let jobs = [
        (json!({ "image": "image:v1" }), "image"),
        (json!({ "from": scratch.join("in/saved"), "files": { "/unread": "" } }), "image saved\n"),
        (
            json!({ "from": "saved", "command": write, "out": "a/out", "changes": "a/changes", "memory": "64M" }),
            "",
        ),
        (json!({ "from": "saved", "memory": "1G" }), "more than --memory"),
        (json!({ "from": "saved", "cpu_time": 61 }), "longer than --cpu-time"),
        (json!({ "from": "../in/saved" }), "not beneath --inputs"),
        (json!({ "from": "saved", "out": "link/x" }), "passes a symlink"),
        (json!({ "from": "saved", "changes": scratch.join("canaries") }), "not beneath --outputs"),
        (json!({ "image": "127.0.0.1:1/image" }), "neither beneath --inputs nor allowed"),
    ];
    let lines: String = jobs.iter().map(|(job, _)| format!("{job}\n")).collect();
    let batch = scratch.cached("batch -j 1 --ro /usr --inputs in --outputs out --memory 512M --cpu-time 1m");
    let output = batch.stdin(lines.clone()).output();
    let results: Vec<Value> =
        output.success().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(results.len(), jobs.len());
    for (result, (_, expected)) in results.iter().zip(&jobs) {
        let refusal = result["message"].as_str().filter(|_| !expected.is_empty());
        assert!(refusal.map_or(result["stdout"] == *expected, |it| it.contains(expected)), "{result}");
    }
    assert_eq!((&*scratch.read("out/a/out/limit"), &*scratch.tree("canaries")), ("67108864\n", ""));
    assert_eq!(scratch.changed_paths("out/a/changes"), ["modified /text"]);
    let unnamed = scratch.cached("batch").stdin(lines).output();
    assert!(unnamed.success().lines().all(|line| line.contains("give batch --inputs")));
}
