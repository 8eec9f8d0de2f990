//! Connections that leave or enter the sandbox.
//!
//! Names beneath `localhost` stand in for real ones: the front resolves them without asking anybody.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};

use nix::sys::socket::{Backlog, listen, setsockopt, sockopt};
use serde_json::json;

use super::peer::{Peer, flood, read_all, shout, with_patience};
use super::{events, python};
use crate::support::{Host, Scratch};

#[test]
fn an_allowed_address_is_reached_and_accounted_for() {
    for host in Host::all() {
        let (scratch, peer, other) = (Scratch::new(), Peer::new(), Peer::new());
        let script = format!("for port in {}, {}: attempt(ask, '127.0.0.1', port)", other.port, peer.port);
        let guest = python(&scratch, &[&peer.rule("127.0.0.1")], &script).on(host).spawn();
        shout(peer.accept());
        assert_eq!(guest.wait().success(), "ECONNREFUSED\nHELLO\n");
        other.assert_unvisited();
        let address = format!("127.0.0.1:{}", peer.port);
        let mut events =
            events(&scratch, &["kind", "address", "verdict", "rule", "bytes_sent", "bytes_received"]);
        events.as_array_mut().unwrap().sort_by_key(|event| event[0].is_string());
        let rule = format!("--allow-net {address}");
        assert_eq!(
            events,
            json!([[null, address, "allow", rule, null, null], ["connection", address, "allow", rule, 5, 5]])
        );
    }
}

#[test]
fn a_reset_from_outside_reaches_the_guest_after_the_bytes_before_it() {
    // The last has sent too much for its socket to be reset.
    for (sent, aborts, ending) in
        [(0, true, "ECONNRESET"), (5000, true, "ECONNRESET"), (5000, false, "b''"), (99_000, true, "b''")]
    {
        let (scratch, peer) = (Scratch::new(), Peer::new());
        let script = format!(
            "s = socket.create_connection(('127.0.0.1', {}))
s.sendall(bytes({sent}))
for _ in range(2): attempt(s.recv, 9)",
            peer.port
        );
        let mut guest = python(&scratch, &[&peer.rule("127.0.0.1")], &script).spawn();
        let mut stream = peer.accept();
        stream.read_exact(&mut vec![0; sent]).unwrap();
        stream.write_all(b"part").unwrap();
        guest.wait_for("b'part'\n");
        setsockopt(&stream, sockopt::Linger, &libc::linger { l_onoff: aborts.into(), l_linger: 0 }).unwrap();
        drop(stream);
        assert!(guest.wait().success().ends_with(&format!("{ending}\n")), "{sent} {aborts}");
    }
}

#[test]
fn a_name_that_leads_to_the_host_needs_an_address_rule_too() {
    let (scratch, peer) = (Scratch::new(), Peer::new());
    for (name, pattern) in
        [("a.localhost", "a.localhost"), ("b.a.localhost", "*.a.localhost"), ("localhost", "localhost")]
    {
        let script = format!("attempt(ask, socket.gethostbyname('{name}'), {})", peer.port);
        assert_eq!(python(&scratch, &[&peer.rule(pattern)], &script).output().success(), "ENETUNREACH\n");
        peer.assert_unvisited();
        let last = events(&scratch, &["verdict", "address", "rule"]).as_array().unwrap().last().cloned();
        let rule = "the name leads to an address that is not public";
        assert_eq!(last, Some(json!(["deny", format!("127.0.0.1:{}", peer.port), rule])));
        assert_eq!(scratch.json("result")["denied"], 1);

        let guest = python(&scratch, &[&peer.rule(pattern), &peer.rule("127.0.0.0/24")], &script).spawn();
        shout(peer.accept());
        assert_eq!(guest.wait().success(), "HELLO\n");
    }
}

#[test]
fn a_name_is_allowed_on_its_own_port_only() {
    let (scratch, peer, other) = (Scratch::new(), Peer::new(), Peer::new());
    let rules = [peer.rule("a.localhost"), other.rule("127.0.0.1")];
    let script = format!("ask('a.localhost', {})", other.port);
    let output = python(&scratch, &[&rules[0], &rules[1]], &script).output();
    output.exits(1).complains("Network is unreachable");
    let refusal = json!([format!("a.localhost:{}", other.port), "deny", "no --allow-net rule"]);
    assert_eq!(events(&scratch, &["host", "verdict", "rule"]), json!([refusal]));
    other.assert_unvisited();
}

#[test]
fn no_rule_lets_a_datagram_out() {
    let (scratch, canary) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (port, untrapped) = (canary.local_addr().unwrap().port(), libc::MSG_SYN);
    let script = format!(
        "s = socket.socket(type=socket.SOCK_DGRAM)
for host in '127.0.0.1', 'a.localhost': attempt(s.sendto, b'x', (host, {port}))
for flags in 0, {untrapped}: attempt(s.sendmsg, [b'x'], [], flags, ('127.0.0.1', {port}))
s.connect(('127.0.0.1', {port}))
attempt(s.send, b'x')"
    );
    let rules = ["127.0.0.1", "a.localhost"].map(|host| format!("--allow-net={host}:{port}"));
    assert_eq!(
        python(&scratch, &[&rules[0], &rules[1]], &script).output().success(),
        "1\nENETUNREACH\n1\n1\n1\n"
    );
    let refusal = json!(["sendto", format!("a.localhost:{port}"), "deny"]);
    assert_eq!(events(&scratch, &["syscall", "host", "verdict"]), json!([refusal]));
    assert_eq!(scratch.json("result")["denied"], 2);
    canary.set_nonblocking(true).unwrap();
    assert!(canary.recv(&mut [0]).is_err());
}

#[test]
fn a_peer_that_does_not_answer_holds_up_nothing_else() {
    let (scratch, silent, prompt) = (Scratch::new(), Peer::new(), Peer::new());
    // With its backlog full, Linux ignores a new connection until there is room.
    listen(silent.listener(), Backlog::new(0).unwrap()).unwrap();
    let _filler = TcpStream::connect(("127.0.0.1", silent.port)).unwrap();
    let script = format!(
        "import signal
signal.signal(signal.SIGALRM, lambda *_: sys.exit())
signal.setitimer(signal.ITIMER_REAL, 0.1)
try: socket.create_connection(('127.0.0.1', {0}))
except SystemExit: print('interrupted')
s = socket.socket()
s.setblocking(False)
for _ in 1, 2: attempt(s.connect, ('127.0.0.1', {0}))
attempt(ask, '127.0.0.1', {1})
print(select.select([s], [s], [], 0) == ([], [], []), 'so far', flush=True)
select.select([], [s], [])
print(s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), s.getpeername()[0])",
        silent.port, prompt.port
    );
    let mut guest =
        python(&scratch, &[&silent.rule("127.0.0.1"), &prompt.rule("127.0.0.1")], &script).spawn();
    shout(prompt.accept());
    guest.wait_for("so far");
    listen(silent.listener(), Backlog::MAXCONN).unwrap();
    assert_eq!(
        guest.wait().success(),
        "interrupted\nEINPROGRESS\nEALREADY\nHELLO\nTrue so far\n0 127.0.0.1\n"
    );
}

#[test]
fn a_guest_that_does_not_read_is_sent_only_so_much() {
    let (scratch, peer) = (Scratch::new(), Peer::new());
    let script = format!(
        "s = socket.create_connection(('127.0.0.1', {0}))\nattempt(ask, '127.0.0.1', {0})",
        peer.port
    );
    let guest = python(&scratch, &[&peer.rule("127.0.0.1")], &script).spawn();
    let unread = peer.accept();
    // Nearly all of that is the host kernel's own buffers.
    assert!(flood(&unread) < 64 << 20);
    shout(peer.accept());
    assert_eq!(guest.wait().success(), "HELLO\n");
}

#[test]
fn a_refusal_by_the_peer_reaches_the_guest() {
    let scratch = Scratch::new();
    // The port of a connected client is taken, and nobody listens on it.
    let peer = Peer::new();
    let holder = TcpStream::connect(("127.0.0.1", peer.port)).unwrap();
    let port = holder.local_addr().unwrap().port();
    let script =
        format!("for timeout in None, 20: attempt(socket.create_connection, ('127.0.0.1', {port}), timeout)");
    let output = python(&scratch, &[&format!("--allow-net=127.0.0.1:{port}")], &script).output();
    assert_eq!(output.success(), "ECONNREFUSED\n".repeat(2));
    assert_eq!(scratch.json("result")["denied"], 0);
}

#[test]
fn what_the_guest_wrote_just_before_it_exited_arrives() {
    let (scratch, peer) = (Scratch::new(), Peer::new());
    let script =
        format!("socket.create_connection(('127.0.0.1', {})).sendall(bytes(range(250)) * 2000)", peer.port);
    let guest = python(&scratch, &[&peer.rule("127.0.0.1"), "--net-rate=1M"], &script).spawn();
    assert!(read_all(&peer.accept()).into_iter().eq((0..250).cycle().take(500_000)));
    guest.wait().success();
}

#[test]
fn the_totals_are_exact_and_reported() {
    let script = |peer: &Peer| format!("for _ in 1, 2: attempt(ask, '127.0.0.1', {})", peer.port);
    for (option, printed, limit) in
        [("--net-bytes=8", "HEL", "net-bytes"), ("--net-connections=1", "HELLO", "net-connections")]
    {
        let (scratch, peer) = (Scratch::new(), Peer::new());
        let guest = python(&scratch, &[&peer.rule("127.0.0.1"), option], &script(&peer)).spawn();
        shout(peer.accept());
        assert_eq!(guest.wait().success(), format!("{printed}\nENETUNREACH\n"));
        peer.assert_unvisited();
        assert_eq!(scratch.json("result")["limits_hit"], json!([limit]));
        assert_eq!(scratch.read("audit").matches(r#""kind":"limit""#).count(), 1);
    }
}

#[test]
fn a_published_port_reaches_the_guests_listener() {
    let script = "
server = socket.create_server(('', 80))
print('listening', flush=True)
s, address = server.accept()
s.sendall(s.makefile('rb').read().upper())
print(*address)";
    for host in [Host::BAREST, Host::AsIs] {
        // The test holds the port at 127.0.0.1, so nobody else is given it for all addresses.
        let (scratch, holder) = (Scratch::new(), Peer::new());
        let mut guest =
            python(&scratch, &[&format!("--publish=127.0.0.2:{}:80", holder.port)], script).on(host).spawn();
        guest.wait_for("listening");
        let mut client = with_patience(TcpStream::connect(("127.0.0.2", holder.port)).unwrap());
        client.write_all(b"hello").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&client), b"HELLO");
        let from = client.local_addr().unwrap();
        assert_eq!(guest.wait().success(), format!("listening\n{} {}\n", from.ip(), from.port()));
        let expected = json!([["accept", from, null], [null, from, 5]]);
        assert_eq!(events(&scratch, &["syscall", "address", "bytes_received"]), expected);

        let taken = python(&scratch, &[&format!("--publish={}:80", holder.port)], script).output();
        taken.exits(125).complains("cannot publish 127.0.0.1:").complains("choose another port");
    }
}
