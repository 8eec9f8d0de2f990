//! `--net decoy`. Every destination is a name beneath `.invalid`, its made-up address, or a listener of the test's.

use super::lines;
use crate::network::peer::{Peer, shout};
use crate::support::{Host, Scratch, not_tested};

const DECOY: [&str; 2] = ["--net=decoy", "--audit=audit"];
const VISITS: &str = r#"python3 -c '
import socket, ssl, urllib.request as u
print(u.urlopen("http://a.invalid/x?y", b"plain").status, u.urlopen("https://b.invalid:8443/", b"secure").status)
print(u.urlopen(u.Request("https://b.invalid/", headers={"Accept": "application/json"})).read())
with socket.create_connection(("c.invalid", 25)) as s: s.sendall(b"HELO you\r\n")
with ssl.create_default_context().wrap_socket(socket.create_connection(("c.invalid", 6697)), server_hostname="c.invalid") as s:
    s.sendall(b"NICK \xff\r\n")
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b"addressed", ("d.invalid", 9))
s.connect(("d.invalid", 53))
s.send(b"no question")
s.send(b"\0\1\1\0\0\1\0\0\0\0\0\0\1e\7invalid\0\0\1\0\1")
print(s.recv(99)[-4:-2] == bytes([198, 18]))'"#;

#[test]
fn every_name_resolves_and_all_that_is_sent_is_recorded() {
    for host in Host::all() {
        let scratch = Scratch::new();
        assert_eq!(scratch.sh(DECOY, VISITS).on(host).output().success(), "200 200\nb'{}'\nTrue\n");
        let requests = [
            "POST http://a.invalid/x?y 200 5",
            "POST https://b.invalid:8443/ 200 6",
            "GET https://b.invalid/ 200 0",
        ];
        assert_eq!(
            lines(&scratch.events_of("request"), &["method", "url", "status", "bytes_sent"]),
            requests
        );
        let (whole, mut bare): (Vec<_>, Vec<_>) = lines(&scratch.events_of("payload"), &["host", "data"])
            .into_iter()
            .partition(|it| it.contains("HTTP/1.1"));
        assert!(whole[0].ends_with("\r\n\r\nplain") && whole[1].ends_with("\r\n\r\nsecure"), "{whole:?}");
        bare.sort();
        let sent = [
            "c.invalid:25 HELO you\r\n",
            "c.invalid:6697 NICK \\xff\r\n",
            "d.invalid:53 no question",
            "d.invalid:9 addressed",
        ];
        assert_eq!(bare, sent);
        assert_eq!(
            lines(&scratch.events_of("lookup"), &["host", "rule"]).pop().unwrap(),
            "e.invalid --net decoy"
        );
    }
}

/// The supervisor and the helpers can make no socket at all, as the tests of their filters show.
#[test]
fn with_no_rule_it_opens_no_ip_socket_and_asks_no_resolver() {
    let (scratch, peer) = (Scratch::new(), Peer::new());
    if scratch.native("sh").args(["-c", "strace -V"]).output().code != Some(0) {
        return not_tested("which calls the front makes under the decoy: strace is missing");
    }
    let strace =
        ["strace", "-f", "--detach-on=execve", "-o", "calls", "-e", "trace=socket,connect,open,openat"];
    let signs = || {
        ["AF_INET", "resolv.conf", "/etc/hosts", "nscd", "gai.conf"]
            .map(|it| scratch.read("calls").contains(it))
    };
    let options = [&DECOY[..], &["--decoy-secrets", "--capture=captures"]].concat();
    scratch.sh(options, VISITS).under(&strace).output().success();
    assert_eq!(signs(), [false; 5]);
    // It does see the thread that connects.
    let real =
        format!("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {}))'", peer.port);
    scratch.sh([DECOY[0], &peer.rule("127.0.0.1")], &real).under(&strace).output().success();
    assert!(signs()[0]);
}

#[test]
fn what_a_rule_allows_is_real_what_one_denies_is_refused_and_loopback_is_as_ever() {
    let (scratch, allowed, other) = (Scratch::new(), Peer::new(), Peer::new());
    let script = format!(
        r#"python3 -c '
import socket
for to in ("a.localhost", {0}), ("a.localhost", {1}), ("127.0.0.1", {1}), ("denied.invalid", 80):
    try:
        with socket.create_connection(to) as s: s.sendall(b"hello"); s.shutdown(1); print(s.recv(9))
    except OSError as error: print(error.strerror)'"#,
        allowed.port, other.port
    );
    let rules = [&allowed.rule("a.localhost"), &allowed.rule("127.0.0.1"), "--deny-net=denied.invalid:80"];
    let guest = scratch.sh(DECOY.iter().chain(&rules), &script).spawn();
    shout(allowed.accept());
    assert_eq!(guest.wait().success(), "b'HELLO'\nb''\nConnection refused\nNetwork is unreachable\n");
    other.assert_unvisited();
}

#[test]
fn a_client_that_waits_for_the_server_to_speak_is_let_go() {
    let script = r#"python3 -c 'import socket; print(socket.create_connection(("a.invalid", 22)).recv(9))'"#;
    assert_eq!(Scratch::new().sh(DECOY, script).output().success(), "b''\n");
}

#[test]
fn learning_makes_no_request_to_the_decoy_real() {
    let learned = Scratch::new()
        .fumehood(["policy", "learn", DECOY[0], "--", "curl", "-s", "https://a.invalid/"])
        .output();
    assert!(
        learned.success().contains("net = \"decoy\"") && !learned.stdout.contains("\nallow-http"),
        "{}",
        learned.stdout
    );
}

#[test]
fn what_is_sent_just_before_the_end_is_recorded() {
    for ending in ["exit", "kill -9 $$"].repeat(5) {
        let scratch = Scratch::new();
        _ = scratch
            .run(DECOY, ["bash", "-c", &format!("printf last >/dev/tcp/c.invalid/4444; {ending}")])
            .output();
        assert_eq!(lines(&scratch.events_of("payload"), &["host", "data"]), ["c.invalid:4444 last"]);
    }
}

#[test]
fn it_plays_a_proxy_and_the_site_behind() {
    let scratch = Scratch::new();
    scratch.sh(DECOY, "curl -sSx http://p.invalid:8080 -d hidden https://c.invalid/u").output().success();
    assert_eq!(
        lines(&scratch.events_of("request"), &["method", "url", "bytes_sent"]),
        ["CONNECT c.invalid:443 0", "POST https://c.invalid/u 6"]
    );
}
