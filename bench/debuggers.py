#!/usr/bin/env python3
"""Times strace and gdb natively and in the sandbox. The two ways take turns."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

PROGRAM = "void hit(int n) {} int main(void) { for (int n = 0; n < 2000; n++) hit(n); }"
JOBS = {
    "strace of 40,000 calls": "strace -o /dev/null dd if=/dev/zero of=/dev/null bs=1 count=20000",
    "strace -f of 100 programs": "strace -f -o /dev/null sh -c 'for n in $(seq 100); do /bin/true; done'",
    "gdb past 2,000 breakpoints": "gdb -nx -batch -ex 'break hit if n < 0' -ex run ./program",
}


def seconds(command: list[str], directory: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fumehood", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ways = [[], [str(args.fumehood.resolve()), "run", "--ro", "program", "--"]]
    with tempfile.TemporaryDirectory() as directory:
        compiler = ["cc", "-g", "-xc", "-o", "program", "-"]
        subprocess.run(compiler, cwd=directory, input=PROGRAM, text=True, check=True)
        for name, script in JOBS.items():
            commands = [[*way, "sh", "-c", script] for way in ways]
            rounds = [[seconds(command, directory) for command in commands] for _ in range(args.rounds)]
            native, inside = (statistics.median(times) for times in zip(*rounds, strict=True))
            print(f"{name}: {native:.2f} s natively, {inside:.2f} s inside ({inside / native:.1f} times)")


if __name__ == "__main__":
    main()
