"""What a command costs in an open sandbox, and how fast a batch runs, beside the same work done natively.

cargo build --release
PYTHONPATH=python FUMEHOOD_BINARY=target/release/fumehood python3 bench/embedding.py
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import fumehood

PYTHON = "/usr/bin/python3"
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def open_sandbox(rounds: int) -> None:
    native, inside = [], []
    with fumehood.Sandbox() as box:
        for _ in range(rounds):
            native.append(
                milliseconds(lambda: subprocess.run(["true"], capture_output=True, env=ENVIRONMENT))
            )
            inside.append(milliseconds(lambda: box.run(["true"], check=True)))
    before, after = statistics.median(native), statistics.median(inside)
    print(f"`true`, median of {rounds}: native {before:.2f} ms, open sandbox {after - before:+.2f} ms")


def resident_kib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024


def native_seconds(count: int, workers: int) -> float:
    programs = "".join(f"print({n} * 2)\0" for n in range(count)).encode()
    command = ["xargs", "-0", "-n1", f"-P{workers}", PYTHON, "-c"]
    start = time.perf_counter()
    subprocess.run(command, input=programs, capture_output=True, env=ENVIRONMENT, check=True)
    return time.perf_counter() - start


def batch(count: int, workers: int) -> None:
    native = native_seconds(count, workers)
    with tempfile.NamedTemporaryFile("w") as jobs:
        for n in range(count):
            print(json.dumps({"id": n, "command": [PYTHON, "-c", f"print({n} * 2)"]}), file=jobs, flush=True)
        command = [os.environ.get("FUMEHOOD_BINARY", "fumehood"), "batch", f"--jobs={workers}", jobs.name]
        memory, done, start = [], 0, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for result in map(json.loads, process.stdout or ()):
                assert result["stdout"] == f"{result['id'] * 2}\n", result
                done += 1
                if done in (count // 10, count // 2, count * 9 // 10):
                    memory.append(resident_kib(process.pid))
        inside = time.perf_counter() - start
    assert done == count
    rates = f"native {count / native:.0f}/s, batch {count / inside:.0f}/s ({native / inside:.0%})"
    print(f"{count} Python one-liners, {workers} at a time: {rates}")
    print(f"resident KiB of the batch at 10%, 50% and 90%: {memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="commands in the open sandbox")
    parser.add_argument("--count", type=int, default=10_000, help="jobs in the batch")
    arguments = parser.parse_args()
    open_sandbox(arguments.rounds)
    batch(arguments.count, len(os.sched_getaffinity(0)))
