"""What a sandbox that lives on costs: a cell's round trip, idle clients, and memory after many spawns.

cargo build --release
PYTHONPATH=python FUMEHOOD_BINARY=target/release/fumehood python3 bench/long_lived.py
"""

import argparse
import os
import re
import resource
import socket
import statistics
import time
from pathlib import Path

import fumehood

ECHO_SERVER = """
import resource, select, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
listener, clients, poller = socket.create_server(("", 80), backlog=4096), {}, select.epoll()
poller.register(listener, select.EPOLLIN)
print(flush=True)
while True:
    for number, _ in poller.poll():
        if number == listener.fileno():
            client = listener.accept()[0]
            clients[client.fileno()] = client
            poller.register(client, select.EPOLLIN)
        elif data := clients[number].recv(100):
            clients[number].send(data)
        else:
            clients.pop(number).close()
"""


def children(pid: int) -> list[int]:
    stats = ((path.parent.name, read(path)) for path in Path("/proc").glob("[0-9]*/stat"))
    return [int(name) for name, stat in stats if stat.rpartition(")")[2].split()[1:2] == [str(pid)]]


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def resident_mb(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", read(Path(f"/proc/{pid}/status")))[0]) * 1024 / 1e6


def own_processes() -> list[int]:
    """The front and the supervisor of the one open sandbox."""
    (front,) = children(os.getpid())
    return [front, *children(front)]


def cells(count: int) -> None:
    with fumehood.Sandbox() as box:
        python, times = box.interpreter(), []
        python.run("x = 0")
        for n in range(count):
            start = time.perf_counter()
            value = python.run("x += 1; x").value
            times.append((time.perf_counter() - start) * 1000)
            assert value == str(n + 1)
    median, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"{count} cells: median {median:.2f} ms, 99th percentile {slow:.2f} ms")


def idle_clients(count: int) -> None:
    with fumehood.Sandbox(publish="0:80") as box:
        box.spawn(["python3", "-c", ECHO_SERVER]).stdout.readline()
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        before, start = sum(map(resident_mb, own_processes())), time.perf_counter()
        clients = [socket.create_connection(("127.0.0.1", box.ports[80])) for _ in range(count)]
        for client in clients:
            client.send(b"x")
        assert all(client.recv(1) == b"x" for client in clients)
        seconds, after = time.perf_counter() - start, sum(map(resident_mb, own_processes()))
        for client in clients:
            client.close()
    print(f"{count} clients answered in {seconds:.1f} s: {before:.1f} MB before, {after:.1f} MB idle")


def spawns(count: int) -> None:
    with fumehood.Sandbox() as box:
        for n in range(1, count + 1):
            process = box.spawn(["echo", str(n)])
            assert (process.stdout.read(), process.wait()) == (f"{n}\n", 0)
            if n in (count // 10, count // 2, count):
                front, supervisor, caller = map(resident_mb, [*own_processes(), os.getpid()])
                print(f"{n} spawns, MB: front {front:.1f}, supervisor {supervisor:.1f}, Python {caller:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="of cells, of spawns and of clients")
    arguments = parser.parse_args()
    for measure in cells, spawns, idle_clients:
        measure(arguments.count)
