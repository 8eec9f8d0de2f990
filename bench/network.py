#!/usr/bin/env python3
"""Measures the sandbox's loopback and its relay against native TCP, and how well --net-rate is held.

The same client and server run each way, in turns, and only ever talk over 127.0.0.1.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PYTHON = "/usr/bin/python3"
BLOCK = 128 << 10
BULK = 1 << 30
ROUND_TRIPS = 10_000
CONNECTIONS = 1000


def serve(server: socket.socket) -> None:
    """A connection's first byte says what to do, and the next eight how many bytes to send."""
    buffer = bytearray(BLOCK)
    while True:
        with server.accept()[0] as peer:
            order = peer.recv(9, socket.MSG_WAITALL)
            if order.startswith(b"u"):
                while peer.recv_into(buffer):
                    pass
            elif order.startswith(b"d"):
                send(peer, int.from_bytes(order[1:]))
            while order.startswith(b"e") and (byte := peer.recv(64)):
                peer.send(byte)


def send(peer: socket.socket, size: int) -> None:
    block = memoryview(bytes(BLOCK))
    for done in range(0, size, BLOCK):
        peer.sendall(block[: size - done])


def transfer(port: int, order: bytes, size: int) -> None:
    with socket.socket() as peer:
        peer.connect(("127.0.0.1", port))
        peer.sendall(order + size.to_bytes(8))
        if order == b"u":
            send(peer, size)
        for _ in range(size if order == b"e" else 0):
            peer.send(b"x")
            peer.recv(64)
        peer.shutdown(socket.SHUT_WR)
        buffer = bytearray(BLOCK)
        while peer.recv_into(buffer):
            pass


def connect_often(port: int, count: int) -> None:
    for _ in range(count):
        transfer(port, b"d", 1)


# Each does `count` of something: bytes, round trips or connections.
WORK: dict[str, Callable[[int, int], None]] = {
    "upload": lambda port, count: transfer(port, b"u", count),
    "download": lambda port, count: transfer(port, b"d", count),
    "round trips": lambda port, count: transfer(port, b"e", count),
    "connections": connect_often,
}


@contextmanager
def server_port() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        child = os.fork()
        if child == 0:
            serve(server)
        try:
            yield server.getsockname()[1]
        finally:
            os.kill(child, 9)
            os.waitpid(child, 0)


def client(work: str, count: int, port: int) -> None:
    """Prints how many a second it did. With no port, it starts a server of its own."""
    if port == 0:
        with server_port() as own:
            return client(work, count, own)
    start = time.perf_counter()
    WORK[work](port, count)
    print(count / (time.perf_counter() - start))


def pace(prefix: list[str], work: str, count: int, port: int) -> float:
    command = [*prefix, PYTHON, os.path.abspath(__file__), "client", work, str(count), str(port)]
    return float(subprocess.check_output(command, stdin=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fumehood", default="fumehood")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    run = [args.fumehood, "run", "--ro", os.path.abspath(__file__)]
    with server_port() as port:
        relayed = [*run, f"--allow-net=127.0.0.1:{port}"]
        inside = [([*run, *options, "--"], 0) for options in ([], ["--net=unbuffered"])]
        ways = [([], port), *inside, ([*relayed, "--"], port)]
        print(f"{'median, a second':20}{'native':>10}{'loopback':>17}{'unbuffered':>17}{'relay':>17}")
        for work, count in zip(WORK, [BULK, BULK, ROUND_TRIPS, CONNECTIONS], strict=True):
            rounds = [[pace(prefix, work, count, to) for prefix, to in ways] for _ in range(args.rounds)]
            native, *others = map(statistics.median, zip(*rounds, strict=True))
            label, unit = (f"{work}, MiB", 1 << 20) if count == BULK else (work, 1)
            cells = "".join(f"{each / unit:10.0f} ({each / native:4.0%})" for each in others)
            print(f"{label:20}{native / unit:10.0f}{cells}", flush=True)
        for rate in 10 << 10, 1 << 20, 100 << 20:
            limited = [*relayed, f"--net-rate={rate}", "--"]
            held = [pace(limited, work, 2 * rate, port) / rate for work in ("upload", "download")]
            print(f"--net-rate {rate >> 10}k for 2 s: {held[0]:.1%} of it up, {held[1]:.1%} down", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["client"]:
        client(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
