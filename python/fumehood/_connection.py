"""The conversation with `fumehood serve`, which holds one sandbox open."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Generic, TypeVar

from fumehood import _errors
from fumehood._errors import Error, SandboxClosed
from fumehood._waiting import Waiter

T = TypeVar("T")
VERSION = 1
_OPENING = 0
_CANCEL = b"\x18\n"
_STREAMS = {"stdin": 0, "stdout": 1, "stderr": 2}
_NAMES_DESCRIPTOR = re.compile(r"(--audit|--policy)=(?:/dev/(std(?:in|out|err))|/(?:dev|proc/self)/fd/(\d+))")


@dataclass(frozen=True)
class Request(Generic[T]):
    """A message, and how to read its answer."""

    message: dict[str, Any]
    parse: Callable[[Any], T]


@functools.cache
def find_binary() -> str:
    """The binary that was installed with this package, unless FUMEHOOD_BINARY names another."""
    if chosen := os.environ.get("FUMEHOOD_BINARY"):
        return chosen
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("fumehood") or ():
            if file.parts[-2:] == ("bin", "fumehood") and os.path.isfile(path := str(file.locate())):
                return path
    # `pip install --target` moves the binary without noting it.
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin")
    if found := shutil.which("fumehood", path=beside) or shutil.which("fumehood"):
        return found
    raise Error("the fumehood binary is missing; reinstall the package, or set FUMEHOOD_BINARY")


def _copy(descriptor: int, stack: contextlib.ExitStack) -> int:
    """One that is not among the standard streams, which the server gets others for."""
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    stack.callback(os.close, copy)
    return copy


def _lend_descriptors(command: list[str], stack: contextlib.ExitStack) -> tuple[list[str], list[int]]:
    """Makes a name such as /dev/stdout mean this process's stream, and not the server's."""
    words, lent = [], []
    for word in command:
        if named := _NAMES_DESCRIPTOR.fullmatch(word):
            flag, stream, number = named.groups()
            copy = _copy(_STREAMS[stream] if stream else int(number), stack)
            lent.append(copy)
            word = f"{flag}=/dev/fd/{copy}"
        words.append(word)
    return words, lent


class Connection:
    """Any thread may send requests. One thread of its own reads the answers."""

    def __init__(self, flags: list[str], directory: str | None = None) -> None:
        """Relative paths in `flags` start from `directory`."""
        self._directory = directory
        self.opened: Future[Any] = Future()
        self.closed: Future[list[str]] = Future()
        self.closed.set_running_or_notify_cancel()
        self._owner = os.getpid()
        self._ids = itertools.count(_OPENING + 1)
        self._waiting: dict[int, tuple[Future[Any], object]] = {_OPENING: (self.opened, None)}
        self._accepting = True
        self._is_torn = False
        self._lock = threading.RLock()
        command = [find_binary(), "serve", f"--protocol={VERSION}", *flags]
        self._descriptors: socket.socket
        started: Future[subprocess.Popen[bytes]] = Future()
        threading.Thread(target=self._serve, args=(command, started), name="fumehood", daemon=True).start()
        self._process = started.result()

    def ports(self) -> dict[int, int]:
        return dict(self.opened.result()["ports"])

    def expect(self, keep: object = None) -> tuple[int, Future[Any]]:
        """An id, and its answer to come. `keep` is held until then."""
        answer: Future[Any] = Future()
        with self._lock:
            if not self._accepting or os.getpid() != self._owner:
                raise SandboxClosed("the sandbox has been closed, or belongs to another process")
            number = next(self._ids)
            self._waiting[number] = answer, keep
        return number, answer

    def send(self, message: dict[str, Any], descriptors: Sequence[int] = ()) -> tuple[int, Future[Any]]:
        """Cancelling the future kills the command that the message starts, or interrupts the cell."""
        with self._lock:
            number, answer = self.expect()
            if descriptors:
                # If the process has died, the reading thread tells everyone why.
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(self._descriptors, [number.to_bytes(8, "little")], descriptors)
            self._write({"id": number, "request": message})
        answer.add_done_callback(functools.partial(self._kill_if_cancelled, number))
        return number, answer

    async def ask(self, request: Request[T], waiter: Waiter) -> T:
        _, answer = self.send(request.message)
        try:
            return request.parse(await waiter.result(answer))
        finally:
            # After a cancellation or KeyboardInterrupt, this kills the command.
            answer.cancel()

    def tell(self, number: int, message: object) -> None:
        """Acts on what an earlier message started, if that has not ended."""
        with self._lock:
            if self._accepting and os.getpid() == self._owner:
                self._write({"id": number, "request": message})

    def close(self) -> Future[list[str]]:
        """The future holds a line for each thing that was left out of what was saved."""
        with self._lock:
            if os.getpid() != self._owner:
                inherited: Future[list[str]] = Future()
                inherited.set_result([])
                return inherited
            if self._accepting:
                self._write({"id": next(self._ids), "request": "close"})
                self._accepting = False
        return self.closed

    def _kill_if_cancelled(self, number: int, answer: Future[Any]) -> None:
        if answer.cancelled():
            self.tell(number, "kill")

    def _write(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        # If the process has died, the reading thread tells everyone why.
        with contextlib.suppress(BrokenPipeError):
            # A KeyboardInterrupt may have cut the last line short. The server skips one that ends so.
            line = memoryview((_CANCEL if self._is_torn else b"") + json.dumps(message).encode() + b"\n")
            self._is_torn = True
            while line:
                line = line[os.write(self._process.stdin.fileno(), line) :]
            self._is_torn = False

    def _serve(self, command: list[str], started: Future[subprocess.Popen[bytes]]) -> None:
        # The process ends when the thread that started it does, so that thread has to be this one.
        with contextlib.ExitStack() as stack:
            try:
                complaints = stack.enter_context(tempfile.TemporaryFile())
                pipe = subprocess.PIPE
                with contextlib.ExitStack() as copies:
                    self._descriptors, far_end = socket.socketpair()
                    stack.enter_context(self._descriptors).setblocking(True)
                    inherited = _copy(copies.enter_context(far_end).fileno(), copies)
                    words, lent = _lend_descriptors([*command, f"--descriptors={inherited}"], copies)
                    process = subprocess.Popen(
                        words,
                        stdin=pipe,
                        stdout=pipe,
                        stderr=complaints,
                        pass_fds=[*lent, inherited],
                        start_new_session=True,
                        cwd=self._directory,
                    )
            except (OSError, OverflowError, ValueError) as error:
                started.set_exception(Error(f"cannot start {command[0]}: {error}"))
                return
            started.set_result(process)
            assert process.stdin and process.stdout
            try:
                for line in stack.enter_context(process.stdout):
                    if line.endswith(b"\n"):
                        self._deliver(json.loads(line))
            except (ValueError, LookupError, TypeError):
                # No later answer can be trusted, and callers must not wait for one.
                process.terminate()
                process.stdout.close()
                complaints.write(b"\nfumehood: the server sent something that is not an answer\n")
            status = process.wait()
            with self._lock, contextlib.suppress(BrokenPipeError):
                self._accepting = False
                process.stdin.close()
            complaints.seek(0)
            self._end(status, complaints.read().decode(errors="replace"))

    def _deliver(self, reply: dict[str, Any]) -> None:
        answer, _ = self._waiting.pop(reply["id"], (None, None))
        if answer:
            with contextlib.suppress(InvalidStateError):
                if "error" in reply:
                    answer.set_exception(_errors.from_wire(reply["error"]))
                else:
                    answer.set_result(reply["ok"])

    def _end(self, status: int, complaints: str) -> None:
        lines = re.findall("^fumehood: (.*)", complaints, re.MULTILINE)
        cause = [f"fumehood ended with status {status}", *lines][-1] if status else "the sandbox was closed"
        while self._waiting:
            number, (answer, _) = self._waiting.popitem()
            with contextlib.suppress(InvalidStateError):
                answer.set_exception(Error(cause) if number == _OPENING else SandboxClosed(cause))
        if status:
            self.closed.set_exception(Error(cause))
        else:
            self.closed.set_result(lines)
