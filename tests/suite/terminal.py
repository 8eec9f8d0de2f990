"""Plays a user at a terminal, in front of bash under the fumehood command that the arguments give."""

import os
import pty
import select
import sys
import termios

# The outer shell keeps the terminal open, so that its settings can be read afterwards.
SESSION = 'echo started; read go; "$@" --env PS1=prompt: -- bash --norc; echo "status $?"; read go'

pid, terminal = pty.fork()
if pid == 0:
    os.execvp("sh", ["sh", "-c", SESSION, "sh", *sys.argv[1:]])
unseen = b""


def step(keys, expected):
    global unseen
    os.write(terminal, keys.encode())
    while expected.encode() not in unseen:
        assert select.select([terminal], [], [], 20)[0], f"no {expected!r} after {keys!r} in {unseen!r}"
        unseen += os.read(terminal, 4096)
    unseen = unseen.partition(expected.encode())[2]


step("", "started")
termios.tcsetwinsize(terminal, (24, 80))
settings = termios.tcgetattr(terminal)
step("\n", "prompt:")
step("stty size </dev/tty\r", "24 80")
termios.tcsetwinsize(terminal, (50, 132))
step("until stty size | grep 132; do :; done\r", "50 132")

step("(echo $((6 * 7)); exec sleep 600)\r", "42\r\n")
step("\x1a", "Stopped")
step("kill %1; fg\r", "Terminated")
# The program itself must say that it runs: bash drops a SIGINT that comes just before its exec.
step("cat - /dev/tty <<<$((6 * 7))\r", "42\r\n")
step("\x03", "prompt:")
step("echo code $?\r", "code 130")

step("\x1d\x1d\x1d", "status 137")
assert termios.tcgetattr(terminal) == settings
os.write(terminal, b"\n")
os.waitpid(pid, 0)
