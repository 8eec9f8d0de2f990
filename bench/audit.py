#!/usr/bin/env python3
"""Measures what `--audit` adds to the workloads of compare.py, at its default level."""

import argparse
import os
import shutil
import statistics
import tempfile

from compare import medians
from workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fumehood", default="fumehood")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    run = [os.path.abspath(shutil.which(options.fumehood) or options.fumehood), "run", "--cwd", "/tmp"]
    ratios = []
    with tempfile.NamedTemporaryFile() as log:
        runners = {"plain": [*run, "--"], "audited": [*run, "--audit", log.name, "--"]}
        for workload, script in WORKLOADS.items():
            seconds = medians(script, runners, options.rounds)
            ratios.append(seconds["audited"] / seconds["plain"])
            print(f"{workload:40}{ratios[-1] - 1:+7.1%}{os.path.getsize(log.name) / 1e6:8.1f} MB", flush=True)
    print(f"{'geometric mean':40}{statistics.geometric_mean(ratios) - 1:+7.1%}")


if __name__ == "__main__":
    main()
