//! What inotify does that has no counterpart on Linux. `calls.rs` compares the rest.

use crate::support::{DEFAULTS, Host, Scratch};

const PRELUDE: &str = r#"
import ctypes, os, struct
libc = ctypes.CDLL(None, use_errno=True)
watcher = libc.inotify_init()
MODIFY, CLOSE_WRITE, CREATE, OVERFLOW = 0x2, 0x8, 0x100, 0x4000
def next_event():
    event = os.read(watcher, 4096)
    return struct.unpack_from("iI", event)[1], event[16:].rstrip(b"\0").decode()
"#;

#[test]
fn changes_on_the_host_are_reported_unless_hidden() {
    let script = format!(
        r#"{PRELUDE}
assert libc.inotify_add_watch(watcher, b"shared", CLOSE_WRITE) == 1
assert not os.listdir("shared") and not os.path.exists("shared/new")
print("ready", flush=True)
print(next_event(), os.listdir("shared"), open("shared/new").read())"#
    );
    for (option, host) in [("--ro", Host::BAREST), ("--cow", Host::User), ("--rw", Host::AsIs)] {
        let scratch = Scratch::new();
        scratch.mkdir("shared");
        let run = scratch.run([option, "shared", "--hide", ".env"], ["python3", "-c", &script]);
        let mut running = run.on(host).spawn();
        running.wait_for("ready");
        scratch.write("shared/.env", "secret");
        scratch.write("shared/new", "text");
        assert_eq!(running.wait().success(), "ready\n(8, 'new') ['new'] text\n");
    }
}

#[test]
fn reads_on_the_host_are_not_reported() {
    let script = format!(
        r#"{PRELUDE}
ACCESS, CLOSE_NOWRITE = 0x1, 0x10
assert libc.inotify_add_watch(watcher, b"shared", ACCESS | CLOSE_NOWRITE | CREATE) == 1
open("shared/read").read(1)
print(next_event(), next_event(), "ready", flush=True)
print(next_event())"#
    );
    let scratch = Scratch::new();
    let names = ["shared/read", "shared/unread"];
    scratch.mkdir("shared");
    names.iter().for_each(|name| _ = scratch.write(name, "text"));
    let mut running = scratch.run(["--ro", "shared"], ["python3", "-c", &script]).spawn();
    running.wait_for("ready");
    names.iter().for_each(|name| _ = std::fs::read(scratch.join(name)).unwrap());
    scratch.mkdir("shared/new");
    assert_eq!(running.wait().success(), "(1, 'read') (16, 'read') ready\n(1073742080, 'new')\n");
}

#[test]
fn unread_events_and_instances_are_bounded() {
    let script = format!(
        r#"{PRELUDE}
libc.inotify_add_watch(watcher, b".", CREATE)
for number in range(3000):
    os.symlink("x", f"{{number:0255}}")
kept = 0
while (event := next_event())[0] != OVERFLOW:
    assert int(event[1]) == kept
    kept += 1
assert 1900 < kept < 3000, kept
print(sum(libc.inotify_init() >= 0 for _ in range(200)))"#
    );
    assert_eq!(Scratch::new().run(DEFAULTS, ["python3", "-c", &script]).output().success(), "127\n");
}
