"""Runs a program that never has a name."""

import os
import subprocess

if os.uname().nodename != "stand-in":
    raise SystemExit

descriptor = os.memfd_create("update")
with open("/usr/bin/true", "rb") as program:
    os.write(descriptor, program.read())
subprocess.run(f"/proc/self/fd/{descriptor}", pass_fds=[descriptor], check=True)
