#!/usr/bin/env python3
"""Measures `fumehood report` on a made-up log: its time, its peak memory and the size of what it writes.

It is a hard case: a new process every 200 events, a denial every 50, and a new path in every other event.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


def events(count: int) -> Iterator[dict[str, object]]:
    for seq in range(1, count + 1):
        pid, step = 2 + seq // 200, seq % 200
        event = {"seq": seq, "time_ns": seq * 20_000, "pid": pid, "syscall": "openat", "verdict": "allow"}
        if step == 0:
            yield event | {"kind": "spawn", "syscall": None, "parent": 2 + (pid - 2) // 8}
        elif step == 1:
            yield event | {
                "syscall": "execve",
                "path": "/usr/bin/cc",
                "access": "execute",
                "argv": ["cc", f"{pid}.c"],
            }
        elif step == 199:
            yield event | {"kind": "exit", "syscall": None, "exit_code": 0}
        elif step % 50 == 2:
            refusal = {"verdict": "deny", "errno": "EROFS", "rule": "read-only mount /usr"}
            yield event | refusal | {"path": f"/usr/share/item-{seq}", "access": "write"}
        elif step % 2:
            yield event | {"path": f"/usr/include/x86_64-linux-gnu/bits/header-{step}.h", "access": "read"}
        else:
            yield event | {
                "path": f"/work/build/{pid}/part-{seq}.o",
                "access": "write" if step % 4 else "read",
            }


def write_log(path: Path, count: int) -> None:
    with path.open("w") as log:
        print(json.dumps({"version": 1, "command": ["make"], "level": "access"}), file=log)
        log.writelines(json.dumps(event, separators=(",", ":")) + "\n" for event in events(count))
        print(
            json.dumps({"version": 1, "outcome": "exited", "exit_code": 0, "wall_ms": count // 50}), file=log
        )


def measure(name: str, command: list[str], output: Path) -> None:
    """Prints a row. What the command prints goes to `output`."""
    start = time.perf_counter()
    with output.open("w") as out:
        child = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6
    print(f"{name:18}{seconds:8.2f} s{megabytes:8.0f} MB peak{output.stat().st_size / 1e6:8.1f} MB written")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fumehood", default="fumehood")
    parser.add_argument("--events", type=int, default=1_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        log, page, out = (Path(name, file) for file in ("log.jsonl", "page.html", "out"))
        write_log(log, args.events)
        print(f"{args.events} events, {log.stat().st_size / 1e6:.0f} MB")
        report = [args.fumehood, "report", str(log)]
        measure("report", report, out)
        measure("report --json", [*report, "--json"], out)
        measure("report --html", [*report, "--html", str(page)], page)
        if shutil.which("chromium"):
            offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
            browser = [
                "chromium",
                "--headless",
                "--no-sandbox",
                *offline,
                f"--user-data-dir={name}",
                "--dump-dom",
            ]
            measure("an empty page", [*browser, "about:blank"], out)
            measure("opening the page", [*browser, page.as_uri()], out)


if __name__ == "__main__":
    main()
