"""Gives the profile on standard input to libseccomp, as a container runtime would, and prints its BPF."""

import json
import sys

import seccomp


def action(name: str, errno: int) -> int:
    return (
        seccomp.ERRNO(errno) if name == "SCMP_ACT_ERRNO" else getattr(seccomp, name.removeprefix("SCMP_ACT_"))
    )


profile = json.load(sys.stdin)
loaded = seccomp.SyscallFilter(action(profile["defaultAction"], profile.get("defaultErrnoRet", 1)))
for rule in profile["syscalls"]:
    comparisons = [
        seccomp.Arg(
            c["index"], getattr(seccomp, c["op"].removeprefix("SCMP_CMP_")), c["value"], c["valueTwo"]
        )
        for c in rule.get("args", [])
    ]
    for name in rule["names"]:
        # Runtimes pass over the calls that are newer than their libseccomp.
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            loaded.add_rule(action(rule["action"], rule.get("errnoRet", 1)), name, *comparisons)
loaded.export_bpf(sys.stdout)
