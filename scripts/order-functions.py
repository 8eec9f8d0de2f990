#!/usr/bin/env python3
"""Writes build/hot-functions.txt, the functions of a short run, for the linker to keep together.

Run it as root on x86-64, with a fresh release build. It plants a breakpoint in every function of the front
and the supervisor, and takes each out when it is hit.
"""

import argparse
import ctypes
import os
import re
import signal
import subprocess
from pathlib import Path

LIST = Path(__file__).parent.parent / "build/hot-functions.txt"
BARE = "mkdir a; echo ready"
BUSY = "cp -r /usr/include/asm-generic a; tar -cf a.tar a; tar -xf a.tar; grep -r EINVAL a | wc; rm -r a"

TRACEME, PEEKUSER, POKEUSER, CONT, DETACH, SETOPTIONS, GETEVENTMSG = 0, 3, 6, 7, 17, 0x4200, 0x4201
FORK, VFORK, CLONE, EXEC = 1, 2, 3, 4
EVERY_THREAD, INSTRUCTION_POINTER, BREAKPOINT = 0x4000_0000, 128, b"\xcc"

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


class Program:
    """One exec of the binary, with its breakpoints."""

    def __init__(self, pid: int, functions: dict[int, str]) -> None:
        self.memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        base = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16)
        self.names = {base + offset: name for offset, name in functions.items()}
        self.code = {address: os.pread(self.memory, 1, address) for address in self.names}
        self.executed: set[str] = set()
        for address in self.names:
            os.pwrite(self.memory, BREAKPOINT, address)

    def take_hit(self, tid: int) -> bool:
        address = ptrace(PEEKUSER, tid, INSTRUCTION_POINTER, 0) - 1
        if address in self.names:
            self.executed.add(self.names[address])
            os.pwrite(self.memory, self.code[address], address)
            ptrace(POKEUSER, tid, INSTRUCTION_POINTER, address)
        return address in self.names

    def release_fork(self, pid: int) -> None:
        """The launcher must be free for the supervisor to trace."""
        with open(f"/proc/{pid}/mem", "wb", buffering=0) as memory:
            for address, byte in self.code.items():
                os.pwrite(memory.fileno(), byte, address)
        ptrace(DETACH, pid, 0, 0)


def executed(binary: str, functions: dict[int, str], script: str) -> list[set[str]]:
    """The functions of the front, and those of the supervisor."""
    command = [binary, "run", "--", "sh", "-c", script]
    front = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, preexec_fn=lambda: ptrace(TRACEME, 0, 0, 0)
    )
    os.waitpid(front.pid, 0)
    ptrace(SETOPTIONS, front.pid, 0, sum(1 << event for event in (FORK, VFORK, CLONE, EXEC)))
    programs, early = [Program(front.pid, functions)], set()
    ptrace(CONT, front.pid, 0, 0)
    while True:
        tid, status = os.waitpid(-1, EVERY_THREAD)
        if not os.WIFSTOPPED(status):
            if tid != front.pid:
                continue
            if status != 0:
                raise SystemExit(f"the run ended with wait status {status}")
            return [program.executed for program in programs]
        stop, event = os.WSTOPSIG(status), status >> 16
        if event == EXEC:
            programs.append(Program(tid, functions))
        elif event:
            # A new thread's first stop can come before its parent's report, or after.
            child = ctypes.c_long()
            ptrace(GETEVENTMSG, tid, 0, ctypes.addressof(child))
            if child.value not in early:
                os.waitpid(child.value, EVERY_THREAD)
            if event == FORK:
                programs[-1].release_fork(child.value)
            else:
                ptrace(CONT, child.value, 0, 0)
        elif stop == signal.SIGSTOP:
            early.add(tid)
            continue
        is_ours = event or stop == signal.SIGTRAP and any(program.take_hit(tid) for program in programs)
        ptrace(CONT, tid, 0, 0 if is_ours else stop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    binary = parser.parse_args().binary
    table = subprocess.run(["nm", binary], check=True, capture_output=True, text=True).stdout
    symbols = re.findall(r"^(\w+) [tT] ((?:_ZN|_R)\S+)$", table, re.MULTILINE)
    functions = {int(address, 16): symbol for address, symbol in symbols}

    (front, supervisor), (_, busy) = (executed(binary, functions, script) for script in (BARE, BUSY))
    # In this order each process uses one unbroken stretch.
    groups = [front - supervisor, front & supervisor, supervisor - front, busy - supervisor - front]
    LIST.write_text("".join(f"{symbol}\n" for group in groups for symbol in sorted(group)))
    print(f"{sum(map(len, groups))} of {len(functions)} functions were executed")


if __name__ == "__main__":
    main()
