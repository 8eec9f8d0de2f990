"""What a command costs in an open sandbox, and how fast a batch runs, beside the same work done natively.

cargo build --release
PYTHONPATH=python FUMEHOOD_BINARY=target/release/fumehood python3 bench/embedding.py
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import fumehood

PYTHON = "/usr/bin/python3"
JOBS_IN_A_TURN = 200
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


def native_seconds(numbers: range, workers: int) -> float:
    programs = "".join(f"print({n} * 2)\0" for n in numbers).encode()
    command = ["xargs", "-0", "-n1", f"-P{workers}", PYTHON, "-c"]
    start = time.perf_counter()
    subprocess.run(command, input=programs, capture_output=True, env=ENVIRONMENT, check=True)
    return time.perf_counter() - start


def batch_seconds(numbers: range, process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    jobs = [json.dumps({"id": n, "command": [PYTHON, "-c", f"print({n} * 2)"]}) for n in numbers]
    start = time.perf_counter()
    print(*jobs, sep="\n", file=process.stdin, flush=True)
    lines = [process.stdout.readline() for _ in numbers]
    seconds = time.perf_counter() - start
    printed = {result["id"]: result["stdout"] for result in map(json.loads, lines)}
    assert printed == {n: f"{n * 2}\n" for n in numbers}, lines
    return seconds


def batch(count: int, workers: int) -> None:
    """One batch gets all the jobs, in turns with native runs, so that a slow minute falls on both alike."""
    command = [os.environ.get("FUMEHOOD_BINARY", "fumehood"), "batch", f"--jobs={workers}"]
    native, inside, memory = 0.0, 0.0, []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for first in range(0, count, JOBS_IN_A_TURN):
            numbers = range(first, min(first + JOBS_IN_A_TURN, count))
            native += native_seconds(numbers, workers)
            inside += batch_seconds(numbers, process)
            memory.append(resident_kib(process.pid))
    rates = f"native {count / native:.0f}/s, batch {count / inside:.0f}/s ({native / inside:.1%})"
    print(f"{count} Python one-liners, {workers} at a time: {rates}")
    print(f"resident KiB of the batch: {memory[0]} at first, {memory[-1]} at last, {max(memory)} at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="commands in the open sandbox")
    parser.add_argument("--count", type=int, default=10_000, help="jobs in the batch")
    arguments = parser.parse_args()
    open_sandbox(arguments.rounds)
    batch(arguments.count, len(os.sched_getaffinity(0)))
