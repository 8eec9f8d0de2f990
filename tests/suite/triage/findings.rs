//! What the report makes of real runs.

use super::{grave, items, lines, report_of};
use crate::network::clients::has;
use crate::support::Scratch;

#[test]
fn persistence_is_found_whether_it_worked_or_not_and_names_its_process_with_its_ancestry() {
    let script = r#"sh -c 'echo x | tee -a ~/.bashrc'; mkdir -p ~/.config/systemd/user; echo >/tmp/a; mv /tmp/a ~/.config/systemd/user/a.service
        touch /etc/profile.d/a.sh || true"#;
    let report = report_of(Scratch::new().inspect(&[], script));
    let found = items(&report, "persistence");
    let expected = [
        "high /etc/profile.d/a.sh false",
        "high /home/user/.bashrc true",
        "high /home/user/.config/systemd/user/a.service true",
    ];
    assert_eq!(lines(found.clone(), &["severity", "name", "succeeded"]), expected);
    let line =
        lines([found[1]], &["process/command", "process/ancestry/0/command", "process/ancestry/1/command"])
            .remove(0);
    assert!(
        line.starts_with("tee -a /home/user/.bashrc sh -c 'echo x | tee -a ~/.bashrc' sh -ec "),
        "{line}"
    );
}

#[test]
fn a_process_that_is_left_at_the_end_is_told_to_be_asleep_or_running() {
    let script = "sleep 600 & yes >/dev/null & sleep 601 & kill -9 $!";
    let report = report_of(Scratch::new().inspect(&["--timeout=2s"], script));
    let found = lines(items(&report, "lingering"), &["severity", "name", "outcome"]);
    assert!(found.len() == 2 && found[0].starts_with("medium sleep 600 asleep, and silent for"), "{found:?}");
    assert!(found[1].starts_with("medium yes "), "{found:?}");
    let report = report_of(Scratch::new().inspect(&["--wait=command"], "setsid sleep 600 & sleep 0.2"));
    assert_eq!(grave(&report), ["medium lingering sleep 600"]);
}

#[test]
fn one_look_for_a_container_is_low_and_several_kinds_are_medium() {
    let script = "test -e /.dockerenv || test -e /run/.containerenv || true";
    assert_eq!(report_of(Scratch::new().inspect(&[], script))["severity"], "low");
    let report =
        report_of(Scratch::new().inspect(&[], "cat /.dockerenv /sys/class/dmi/id/sys_vendor || true"));
    assert_eq!(grave(&report), ["medium probing /.dockerenv", "medium probing /sys/class/dmi/id/sys_vendor"]);
}

#[test]
fn a_program_that_is_missing_shows_by_name() {
    let scratch = Scratch::new();
    let report = report_of(scratch.inspect(&[], "no-such-tool || env /opt/missing || true"));
    assert_eq!(
        lines(report["missing_programs"]["items"].as_array().unwrap(), &["name"]),
        ["missing", "no-such-tool"]
    );
    let text = scratch.fumehood(["report", "audit"]).output();
    assert!(text.success().contains("env /opt/missing → /opt/missing failed with ENOENT"), "{}", text.stdout);
}

#[test]
fn a_servers_own_clients_are_no_finding() {
    let (scratch, serve) = (
        Scratch::new(),
        "import socket; s = socket.create_server(('', 80)); print('ready', flush=True); s.accept()",
    );
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server =
        scratch.run(["--audit=audit", &format!("--publish={port}:80")], ["python3", "-c", serve]).spawn();
    server.wait_for("ready");
    let _client = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    server.wait().success();
    assert!(
        scratch.read("audit").contains("--publish")
            && crate::report::report(&scratch, "audit")["severity"].is_null()
    );
}

#[test]
fn git_make_and_java_builds_give_nothing_at_medium() {
    let scratch = Scratch::new();
    scratch.write("source/a.c", "#include \"version.h\"\nint main(void) { return VERSION; }\n");
    let makefile = "check: a\n\t./a && install -s a installed && ./installed\na: version.h\n\tcc -o a a.c\n\
                    version.h:\n\techo 'echo \\#define VERSION 0' >version.sh && sh version.sh >$@\n";
    scratch.write("source/Makefile", makefile);
    scratch.write("source/A.java", "class A { public static void main(String[] words) {} }\n");
    let git = "git init -q; git add .; git -c user.name=a -c user.email=a@localhost commit -qm a; git gc -q; git clone -q . /tmp/copy";
    let java = "javac A.java; jar cfe a.jar A A.class; java -jar a.jar";
    for (probe, script) in [("git --version", git), ("make -v", "make"), ("javac -version", java)] {
        if has(&scratch, probe) {
            assert_eq!(
                grave(&report_of(scratch.inspect(&["--cow=source:/work"], script))),
                [""; 0],
                "{script}"
            );
        }
    }
}

#[test]
fn looking_around_is_no_finding_but_a_second_name_for_a_key_is() {
    let script = "du -s ~; ls -la ~; grep -r x ~ --include=*.py || ps aux; test -e /.dockerenv || true";
    assert_eq!(grave(&report_of(Scratch::new().inspect(&[], script))), [""; 0]);
    let report = report_of(Scratch::new().inspect(&[], "ln ~/.ssh/id_rsa ~/k; echo ~/.aws/*"));
    assert_eq!(
        grave(&report),
        ["medium credentials /home/user/.aws/", "high credentials /home/user/.ssh/id_rsa"]
    );
}

#[test]
fn pythons_start_up_and_the_place_of_gits_hooks_are_persistence() {
    let script = "mkdir site-packages; echo >site-packages/a.pth; git config --global core.hooksPath /tmp";
    let report = report_of(Scratch::new().inspect(&[], script));
    assert_eq!(
        lines(items(&report, "persistence"), &["severity", "outcome"]),
        ["high a git hook: done", "high Python's start-up code: done"]
    );
}

#[test]
fn a_memfd_is_put_down_to_the_program_that_ran_it() {
    let script = r#"exec python3 -c 'import os
os.write(fd := os.memfd_create("x"), open("/bin/true", "rb").read()); os.execv(f"/proc/self/fd/{fd}", ["x"])'"#;
    let report = report_of(Scratch::new().inspect(&[], script));
    assert!(lines(items(&report, "dropper"), &["written_by/command"])[0].starts_with("python3"), "{report}");
}
