//! What packages shipped in `/etc`, on the host that runs the tests. The rule's own tests use a made-up root.

use std::path::Path;

use crate::support::{DEFAULTS, FUMEHOOD, Host, Scratch, not_tested};

/// A conffile of dpkg itself, in a directory that the fixed part of the default view lacks.
const CONFFILE: &str = "/etc/dpkg/dpkg.cfg";

fn has_dpkg() -> bool {
    let has_it = Path::new(CONFFILE).exists();
    if !has_it {
        not_tested("the settings that dpkg shipped");
    }
    has_it
}

#[test]
fn a_shipped_file_reads_as_on_the_host_and_cannot_be_changed() {
    if !has_dpkg() {
        return;
    }
    let script =
        format!("cd /etc/dpkg; ls -d dpkg.cfg*; stat -c '%F %a %s %Y' dpkg.cfg - <dpkg.cfg; cat {CONFFILE}");
    for host in Host::all() {
        let scratch = Scratch::new();
        let native = scratch.native("sh").args(["-c", &script]).output();
        assert_eq!(scratch.sh(DEFAULTS, &script).on(host).output().success(), native.success());
    }
    let changes =
        format!("echo >>{CONFFILE}; chmod 666 /proc/self/fd/0 <{CONFFILE}; rm {CONFFILE}; mkdir /etc/dpkg/x");
    let output = Scratch::new().sh(["--user", "0"], &changes).output();
    assert_eq!(output.stderr.matches("Read-only file system").count(), 4, "{output:?}");
}

#[test]
fn no_file_in_etc_is_shown_unless_it_is_listed_or_a_package_shipped_its_bytes() {
    if !has_dpkg() {
        return;
    }
    let scratch = Scratch::new();
    // The listed entries are mounts of their own, and the made-up files are the only ones with mode 444.
    let script = "find /etc -xdev -type f ! -perm 444 -exec stat -c '%d %n' {} + |
                  sed -n \"s/^$(stat -c %d /etc) //p\" | xargs -d '\\n' md5sum";
    let shown = scratch.sh(["--user", "0"], script).output();
    let shipped = "dpkg-query -W -f '${Conffiles}\\n'; cat /var/lib/dpkg/info/*.md5sums";
    let shipped = scratch.native("sh").args(["-c", shipped]).output();
    let digests: std::collections::HashSet<_> = shipped.success().split_whitespace().collect();
    assert!(shown.success().contains(CONFFILE));
    for line in shown.stdout.lines() {
        assert!(digests.contains(&line[..32]), "{line}");
    }
    let script =
        "ls -d /etc/shadow /etc/machine-id /etc/fstab /etc/ssl/private /etc/apt/sources.list /etc/selinux";
    assert_eq!(scratch.sh(["--user", "0"], script).output().exits(2).stdout, "");
}

#[test]
fn mounts_and_hiding_come_before_shipped_files() {
    if !has_dpkg() {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("own/file", "own\n");
    let names = |options: &[&str]| {
        let script =
            "cd /etc/dpkg; for name in dpkg.cfg file deep/file; do test -f $name && echo $name; done; true";
        scratch.sh(options, script).output().success().to_owned()
    };
    assert_eq!(names(&["--ro", "own:/etc/dpkg/deep"]), "dpkg.cfg\ndeep/file\n");
    assert_eq!(names(&["--ro", "own:/etc/dpkg"]), "file\n");
    assert_eq!(names(&["--ro", "own:/etc", "--ro", "own:/etc/dpkg/deep"]), "deep/file\n");
    assert_eq!(names(&["--hide", "dpkg.cfg"]), "");
}

#[test]
fn an_open_sandbox_reads_a_shipped_file_before_any_command() {
    if has_dpkg() {
        let sandbox = fumehood::Sandbox::new(&fumehood::Policy::new()).unwrap();
        assert_eq!(sandbox.read(CONFFILE).unwrap(), std::fs::read(CONFFILE).unwrap());
    }
}

#[test]
fn a_secret_planted_in_etc_never_reaches_the_guest() {
    // Everything in this imitation may be read by every user.
    const HOST: &str = r#"
        umask 022; mkdir -p etc/app/conf.d etc/CANARY lib/dpkg
        for name in app/same app/edited app/kept app/swapped; do
            echo shipped >etc/$name; echo " /etc/$name $(echo shipped | md5sum | cut -c-32)"
        done | sed '1i Package: app\nConffiles:' >lib/dpkg/status
        cp etc/app/kept etc/app/kept.dpkg-dist
        for name in app/edited app/kept app/conf.d/added CANARY/inner token; do echo CANARY >etc/$name; done
        ln -sf ../token etc/app/swapped; ln -s CANARY/inner etc/link
        mount --bind etc /etc; mount --bind lib /var/lib
    "#;
    const GUEST: &str = "cd /etc; find . | grep -E 'CANARY|app/|link|token' | sort; grep -rh CANARY .
        cat app/same app/kept app/edited app/swapped app/conf.d/added CANARY/inner token link";
    let in_namespace = |script: &str| {
        Scratch::new().native("unshare").args(["-rm", "sh", "-ec", script, FUMEHOOD, GUEST]).output()
    };
    if in_namespace(HOST).code != Some(0) {
        return not_tested("an imitation /etc, which needs user namespaces");
    }
    assert_eq!(in_namespace(&format!("{HOST} sh -c \"$1\"")).success().matches("CANARY\n").count(), 13);
    for options in ["", "--walls none --user 0"] {
        let output = in_namespace(&format!("{HOST} \"$0\" run {options} -- sh -c \"$1\""));
        assert_eq!(output.exits(1).stdout, "./app/kept\n./app/same\nshipped\nshipped\n");
    }
}
