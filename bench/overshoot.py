#!/usr/bin/env python3
"""Measure how far a guest at full speed passes each limit, here and in an imitated container.

Usage: bench/overshoot.py FUMEHOOD [RUNS]
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

GUESTS = Path(__file__).parent.parent / "tests/guests"
MIB = 1 << 20
Excess = Callable[[dict[str, Any], str], float]


def memory(result: dict[str, Any], _: str) -> float:
    """The peak includes the program's own code, which is about 1 MiB and does not count against the limit."""
    assert result["outcome"] == "memory", result
    return float(result["peak_memory_bytes"]) / MIB - 64


def disk(result: dict[str, Any], output: str) -> float:
    assert result["limits_hit"] == ["disk"], result
    return int(output.split()[0]) - 64


def cpu(result: dict[str, Any], _: str) -> float:
    assert result["outcome"] == "cpu", result
    return float(result["cpu_ms"]) - 100


CASES: list[tuple[str, str, str, Excess]] = [
    ("memory, MiB", "--memory=64M", "./runaway private_memory 1024 keep", memory),
    ("memory after a file, MiB", "--memory=64M", ": > file; ./runaway private_memory 1024 keep", memory),
    ("memory after sleep, MiB", "--memory=64M", "sleep 0.3; ./runaway private_memory 1024 keep", memory),
    ("disk, MiB", "--disk=64M", "./runaway one_file 1024", disk),
    ("CPU time, ms", "--cpu-time=100ms", "while :; do :; done", cpu),
]


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    fumehood, runs = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 15
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o777)
        for program in "runaway", "imitate":
            build = ["cc", "-O2", "-D_GNU_SOURCE", "-w", "-pthread", f"{GUESTS}/{program}.c", "-o", program]
            subprocess.run(build, cwd=directory, check=True)
        user = ["--user=65534"] if directory.stat().st_uid == 0 else []
        for host, prefix in ("this host", []), ("container", ["./imitate", *user, "--container", "--"]):
            for label, limit, script, excess in CASES:
                options = [limit, "--ro=runaway", "--result=result", "--timeout=60"]
                command = [*prefix, str(fumehood), "run", *options, "--", "sh", "-c", script]
                found = []
                for _ in range(runs):
                    output = subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout
                    found.append(excess(json.loads((directory / "result").read_text()), output))
                    (directory / "result").unlink()
                print(f"{host:10} {label:26} median {statistics.median(found):5.1f}  most {max(found):5.1f}")


if __name__ == "__main__":
    main()
