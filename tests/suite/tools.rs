//! `--tool`, with real toolchains.

use crate::support::{Host, Scratch};

#[test]
fn a_virtualenv_runs_without_its_settings() {
    let scratch = Scratch::new();
    scratch.native("/usr/bin/python3").args(["-m", "venv", "--without-pip", "venv"]).output().success();
    scratch
        .native("sh")
        .args(["-c", "cd venv/lib/*/site-packages && echo 'print(42)' >answer.py"])
        .output()
        .success();
    scratch.write("venv/pip.conf", "token");
    let script =
        "python -m answer; test -e $VIRTUAL_ENV/pip.conf || touch $VIRTUAL_ENV/bin/x 2>&- || echo safe";
    for host in Host::all() {
        assert_eq!(
            scratch.sh(["--tool", "venv/bin/python"], script).on(host).output().success(),
            "42\nsafe\n"
        );
    }
}

#[test]
fn cargo_tests_a_checkout_without_its_tokens() {
    let scratch = Scratch::new();
    scratch.write("p/Cargo.toml", "[package]\nname = 'p'\nedition = '2021'\n[lib]\ndoctest = false");
    scratch.write("p/src/lib.rs", "#[test] fn passes() {}");
    scratch.write("home/credentials.toml", "token");
    scratch.write("home/registry/crate", "downloaded\n");
    let run = scratch.sh(
        ["--tool", env!("CARGO"), "--cow", "p:/work"],
        "cat $CARGO_HOME/*.toml $CARGO_HOME/*/crate; echo $CARGO_NET_OFFLINE; cargo test",
    );
    let output = run.env("CARGO_HOME", scratch.join("home")).output();
    assert!(
        output.success().starts_with("downloaded\ntrue\n") && output.stdout.contains("1 passed"),
        "{}",
        output.stdout
    );
    assert!(!scratch.join("p/target").exists());
}

#[test]
fn a_plain_program_comes_alone() {
    let scratch = Scratch::new();
    scratch.write("script", "#!/bin/sh\nls \"$(dirname \"$0\")\"");
    scratch.chmod("script", 0o755);
    scratch.install(&scratch.join("script"), "bin/neighbours");
    scratch.write("bin/other", "");
    assert_eq!(scratch.run(["--tool", "bin/neighbours"], ["neighbours"]).output().success(), "neighbours\n");
    scratch.run(["--tool", "bin/absent"], ["true"]).output().exits(125).complains("--tool bin/absent");
}
