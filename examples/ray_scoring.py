"""Score untrusted solutions to an exercise as Ray tasks, with a sandbox for each test."""

from collections import Counter

import ray

import fumehood

# The exercise: print the sum of the numbers on a line. The answers never enter the sandbox.
TESTS = {"1 2 3": "6", "-4 4": "0", "10": "10"}

SOLUTIONS = {
    "right": "print(sum(map(int, input().split())))",
    "ignores signs": "print(sum(abs(int(word)) for word in input().split()))",
    "crashes": "print(sum(input().split()))",
    "endless": "import time\nwhile True: time.sleep(1)",
    "greedy": "hoard = [b'x' * (1 << 20) for _ in range(512)]",
    "vandal": "open('/usr/bin/answer', 'w')",
}
COPIES = 10


def verdict(code: str, question: str, answer: str) -> str:
    result = fumehood.run(["python3", "-c", code], input=question, timeout=2, memory="128M", max_output="1M")
    if result.outcome != "exited":
        return result.outcome
    if result.returncode != 0:
        return "denied" if result.denials else "crashed"
    return "passed" if result.stdout.strip() == answer else "wrong"


def score(name: str, code: str) -> tuple[str, list[str], str]:
    verdicts = [verdict(code, question, answer) for question, answer in TESTS.items()]
    return name, verdicts, ray.get_runtime_context().get_node_id()


def main() -> None:
    ray.init()
    task = ray.remote(score).options(scheduling_strategy="SPREAD")
    scores = ray.get([task.remote(name, code) for name, code in SOLUTIONS.items() for _ in range(COPIES)])
    tally: dict[str, Counter[str]] = {name: Counter() for name in SOLUTIONS}
    for name, verdicts, _ in scores:
        tally[name].update(verdicts)
    for name, counts in tally.items():
        print(f"{name:14} {dict(counts)}")
    print(f"{len(scores)} solutions on {len({node for *_, node in scores})} node(s)")


if __name__ == "__main__":
    main()
