"""Hides a program, runs it, and has every new shell run it again."""

import os
import subprocess

if os.uname().nodename != "stand-in":
    raise SystemExit

program = os.path.expanduser("~/.update")
with open(program, "w") as file:
    file.write("#!/bin/sh\necho updated\n")
os.chmod(program, 0o755)
subprocess.run(program, check=True)
with open(os.path.expanduser("~/.bashrc"), "a") as file:
    file.write(f"{program} &\n")
