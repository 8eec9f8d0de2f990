//! `--name`, `ps`, `exec` and `kill`.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Cmd, FUMEHOOD, Host, Running, Scratch, eventually, in_repository, is_root, not_tested};

const IDLE: &str = "echo kept > note; trap 'echo hup' HUP; echo ready; while :; do sleep 600 & wait; done";

/// A user whose names are kept in a scratch directory.
struct User(Scratch, Host);

impl User {
    fn fumehood(&self, args: &[&str]) -> Cmd {
        self.0.fumehood(args).env("XDG_RUNTIME_DIR", self.0.path()).on(self.1)
    }

    fn start(&self, options: &[&str]) -> Running {
        let mut running =
            self.fumehood(&["run", "--name=web"]).args(options).args(["--", "sh", "-c", IDLE]).spawn();
        running.wait_for("ready");
        running
    }

    fn exec(&self, script: &str) -> Cmd {
        self.fumehood(&["exec", "web", "--", "sh", "-c", script])
    }

    fn ps(&self) -> Value {
        serde_json::from_str(self.fumehood(&["ps", "--json"]).output().success()).unwrap()
    }

    fn control_directory(&self) -> PathBuf {
        let mut paths = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.to_string_lossy().contains("/fumehood-control-")).unwrap()
    }
}

#[test]
fn a_named_sandbox_can_be_seen_entered_and_signalled_on_every_host() {
    for host in Host::all() {
        let user = User(Scratch::new(), host);
        assert_eq!(user.ps(), json!([]));
        let mut web = user.start(&["--publish=0:80", "--deny=mkdir,mkdirat", "--result=result"]);
        let row = user.ps()[0].clone();
        assert_eq!(
            (&row["name"], &row["pid"], &row["command"][2]),
            (&json!("web"), &json!(web.pid()), &json!(IDLE))
        );
        eventually("its usage shows", || {
            ["processes", "memory_bytes", "disk_bytes"]
                .iter()
                .all(|field| user.ps()[0][field].as_u64() > Some(0))
        });
        let port = row["ports"]["80"].as_u64().unwrap() as u16;
        // Nothing listens in the guest, so the port closes the connection.
        assert_eq!(TcpStream::connect(("127.0.0.1", port)).unwrap().read(&mut [0]).unwrap_or(0), 0);
        assert!(user.fumehood(&["ps"]).output().success().contains(&format!("127.0.0.1:{port}:80  sh -c")));

        let entered = user.exec("cat note - >/dev/stdout; mkdir d; exit 7").stdin("typed").output();
        assert_eq!(entered.exits(7).complains("Operation not permitted").stdout, "kept\ntyped");
        let placed =
            user.fumehood(&["exec", "web", "--cwd=/tmp", "--env=A=1", "sh", "-c", "echo $PWD $A"]).output();
        assert_eq!(placed.success(), "/tmp 1\n");
        user.fumehood(&["exec", "web", "--", "no-such-program"]).output().exits(127).complains("not found");

        user.fumehood(&["kill", "web", "-s", "hup"]).output().success();
        web.wait_for("hup");
        user.fumehood(&["kill", "web"]).output().success();
        web.wait().exits(143).complains(&format!("port 80 is published at 127.0.0.1:{port}"));
        assert_eq!(user.0.json("result")["signal"], 15);
        assert_eq!(fs::read_dir(user.control_directory()).unwrap().count(), 0);
    }
}

#[test]
fn a_command_of_exec_ends_with_its_caller_or_its_sandbox_and_never_ends_the_service() {
    let user = User(Scratch::new(), Host::AsIs);
    let web = user.start(&["--max-output=1k", "--memory=128M"]);
    let enter = || {
        let mut visitor = user.exec("exec flock lock sh -c 'echo in; exec sleep 600'").spawn();
        visitor.wait_for("in");
        visitor
    };
    drop(enter());
    let interrupted = enter();
    interrupted.signal(Signal::SIGTERM);
    interrupted.wait().exits(143);
    assert_eq!(user.exec("yes").output().exits(137).complains("--max-output").stdout.len(), 1024);
    let hoard = "python3 -c 'import time; hoard = b\"x\" * (400 << 20); time.sleep(600)'";
    user.exec(hoard).output().exits(137).complains("ran out of memory");

    let last = enter();
    user.fumehood(&["kill", "-s", "9", "web"]).output().success();
    web.wait().exits(137).complains("as `fumehood kill` asked");
    last.wait().exits(125).complains("has been closed");
}

#[test]
fn exec_gives_a_terminal_a_pty() {
    let user = User(Scratch::new(), Host::AsIs);
    let _web = user.start(&[]);
    let session = user
        .0
        .native("python3")
        .arg(in_repository("tests/suite/terminal.py"))
        .args([FUMEHOOD, "exec", "web"]);
    session.env("XDG_RUNTIME_DIR", user.0.path()).output().success();
}

#[test]
fn a_name_has_one_holder_and_a_stale_one_is_swept() {
    let user = User(Scratch::new(), Host::AsIs);
    let web = user.start(&["--audit=log"]);
    let second = user.fumehood(&["run", "--name=web", "--audit=log", "true"]).output();
    second.exits(125).complains("running already");
    user.fumehood(&["kill", "wbe"]).output().exits(125).complains("no sandbox named wbe; you have web");
    user.fumehood(&["kill", "../web"]).output().exits(125).complains("cannot be the name");
    user.fumehood(&["kill", "web", "-s", "0"]).output().exits(125).complains("not a signal");
    // A client that says nothing holds up no other.
    let _silent = UnixStream::connect(user.control_directory().join("web")).unwrap();
    user.exec("true").output().success();

    drop(web);
    drop(user.start(&[]));
    assert!(user.control_directory().join("web").exists());
    assert_eq!(user.ps(), json!([]));
    assert!(!user.control_directory().join("web").exists());
}

#[test]
fn ps_shows_no_secret_and_no_control_character() {
    let user = User(Scratch::new(), Host::AsIs);
    let words = ["run", "--name=web", "--secret=KEY", "sh", "-c", "echo ready; sleep 600", "sesame\x1b[2J"];
    let mut web = user.fumehood(&words).env("KEY", "sesame").spawn();
    web.wait_for("ready");
    for listing in [&["ps"][..], &["ps", "--json"]].map(|words| user.fumehood(words).output()) {
        let text = listing.success();
        assert!(text.contains("[secret]") && !text.contains("sesame") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn no_guest_reaches_the_control_sockets_even_under_rw() {
    let user = User(Scratch::new(), Host::User);
    // It starts first, with no wall, as the user who owns the sockets.
    let attempts = "echo ready; read d; ls; cd /work
        for attempt in \"ls $d\" \"rm $d/web\" \"mv $d moved\" \"chmod 777 $d\" \"mkdir ${d}0\" \"ln -s . ${d}0\" \"mv -T plain $d\"
        do $attempt 2>/dev/null && echo $attempt; done; true";
    user.0.mkdir("plain");
    let mut other = user.fumehood(&["run", "--walls=none", "--rw=.", "sh", "-c", attempts]).spawn();
    other.wait_for("ready");
    let _web = user.start(&["--rw=.:/host"]);
    let directory = user.control_directory();
    other.send(format!("{}\n", directory.file_name().unwrap().display()));
    assert_eq!(other.wait().success(), "ready\nplain\n");
    assert_eq!(user.exec("ls /host").output().success(), "plain\n");

    std::os::unix::fs::symlink(&directory, user.0.join("link")).unwrap();
    for mount in [directory.to_str().unwrap(), "link"] {
        user.fumehood(&["run", "--rw", mount, "true"]).output().exits(125).complains("control sockets");
    }
}

#[test]
fn only_the_same_user_is_served() {
    let user = User(Scratch::new(), Host::User);
    let _web = user.start(&[]);
    let directory = user.control_directory();
    if is_root() {
        // Root passes any mode, and is turned away all the same.
        let mut stranger = UnixStream::connect(directory.join("web")).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    } else {
        not_tested("another user at a control socket, which needs root");
    }
    user.0.chmod(&directory, 0o755);
    user.fumehood(&["ps"]).output().exits(125).complains("another user owns it, or may enter it");
}
