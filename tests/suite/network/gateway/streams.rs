//! Bodies that are large, slow or endless.

use serde_json::json;

use super::Site;
use super::process::gateway_of;
use crate::support::Running;

const CREDENTIAL: &str = "--credential=TOKEN=localhost:$S";
const CONNECT: &str = r#"
import os, socket, ssl, sys
token, context = os.environ["TOKEN"], ssl.create_default_context()
def connect(): return context.wrap_socket(socket.create_connection(("localhost", $S)), server_hostname="localhost")
def head(path): return f"GET {path} HTTP/1.1\r\nHost: localhost:$S\r\nAuthorization: Bearer {token}\r\n".encode()
"#;

fn python(script: &str) -> String {
    format!("python3 -c '{CONNECT}\n{script}'")
}

/// The most that the gateway has had, without its code.
fn peak_mebibytes(front: &Running) -> u64 {
    let status = gateway_of(front).unwrap().status().unwrap();
    (status.vmhwm.unwrap() - status.rssfile.unwrap()) >> 10
}

#[test]
fn large_bodies_pass_both_ways_in_bounded_memory() {
    let site = Site::new();
    let script = "head -c 64M /dev/zero | fetch -T - https://localhost:$S/upload
        fetch https://localhost:$S/download?64 | wc -c
        fetch https://localhost:$S/unframed
        read line || true";
    let mut front = site.sh(&[CREDENTIAL], script).spawn();
    assert_eq!(front.wait_for("end\n"), "67108864\n67108864\nuntil the end\n");
    assert!(peak_mebibytes(&front) < 16);
    front.wait().success();
    let expected = json!([[200, 64 << 20, 9, null], [200, 0, 64 << 20, null], [200, 0, 14, null]]);
    assert_eq!(site.requests(&["status", "bytes_sent", "bytes_received", "failure"]), expected);
}

#[test]
fn an_event_arrives_before_the_next_is_sent() {
    let script = "fetch -N https://localhost:$S/events | { read first; echo $first; fetch https://localhost:$S/release; cat; }";
    assert_eq!(Site::new().sh(&[CREDENTIAL], script).output().success(), "data: first\n\ndata: second\n\n");
}

#[test]
fn slow_peers_hold_up_nothing_else_and_take_little() {
    let site = Site::new();
    let script = python(
        r#"silent = [socket.create_connection(("localhost", $S)) for _ in range(10)]
half_a_handshake = socket.create_connection(("localhost", $S))
half_a_handshake.send(b"\x16\x03\x01")
stalled = []
for request in [head("/page"), head("/download?999") + b"\r\n", head("/events") + b"\r\n"] * 10:
    stalled.append(connect())
    stalled[-1].sendall(request)
prompt = connect()
prompt.sendall(head("/page") + b"Connection: close\r\n\r\n")
print(prompt.makefile().read().split()[-1], flush=True)
sys.stdin.read()"#,
    );
    let mut front = site.sh(&[CREDENTIAL], &script).spawn();
    front.wait_for("hello");
    assert!(peak_mebibytes(&front) < 32);
    front.wait().success();
    assert_eq!(site.requests(&["url"]).to_string().matches("/download?999").count(), 10);
}

#[test]
fn an_endless_header_is_refused() {
    let mut site = Site::new();
    let script = python(
        r#"s = connect()
s.sendall(head("/page") + b"Endless: ")
try:
    while True: s.sendall(b"a" * 100_000)
except OSError:
    print("cut off", flush=True)
sys.stdin.read()"#,
    );
    let mut front = site.sh(&[CREDENTIAL], &script).spawn();
    front.wait_for("cut off");
    assert!(peak_mebibytes(&front) < 16);
    front.wait().success();
    assert_eq!(site.requests(&["status", "verdict", "rule"]), json!([[431, "deny", "the head is too long"]]));
    assert_eq!(site.visits(), [""; 0]);
}

#[test]
fn a_websocket_needs_its_own_method_and_its_frames_lose_the_value() {
    let mut site = Site::new();
    let script = python(
        r#"s = connect()
s.sendall(head("/socket") + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
answer = s.makefile("rb")
status = answer.readline().split()[1].decode()
if status == "101":
    while answer.readline().strip(): pass
    assert answer.read(answer.read(2)[1]) == b"Bearer " + token.encode()
    s.sendall(b"ping")
    assert answer.read() == b"\x81\x7e\x01\x00" + b"ping" * 64
print(status)"#,
    );
    for (method, status) in [("GET", "403\n"), ("WEBSOCKET", "101\n")] {
        let rule = format!("--allow-http={method} https://localhost:$S/socket");
        assert_eq!(site.sh(&[CREDENTIAL, &rule], &script).output().success(), status);
    }
    assert_eq!(site.requests(&["method", "status", "bytes_sent"]), json!([["WEBSOCKET", 101, 4]]));
    assert_eq!(site.visits(), ["GET /socket real"]);
}
