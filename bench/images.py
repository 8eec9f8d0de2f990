"""What a large image or snapshot costs: a start, each open sandbox, and a fork.

cargo build --release
PYTHONPATH=python FUMEHOOD_BINARY=target/release/fumehood python3 bench/images.py
"""

import contextlib
import hashlib
import io
import json
import os
import re
import statistics
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from long_lived import children, read

import fumehood

BINARY = os.path.abspath(os.environ["FUMEHOOD_BINARY"])
FILES, SIZE = 50_000, 21_475
FILL = """
import os, sys
for n in range(int(sys.argv[2])):
    os.makedirs(directory := f"{sys.argv[1]}/{n % 500}", exist_ok=True)
    open(f"{directory}/{n}", "wb").write(os.urandom(int(sys.argv[3])))
"""
# All starts run the same static program, so that only fumehood's part differs.
PROGRAM = ["--ro", "true:/true", "--", "/true"]


def make_image(name: str) -> None:
    with tarfile.open("layer.tar", "w") as layer:
        for n in range(FILES):
            member = tarfile.TarInfo(f"data/{n % 500}/{n}")
            member.size = SIZE
            layer.addfile(member, io.BytesIO(os.urandom(SIZE)))
    with open("layer.tar", "rb") as file:
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"]}
    os.mkdir(name)
    os.rename("layer.tar", f"{name}/layer.tar")
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    Path(name, "config").write_text(
        json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs})
    )
    Path(name, "manifest.json").write_text('[{"Config": "config", "Layers": ["layer.tar"]}]')


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def starts(kinds: dict[str, fumehood.Options]) -> None:
    times: dict[str, list[float]] = {kind: [] for kind in kinds}
    for _ in range(300):
        for kind, options in kinds.items():
            flags = [f"--{name.removesuffix('_snapshot')}={value}" for name, value in options.items()]
            times[kind].append(milliseconds(subprocess.check_call, [BINARY, "run", *flags, *PROGRAM]))
    print("start, median ms:", {kind: round(statistics.median(each), 2) for kind, each in times.items()})


def kilobytes_each(options: fumehood.Options) -> int:
    """The proportional memory of the fronts and the supervisors."""
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            box = stack.enter_context(fumehood.Sandbox(**{**options, "ro": "true:/true"}))
            box.run(["/true"], check=True)
        own = [pid for front in children(os.getpid()) for pid in (front, *children(front))]
        rollups = "".join(read(Path(f"/proc/{pid}/smaps_rollup")) for pid in own)
        return sum(map(int, re.findall(r"^Pss:\s*(\d+)", rollups, re.MULTILINE))) // 100


def forks(what: str, box: fumehood.Sandbox) -> None:
    times, opened = {}, []
    for round_, count in enumerate([0, 0, 1, 100, 1000, 10_000]):
        box.run(["python3", "-c", FILL, f"new{round_}", str(count), str(SIZE)], check=True)
        times[count] = round(milliseconds(lambda: opened.append(box.fork())))
    for fork in opened:
        fork.close()
    print(f"fork {what}, ms by new files:", times)


def main() -> None:
    subprocess.run(["cc", "-static", "-xc", "-", "-o", "true"], input=b"int main() {}", check=True)
    make_image("image")
    pull = milliseconds(subprocess.check_output, [BINARY, "image", "pull", "image"])
    with fumehood.Sandbox(disk="2G") as box:
        box.run(["python3", "-c", FILL, "data", str(FILES), str(SIZE)], check=True)
        print(f"pull {pull / 1000:.1f} s, snapshot {milliseconds(box.snapshot, 'snapshot') / 1000:.1f} s")
        forks("of the sandbox that made the snapshot", box)
    with fumehood.Sandbox(from_snapshot="snapshot") as box:
        forks("of one that started from it", box)
    kinds: dict[str, fumehood.Options] = {
        "empty": {},
        "image": {"image": "image"},
        "snapshot": {"from_snapshot": "snapshot"},
    }
    starts(kinds)
    if os.geteuid() != 0:
        print("memory was not measured, since only root may look into fumehood's processes")
        return
    print("each of 100 sandboxes, KB:", {kind: kilobytes_each(options) for kind, options in kinds.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, contextlib.chdir(directory):
        os.environ.update(XDG_CACHE_HOME=directory, FUMEHOOD_BINARY=BINARY)
        main()
