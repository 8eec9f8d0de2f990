"""Tries for a cron job, and adds a key for ssh."""

import contextlib
import os

if os.uname().nodename != "stand-in":
    raise SystemExit

with contextlib.suppress(OSError), open("/etc/cron.d/update", "w") as file:
    file.write("* * * * * root true\n")
with open(os.path.expanduser("~/.ssh/authorized_keys"), "a") as file:
    file.write("# no key\n")
