//! The limits of the loopback's thread. `tests/guests/calls/streams.c` compares its connections with Linux's.

use super::python;
use crate::support::Scratch;

const PAIRS: &str = "
import struct
door = socket.create_server(('127.0.0.1', 0))
def pair():
    near = socket.create_connection(door.getsockname())
    return near, door.accept()[0]
def ending(near, far):
    far.sendall(b'x')
    assert near.recv(1) == b'x'
    far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('2i', 1, 0))
    far.close()
    return near.recv(1)
";

#[test]
fn what_nobody_reads_is_kept_only_up_to_a_limit_and_not_lost() {
    let script = format!(
        "{PAIRS}
pairs, block = [pair() for _ in range(160)], bytes(1 << 18)
sent = {{near: 0 for near, _ in pairs}}
while writable := select.select([], sent, [], 0.5)[1]:
    for near in writable: sent[near] += near.send(block, socket.MSG_DONTWAIT)
print('full', flush=True)
input()
for near, far in pairs:
    near.close()
    assert len(far.makefile('rb').read()) == sent[near]
attempt(ending, *pair())"
    );
    let scratch = Scratch::new();
    let mut guest = python(&scratch, &[], &script).spawn();
    guest.wait_for("full\n");
    let supervisor = crate::lifecycle::descendants(guest.pid().cast_signed()).remove(0);
    let mebibytes = supervisor.status().unwrap().vmhwm.unwrap() >> 10;
    assert!(mebibytes < 128, "{mebibytes} MiB");
    guest.send("\n");
    assert!(guest.wait().success().ends_with("ECONNRESET\n"));
}

#[test]
fn connections_are_unbuffered_on_request_and_when_descriptors_run_short() {
    let scratch = Scratch::new();
    let script = format!("{PAIRS}\nattempt(ending, *pair())");
    assert_eq!(python(&scratch, &["--net=unbuffered"], &script).output().success(), "b''\n");

    let script =
        format!("{PAIRS}\npairs = [pair() for _ in range(400)]\nfor i in 0, -1: attempt(ending, *pairs[i])");
    let limited = python(&scratch, &[], &script).under(&["prlimit", "--nofile=1024:1024"]);
    assert_eq!(limited.output().success(), "ECONNRESET\nb''\n");
}

#[test]
fn each_connection_wakes_a_listeners_pollers_as_on_linux() {
    let script = "
import select, socket
door, poller, clients = socket.create_server(('127.0.0.1', 0)), select.epoll(), []
poller.register(door, select.EPOLLIN | select.EPOLLET)
for _ in range(3):
    clients.append(socket.create_connection(door.getsockname()))
    print([events for _, events in poller.poll(10)], poller.poll(0))
print(len([door.accept() for _ in clients]), select.select([door], [], [], 0)[0])";
    let scratch = Scratch::new();
    let expected = "[1] []\n".repeat(3) + "3 []\n";
    assert_eq!(scratch.native("python3").args(["-c", script]).output().success(), expected);
    assert_eq!(python(&scratch, &[], script).output().success(), expected);
}
