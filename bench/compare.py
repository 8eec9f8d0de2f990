#!/usr/bin/env python3
"""Times whole workloads in fumehood and in whichever peers are installed, as multiples of native time.

Then measures what an idle sandbox costs, how two busy processes share it, how lookups scale, and what
single calls cost.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from workloads import START, WORKLOADS

PEERS = {
    "gVisor": "runsc --network=none --ignore-cgroups --platform=systrap do --cwd /tmp",
    "proot": "proot",
    "bubblewrap": "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp --chdir /tmp",
}
SETTINGS = "set -e; PATH=/usr/bin:/bin; LC_ALL=C; export PATH LC_ALL; mkdir here; cd here; export HOME=$PWD\n"

BUSY = """
import os, sys, time
start = time.perf_counter()
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        for _ in range(30_000):
            os.stat("/usr/bin/env")
        os._exit(0)
for _ in range(int(sys.argv[1])):
    os.wait()
print(time.perf_counter() - start)
"""

LOOKUPS = """
import os, sys, time
names = [f"{n % 100}/{n}" for n in range(int(sys.argv[1]))]
for n in range(100):
    os.mkdir(str(n))
for name in names:
    os.mknod(name)
sample = names[:: len(names) // 1000] * 30
start = time.perf_counter()
for name in sample:
    os.stat(name)
print((time.perf_counter() - start) / len(sample))
"""

CALLS = {
    "`stat`": "os.stat('/usr/bin/env')",
    "`fstat`": "os.fstat(1)",
    "`open`, `close`": "os.close(os.open('/usr/bin/env', os.O_RDONLY))",
    "create, `close`, `unlink`": "os.close(os.open('new', os.O_CREAT | os.O_WRONLY)); os.unlink('new')",
    "a signal to itself": "signal.raise_signal(signal.SIGWINCH)",
}
REPEAT = """
import os, signal, sys, timeit
signal.signal(signal.SIGWINCH, lambda *_: None)
print(timeit.timeit({!r}, number=int(sys.argv[1]), globals=globals()) / int(sys.argv[1]))
"""


def run(command: Sequence[str]) -> tuple[float, str]:
    """Returns the seconds taken and the output, from a directory in memory as a sandbox's /tmp is."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode != 0:
        sys.exit(f"{command[0]} exited with {done.returncode}:\n{done.stderr}")
    return seconds, done.stdout


def medians(script: str, runners: dict[str, list[str]], rounds: int) -> dict[str, float]:
    """Takes turns among the runners, so that a slow moment of the machine falls on all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    outputs = set()
    for _ in range(rounds):
        for name, prefix in runners.items():
            taken, output = run([*prefix, "/bin/sh", "-c", SETTINGS + script])
            seconds[name].append(taken)
            outputs.add(output)
    if len(outputs) != 1:
        sys.exit(f"the runners disagree on this script's output: {outputs}\n{script}")
    return {name: statistics.median(times) for name, times in seconds.items()}


def print_workloads(runners: dict[str, list[str]], rounds: int) -> None:
    sandboxes = list(runners)[1:]
    print("| workload | native | " + " | ".join(sandboxes) + " |\n|---|" + "--:|" * len(runners))
    ratios: list[list[float]] = []
    for workload, script in [*WORKLOADS.items(), ("start to exit", START)]:
        if script is START:
            means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
            print("| **geometric mean** | | " + " | ".join(f"**{mean:.2f}**" for mean in means) + " |")
        row = medians(script, runners, rounds * (8 if script is START else 1))
        ratios.append([row[name] / row["native"] for name in sandboxes])
        cells = " | ".join(f"{ratio:.2f}" for ratio in ratios[-1])
        print(f"| {workload} | {row['native'] * 1000:.1f} ms | {cells} |", flush=True)


def usage(pid: int) -> tuple[int, int, int]:
    """A process's resident and proportional KiB, and its nanoseconds on a processor."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    sizes = {line.split(":")[0]: int(line.split()[1]) for line in lines[1:]}
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sizes["Rss"], sizes["Pss"], sum(int(thread.read_text().split()[0]) for thread in threads)


def print_idle(fumehood: list[str], seconds: int = 5) -> None:
    with subprocess.Popen([*fumehood, "cat"], stdin=subprocess.PIPE) as front:
        time.sleep(1)
        children = Path(f"/proc/{front.pid}/task").glob("*/children")
        pids = [front.pid, *(int(pid) for listed in children for pid in listed.read_text().split())]
        try:
            before = sum(usage(pid)[2] for pid in pids)
            time.sleep(seconds)
            resident, shared_out, after = (sum(column) for column in zip(*map(usage, pids), strict=True))
        except PermissionError:
            print("idle: not measured, since only root can look into the front and the supervisor")
            return
    load = (after - before) / seconds / 1e7
    memory = f"{shared_out / 1024:.1f} MiB (PSS; {resident / 1024:.1f} as a sum of RSS)"
    print(f"idle: {memory}, {load:.2f}% of a core")


def reported(prefix: list[str], program: str, size: int, rounds: int) -> float:
    command = [*prefix, "/usr/bin/python3", "-c", program, str(size)]
    return statistics.median(float(run(command)[1]) for _ in range(rounds))


def print_scaling(fumehood: list[str], rounds: int) -> None:
    for name, prefix in [("native", []), ("fumehood", fumehood)]:
        slowdown = reported(prefix, BUSY, 2, rounds) / reported(prefix, BUSY, 1, rounds)
        print(f"two busy processes take {slowdown:.2f} times as long as one: {name}")
    for files in (5_000, 50_000):
        print(f"a stat among {files:,} files: {reported(fumehood, LOOKUPS, files, 3) * 1e6:.1f} µs")


def print_calls(fumehood: list[str], rounds: int) -> None:
    prefixes = [[], fumehood, [*fumehood[:-1], "--fast-calls=false", "--"]]
    print("| µs | native | fumehood | with `--fast-calls=false` |\n|---|--:|--:|--:|")
    for name, statement in CALLS.items():
        times = (reported(prefix, REPEAT.format(statement), 10_000, rounds) for prefix in prefixes)
        print(f"| {name} | " + " | ".join(f"{seconds * 1e6:.1f}" for seconds in times) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fumehood", help="the program to measure; by default a release build is made")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["workloads", "idle", "scaling", "calls"])
    options = parser.parse_args()
    if options.fumehood is None:
        root = Path(__file__).resolve().parent.parent
        subprocess.run(["cargo", "build", "--release"], cwd=root, check=True)
        options.fumehood = root / "target/release/fumehood"
    program = os.path.abspath(shutil.which(options.fumehood) or options.fumehood)
    fumehood = [program, "run", "--cwd", "/tmp", "--"]
    peers = {name: prefix.split() for name, prefix in PEERS.items() if shutil.which(prefix.split()[0])}

    print(f"Linux {os.uname().release}, {os.cpu_count()} cores, medians of {options.rounds}\n")
    if options.only in (None, "workloads"):
        print_workloads({"native": [], "fumehood": fumehood, **peers}, options.rounds)
    if options.only in (None, "idle"):
        print_idle(fumehood)
    if options.only in (None, "scaling"):
        print_scaling(fumehood, options.rounds)
    if options.only in (None, "calls"):
        print_calls(fumehood, options.rounds)


if __name__ == "__main__":
    main()
