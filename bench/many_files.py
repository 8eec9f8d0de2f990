#!/usr/bin/env python3
"""Measure what many files cost, under a hard limit of 1,024 descriptors.

Usage: bench/many_files.py FUMEHOOD [OPTION...]    (the options go to `fumehood run`)
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNTS = (50_000, 100_000, 200_000)

# Prints the seconds that each phase took, and waits for a line before the next.
GUEST = """
import os, sys, time
names = [f"file-{number:06}" for number in range(int(sys.argv[1]))]
def create():
    for name in names:
        fd = os.open(name, os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"x")
        os.close(fd)
def scan():
    assert sum(entry.stat().st_size for entry in os.scandir()) == len(names)
def remove():
    for name in names:
        os.unlink(name)
for phase in (lambda: None, create, scan, remove):
    start = time.monotonic()
    phase()
    print(time.monotonic() - start, flush=True)
    input()
"""


def supervisor_memory(front: int) -> int:
    """The resident bytes of the front's children."""
    total = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
        except OSError:
            continue
        if int(fields["PPid"]) == front:
            total += int(fields["VmRSS"].split()[0]) * 1024
    return total


def measure(run: list[str], count: int) -> None:
    command = [*run, "--", "python3", "-c", GUEST, str(count)]
    seconds, memory = [], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as front:
        assert front.stdin and front.stdout
        for line in front.stdout:
            seconds.append(float(line))
            memory.append(supervisor_memory(front.pid))
            print(file=front.stdin, flush=True)
    if front.returncode:
        sys.exit(f"the run with {count} files failed")
    times = "".join(f"{phase / count * 1e6:>11.1f}" for phase in seconds[1:])
    print(f"{count:>8}{times}{(max(memory) - memory[0]) / count:>18.0f}")


def start_up_ms(run: list[str], directory: str) -> float:
    def once() -> float:
        start = time.monotonic()
        subprocess.run([*run, "--cow", f"{directory}:/work", "--", "true"], check=True)
        return time.monotonic() - start

    return statistics.median(once() for _ in range(21)) * 1000


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    run = [sys.argv[1], "run", "--disk", "4G", *sys.argv[2:]]
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    print("   files  create µs    scan µs  remove µs  supervisor bytes   (each for one file)")
    for count in COUNTS:
        measure(run, count)
    with tempfile.TemporaryDirectory() as directory:
        print(f"start-up with an empty mount: {start_up_ms(run, directory):.1f} ms")
        for number in range(COUNTS[-1]):
            Path(directory, str(number)).touch()
        print(f"start-up with a mount of {COUNTS[-1]} files: {start_up_ms(run, directory):.1f} ms")


if __name__ == "__main__":
    main()
