"""Score untrusted patches as Ray tasks, each in a sandbox that starts from one snapshot of the project."""

import tempfile
from collections import Counter

import ray

import fumehood

PROJECT = {
    "total.py": "def total(line):\n    return 0\n",
    "main.py": "from total import total\nprint(total(input()))\n",
}
# The answers never enter the sandbox.
TESTS = {"1 2 3": "6", "-4 4": "0", "10": "10"}

NEW_LINES = {
    "right": "return sum(map(int, line.split()))",
    "ignores signs": "return sum(abs(int(word)) for word in line.split())",
    "crashes": "return sum(line.split())",
    "endless": "while True: pass",
    "greedy": "return [b'x' * (1 << 20) for _ in range(512)]",
    "vandal": "open('/usr/bin/answer', 'w')",
}
HUNK = "--- a/total.py\n+++ b/total.py\n@@ -1,2 +1,2 @@\n def total(line):\n-    return 0\n+    {}\n"
COPIES = 10


def set_up(snapshot: str) -> None:
    """The slow part, done once. With `image=`, this is where packages would be installed."""
    with fumehood.Sandbox() as box:
        for path, text in PROJECT.items():
            box.write(path, text)
        box.snapshot(snapshot)


def verdict(patched: fumehood.Sandbox, question: str, answer: str) -> str:
    # No test can leave anything behind for the next.
    with patched.fork() as box:
        result = box.run(["python3", "main.py"], input=question)
    if result.outcome != "exited":
        return result.outcome
    if result.returncode != 0:
        return "denied" if result.denials else "crashed"
    return "passed" if result.stdout.strip() == answer else "wrong"


def score(snapshot: str, name: str, patch: str) -> tuple[str, list[str], str]:
    with fumehood.Sandbox(from_snapshot=snapshot, timeout=2, memory="128M", max_output="1M") as box:
        box.run(["git", "apply"], input=patch, timeout=30, check=True)
        verdicts = [verdict(box, question, answer) for question, answer in TESTS.items()]
    return name, verdicts, ray.get_runtime_context().get_node_id()


def main() -> None:
    ray.init()
    task = ray.remote(score).options(scheduling_strategy="SPREAD")
    # Each node must have the snapshot at this path. On a real cluster, copy it or use a shared filesystem.
    with tempfile.TemporaryDirectory() as snapshot:
        set_up(snapshot)
        patches = [(name, HUNK.format(line)) for name, line in NEW_LINES.items()] * COPIES
        scores = ray.get([task.remote(snapshot, name, patch) for name, patch in patches])
    tally: dict[str, Counter[str]] = {name: Counter() for name in NEW_LINES}
    for name, verdicts, _ in scores:
        tally[name].update(verdicts)
    for name, counts in tally.items():
        print(f"{name:14} {dict(counts)}")
    print(f"{len(scores)} patches on {len({node for *_, node in scores})} node(s)")


if __name__ == "__main__":
    main()
