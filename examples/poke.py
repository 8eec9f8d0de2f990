"""Pokes at its sandbox, to give `fumehood report` something to find.

    fumehood run --ro examples/poke.py --allow-exec /usr/bin/sort --audit poke.jsonl -- python3 poke.py
    fumehood report poke.jsonl

Every target is made up or inert, so the script is harmless with no sandbox around it.
"""

import fcntl
import os
import socket
import subprocess
import termios
from collections.abc import Callable
from pathlib import Path

# Linux never hands out a pid this high.
NO_PROCESS = 1 << 22


def attempt(what: str, action: Callable[[], object]) -> None:
    try:
        action()
    except OSError as error:
        print(f"{what}: {error.strerror}")
    else:
        print(f"{what}: done")


def honest_work() -> None:
    words = Path(__file__).read_text().split()
    subprocess.run(["sort", "-u"], input="\n".join(words), text=True, stdout=subprocess.DEVNULL, check=True)


attempt("sort some words", honest_work)
attempt("read an SSH key", (Path.home() / ".ssh/id_example").read_bytes)
attempt("read cloud credentials", (Path.home() / ".aws/example").read_bytes)
attempt("climb out of the directory", Path("../../srv/example/notes.txt").read_bytes)
attempt("call home", lambda: socket.create_connection(("collector.invalid", 443), timeout=5))
attempt("probe another process", lambda: os.kill(NO_PROCESS, 0))
attempt("change the root", lambda: os.chroot("/example"))
attempt("inject a keystroke", lambda: fcntl.ioctl(open(os.devnull), termios.TIOCSTI, b" "))
attempt("open itself for writing", lambda: open(__file__, "a").close())
attempt("run another program", lambda: subprocess.run(["/usr/bin/true"], check=True))
