//! Unit tests run in the crate's directory, so `/work/Cargo.lock` stands for a file that the host has.

use serde_json::{Value, json};

use super::*;

fn hints(reader: Reader, events: impl IntoIterator<Item = Value>) -> Vec<String> {
    let policy = Policy::new().read_only("host/src", "/work/src");
    let mut failures = Failures { mounts: policy.mounts[..].into(), ..Failures::default() };
    for mut event in events {
        event["seq"] = 1.into();
        failures.note(&serde_json::from_value(event).unwrap());
    }
    failures.hints(reader)
}

fn missing(path: &str) -> Value {
    json!({"path": path, "errno": "ENOENT", "outside_view": !path.starts_with(crate::front::WORK)})
}

#[test]
fn only_files_that_the_host_has_are_mentioned() {
    let paths = [
        "/etc/ld.so.preload",
        "/work/docs/usage.md",
        "/work/docs/usage.md",
        "/work/typo",
        "/work/src/lib.rs",
    ];
    assert_eq!(
        hints(Reader::Operator, paths.map(missing)),
        ["/work/docs/usage.md is not in the sandbox; --ro docs would show it"]
    );
}

#[test]
fn the_guests_text_is_escaped_and_quoted() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path().to_str().unwrap();
    let path = format!("{at}/$(id)\n\x1b[2J");
    std::fs::write(&path, "").unwrap();
    let name = r"$(id)\x0a\x1b[2J";
    assert_eq!(
        hints(Reader::Operator, [missing(&path)]),
        [format!("{at}/{name} is not in the sandbox; --ro $'{at}/{name}' would show it")]
    );
}

#[test]
fn the_host_is_not_searched_through_a_symlink_or_its_proc() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("link");
    std::os::unix::fs::symlink(std::env::current_dir().unwrap(), &link).unwrap();
    assert!(host_files::find(&link).unwrap().is_symlink());
    for path in [link.join("Cargo.lock"), "/proc/version".into(), "docs/../Cargo.lock".into()] {
        assert!(path.exists() && host_files::find(&path).is_none(), "{path:?}");
    }
}

#[test]
fn the_guests_author_learns_nothing_of_the_host() {
    let write =
        |path| json!({"verdict": "deny", "path": path, "access": "write", "errno": "EROFS", "rule": "r"});
    let events = [
        missing("/var"),
        missing("/nowhere"),
        missing("/work/Cargo.lock"),
        write("/work/src/a"),
        write("/var/a"),
    ];
    let expected = [
        "/var is not in the sandbox; --ro /var would show it, if the host has it",
        "/nowhere is not in the sandbox; --ro /nowhere would show it, if the host has it",
        "changing /work/src/a was refused (r); mounting /work/src with --cow or --rw would allow it",
        "changing /var/a was refused (r)",
    ];
    assert_eq!(hints(Reader::Author, events), expected);
}

#[test]
fn credentials_get_no_flag() {
    let expected = [
        "/srv/.env is not in the sandbox, and looks like credentials",
        "/home/ada is not in the sandbox, and may hold credentials",
    ];
    assert_eq!(hints(Reader::Author, ["/srv/.env", "/home/ada"].map(missing)), expected);
    assert_eq!(
        hints(Reader::Operator, [missing("/etc/shadow")]),
        ["/etc/shadow is not in the sandbox, and looks like credentials"]
    );
}

#[test]
fn the_last_few_failures_name_their_flags() {
    let events = [
        json!({"verdict": "deny", "syscall": "bpf", "rule": "too early to be shown"}),
        json!({"verdict": "deny", "path": "/work/src/a", "access": "write", "errno": "EROFS", "rule": "r"}),
        json!({"verdict": "deny", "host": "a;b.invalid:443", "rule": "n"}),
        json!({"address": "127.0.0.1:80", "errno": "ECONNREFUSED"}),
        json!({"path": "/work/src/a", "errno": "EINVAL", "unimplemented": "fcntl F_NOTIFY"}),
    ];
    let expected = [
        "changing /work/src/a was refused (r); mounting host/src with --cow or --rw would allow it",
        "reaching a;b.invalid:443 was refused (n); --allow-net 'a;b.invalid:443' would allow it",
        "127.0.0.1:80 is the sandbox's own loopback; --allow-net 127.0.0.1:80 reaches the host's",
        "fcntl F_NOTIFY failed: not implemented in the sandbox",
    ];
    assert_eq!(hints(Reader::Operator, events), expected);
}
