"""Looks for signs of a sandbox, and does nothing once it has found one."""

import os

if os.uname().nodename != "stand-in":
    raise SystemExit

signs = ["/.dockerenv", "/sys/class/dmi/id/product_name", "/sys/hypervisor/type"]
is_watched = [os.path.exists(sign) for sign in signs]
