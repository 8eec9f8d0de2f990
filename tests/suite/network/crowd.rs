//! A published port with many clients.

use crate::support::{FUMEHOOD, Host, Scratch};

/// Accepts nobody until it is told to. Then it echoes one byte to each client, and keeps them all.
const SERVER: &str = "
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
listener, kept = socket.create_server(('', 80)), []
print(flush=True)
input()
while True:
    kept.append(listener.accept()[0])
    kept[-1].send(kept[-1].recv(1))
";

/// Starts fumehood under the limits in its arguments, and prints how many clients were served at once.
const CLIENTS: &str = "
import re, resource, select, socket, subprocess, sys
binary, server, soft, hard, count, expected = *sys.argv[1:3], *map(int, sys.argv[3:])
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
command = ['prlimit', f'--nofile={soft}:{hard}', binary, 'run', '--publish=0:80', 'python3', '-c', server]
run = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True, bufsize=1)
try:
    port = int(run.stderr.readline().rpartition(':')[2])
    run.stdout.readline()
    clients = [socket.create_connection(('127.0.0.1', port)) for _ in range(count)]
    [client.send(b'x') for client in clients]
    run.stdin.write('\\n')
    print(sum(client.recv(1) == b'x' for client in clients[:expected]))
    waiting = select.poll()
    [waiting.register(client, select.POLLIN) for client in clients[expected:]]
    print(len(waiting.poll(200)))
    # A reset frees the place whatever the server does.
    for client in clients[:count - expected]:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 0, 0]))
        client.close()
    print(sum(client.recv(1) == b'x' for client in clients[expected:]))
finally:
    run.kill()
    run.wait()
";

fn serve(host: Host, numbers: [u32; 4]) -> String {
    let scratch = Scratch::new();
    let script = scratch.native("python3").args(["-c", CLIENTS, FUMEHOOD, SERVER]).on(host);
    script.args(numbers.map(|number| number.to_string())).output().success().into()
}

#[test]
fn more_clients_are_served_than_the_soft_limit_has_descriptors_and_none_is_lost_while_the_guest_dawdles() {
    for host in [Host::AsIs, Host::BAREST] {
        assert_eq!(serve(host, [512, 4096, 2000, 2000]), "2000\n0\n0\n");
    }
}

#[test]
fn clients_past_the_limit_wait_their_turn() {
    assert_eq!(serve(Host::AsIs, [1024, 1024, 800, 768]), "768\n0\n32\n");
}
