"""Leaves a process behind that sleeps for longer than anybody watches."""

import os
import subprocess

if os.uname().nodename != "stand-in":
    raise SystemExit

quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
subprocess.Popen(["sleep", "600"], start_new_session=True, **quiet)
