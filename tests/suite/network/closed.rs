//! What a guest has with no rule at all.

use serde_json::json;

use super::peer::Peer;
use super::{events, python};
use crate::support::{Host, Scratch};

#[test]
fn sandboxes_and_the_host_each_have_their_own_ports() {
    let peer = Peer::new();
    let script = format!(
        "attempt(ask, '127.0.0.1', {0})
server = socket.create_server(('127.0.0.1', {0}))
print('listening', flush=True)
word = input()
socket.create_connection(('localhost', {0})).sendall(word.encode())
print(server.accept()[0].recv(9).decode())",
        peer.port
    );
    let scratches = [Scratch::new(), Scratch::new()];
    let mut guests =
        scratches.each_ref().map(|scratch| python(scratch, &[], &script).on(Host::BAREST).spawn());
    guests.iter_mut().for_each(|guest| _ = guest.wait_for("listening"));
    for (mut guest, word) in guests.into_iter().zip(["one", "two"]) {
        guest.send(format!("{word}\n"));
        assert_eq!(guest.wait().success(), format!("ECONNREFUSED\nlistening\n{word}\n"));
    }
    peer.assert_unvisited();
    assert_eq!(scratches[0].json("result")["denied"], 0);
}

#[test]
fn net_none_refuses_ip_sockets_and_leaves_unix_ones() {
    let scratch = Scratch::new();
    let script = "
for family in socket.AF_INET, socket.AF_INET6:
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM: attempt(socket.socket, family, kind)
import asyncio; asyncio.run(asyncio.sleep(0))";
    assert_eq!(python(&scratch, &["--net=none"], script).output().success(), "EAFNOSUPPORT\n".repeat(4));
    assert_eq!(scratch.json("result")["denied"], 4);
}

#[test]
fn a_name_without_a_rule_does_not_exist_and_is_recorded() {
    let scratch = Scratch::new();
    // Were this name passed on, the front would answer it without asking anybody.
    let output = python(&scratch, &[], "socket.getaddrinfo('secret.localhost', 80)").output();
    output.exits(1).complains("gaierror");
    assert_eq!(
        events(&scratch, &["kind", "host", "verdict"]),
        json!([["lookup", "secret.localhost", "deny"]])
    );
    assert_eq!(scratch.json("result")["denied"], 1);

    let script = "attempt(socket.getaddrinfo, 'secret.localhost', 80); import time; time.sleep(30)";
    python(&scratch, &["--on-deny=kill"], script).output().exits(137).complains("a name lookup was denied");
}

#[test]
fn a_secret_in_a_name_stays_out_of_the_log() {
    let scratch = Scratch::new();
    let script = "import os; attempt(ask, os.environ['KEY'] + '.localhost', 2)";
    let guest =
        python(&scratch, &["--secret=KEY", "--allow-net=*.localhost:1"], script).env("KEY", "OpenSesame");
    assert_eq!(guest.output().success(), "ENETUNREACH\n");
    assert_eq!(events(&scratch, &["host"]), json!([["[secret].localhost"], ["[secret].localhost:2"]]));
}

#[test]
fn a_server_may_ask_for_its_own_name() {
    let scratch = Scratch::new();
    let script = "import http.server
http.server.HTTPServer(('127.0.0.9', 0), None)
print(socket.gethostbyname(socket.gethostname()), socket.if_nameindex())";
    assert_eq!(python(&scratch, &["--on-deny=kill"], script).output().success(), "127.0.0.1 [(1, 'lo')]\n");
}

#[test]
fn proc_lists_the_guests_sockets_and_no_others() {
    let (scratch, _peer) = (Scratch::new(), Peer::new());
    let script = "
server, closed = [socket.create_server(('127.0.0.1', port)) for port in (0x1234, 0x4321)]
closed.close()
print([line.split()[1:4] for line in open('/proc/net/tcp')][1:])";
    assert_eq!(
        python(&scratch, &[], script).output().success(),
        "[['0100007F:1234', '00000000:0000', '0A']]\n"
    );
}

#[test]
fn hoarding_sockets_runs_into_a_limit_and_harms_nothing_else() {
    let scratch = Scratch::new();
    let script = "
server = socket.create_server(('127.0.0.1', 80), backlog=4096)
def hoard():
    while True: socket.create_connection(('127.0.0.1', 80)).close()
attempt(hoard)
print(open('/etc/hostname').read().strip())
server.close()
print(socket.socket().type.name)";
    let output = python(&scratch, &[], script).under(&["prlimit", "--nofile=512"]).output();
    assert_eq!(output.success(), "ENFILE\nfumehood\nSOCK_STREAM\n");
}

#[test]
fn the_name_that_passing_credentials_takes_leads_nowhere() {
    let scratch = Scratch::new();
    let script = "
named, peer = socket.socketpair(type=socket.SOCK_DGRAM)
named.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
named.send(b'x')
print(peer.recvmsg(1)[3][1:].decode(), 'is the name', flush=True)
input()
attempt(named.recv, 1, socket.MSG_DONTWAIT)";
    let mut guest = python(&scratch, &[], script).on(Host::BAREST).spawn();
    let line = guest.wait_for("is the name");
    // Each type of socket has its own names, so no datagram can reach this one.
    let from_host = "
import errno, socket, sys
name = '\\0' + sys.argv[1]
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).bind(name)
for act in socket.socket.bind, socket.socket.connect:
    try: act(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), name)
    except OSError as error: print(errno.errorcode[error.errno])";
    let tried =
        Scratch::new().native("python3").args(["-c", from_host, line.split(' ').next().unwrap()]).output();
    assert_eq!(tried.success(), "EADDRINUSE\nECONNREFUSED\n");
    guest.send("\n");
    assert!(guest.wait().success().ends_with("EAGAIN\n"));
}

#[test]
fn the_supervisor_keeps_no_descriptor_that_it_passes_on() {
    let scratch = Scratch::new();
    let script = "
import array, os
server, client = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
server.bind('\\0server')
reader, writer = os.pipe()
# The larger number is more than the supervisor has room for.
for count in [253, 20] * 20:
    client.sendmsg([b'x'], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array('i', [writer] * count))], 0, '\\0server')
    if count == 20: server.recv(1)
os.close(writer)
print(os.read(reader, 1))";
    assert_eq!(python(&scratch, &[], script).under(&["prlimit", "--nofile=256"]).output().success(), "b''\n");
}

#[test]
fn nonsense_for_the_resolver_and_netlink_gets_no_further() {
    let scratch = Scratch::new();
    let script = "
import random, struct
random.seed(1)
udp, netlink = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
for _ in range(200):
    junk = random.choice([b'', b'\\0\\0\\0\\0\\0\\1' + bytes(6)]) + random.randbytes(random.randrange(40))
    udp.sendto(junk, ('127.0.0.53', 53))
    netlink.sendto(junk, (0, 0))
    with socket.create_connection(('127.0.0.53', 53)) as s: s.send(struct.pack('>H', random.choice([len(junk), 65535])) + junk)
def never_listen():
    s = socket.create_connection(('127.0.0.53', 53))
    while True: s.sendall(b'\\0\\x1b\\0\\0\\0\\0\\0\\1' + bytes(6) + b'\\x09localhost\\0\\0\\1\\0\\1')
try: never_listen()
except ConnectionError: print('cut off')
attempt(socket.gethostbyname, 'a.localhost')";
    assert_eq!(python(&scratch, &[], script).output().success(), "cut off\nno such name\n");
}
