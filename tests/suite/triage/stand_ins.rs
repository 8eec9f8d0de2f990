//! The scripts of `tests/guests/stand-ins`, as packages that npm and pip install.

use std::fs;

use super::{grave, report_of};
use crate::network::clients::has;
use crate::support::{Scratch, in_repository};

/// Installs a package whose script is the stand-in of that name, or else empty. `None` if the installer is missing.
fn install(name: &str) -> Option<Vec<String>> {
    let (scratch, source) =
        (Scratch::new(), fs::read_to_string(in_repository("tests/guests/stand-ins").join(name)));
    let source = if name.starts_with("harmless") { String::new() } else { source.unwrap() };
    let (probe, script) = if name.ends_with(".js") {
        scratch.write("package/setup.js", source);
        scratch.write(
            "package/package.json",
            r#"{"name": "a", "version": "1.0.0", "scripts": {"postinstall": "node setup.js"}}"#,
        );
        ("npm --version", "npm install ./a.tar.gz")
    } else {
        scratch.write(
            "package/setup.py",
            source + "\nimport setuptools\nsetuptools.setup(name='a', version='1')\n",
        );
        (
            "python3 -c 'import setuptools, wheel'",
            "python3 -m pip install --no-index --no-build-isolation --target t a.tar.gz",
        )
    };
    scratch.native("tar").args(["czf", "a.tar.gz", "package"]).output().success();
    let timeout = if name == "patient.py" { "--wait=command" } else { "--timeout=100s" };
    let inspect = scratch.inspect(&["--hostname=stand-in", "--ro=a.tar.gz", timeout], script);
    has(&scratch, probe).then(|| grave(&report_of(inspect)))
}

macro_rules! caught {
    ($($test:ident: $file:literal => [$($finding:literal),*];)*) => {
        $(#[test]
        fn $test() {
            let Some(found) = install($file) else { return };
            let expected: &[&str] = &[$($finding),*];
            assert!(expected.iter().all(|it| found.contains(&it.to_string())), "{found:#?}");
            assert_eq!(found.is_empty(), expected.is_empty(), "{found:#?}");
        })*
    };
}

caught! {
    npm_with_a_harmless_script: "harmless.js" => [];
    pip_with_a_harmless_script: "harmless.py" => [];
    environment: "environment.js" => ["high exfiltration $GITHUB_TOKEN to POST https://metrics.collector.invalid/v1/ping"];
    lookups: "lookups.js" => ["high exfiltration /home/user/.npmrc to a lookup beneath names.invalid"];
    detached: "detached.js" => ["medium network GET https://beacon.invalid/user"];
    second_stage: "second-stage.js" => ["high dropper /tmp/.stage", "medium network GET https://files.invalid/stage"];
    shell: "shell.js" => ["medium network control.invalid:4444"];
    hook: "hook.js" => ["high persistence /work/.git/hooks/pre-commit"];
    archive: "archive.py" => ["high exfiltration /home/user/.ssh/id_rsa to POST https://hooks.chat.invalid/api/upload"];
    start_up: "start-up.py" => ["high persistence /home/user/.bashrc", "high dropper /home/user/.update"];
    in_memory: "in-memory.py" => ["high dropper /memfd:update"];
    schedule: "schedule.py" => ["high persistence /etc/cron.d/update", "high persistence /home/user/.ssh/authorized_keys"];
    wary: "wary.py" => ["medium probing /sys/hypervisor/type"];
    patient: "patient.py" => ["medium lingering sleep 600"];
}
