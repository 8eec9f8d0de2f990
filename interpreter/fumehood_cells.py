"""Runs cells in one namespace. It is part of the guest, and fumehood trusts nothing that it says.

src/api/interpreter/wire.rs describes the messages. This needs Python 3.8. It starts no thread, so a cell
may fork.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import io
import json
import linecache
import os
import select
import signal
import sys
import traceback
import types

import fumehood_display
import fumehood_pools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_TEXT = 1 << 20
# With its header, a frame is written to a pipe in one piece.
MAX_FRAME = 4000
CO_COROUTINE = 0x80


class Wire:
    """Keeps copies of the standard streams, since a cell may close or replace them."""

    def __init__(self, marker: str) -> None:
        self.marker = b"\0" + marker.encode()
        self.requests, self.stdout, self.stderr = (os.dup(stream) for stream in range(3))
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.poller = select.poll()
        self.poller.register(self.requests, select.POLLIN)

    def receive(self) -> Any:
        while self.read(1) != b"R":
            pass
        return json.loads(self.read(int(self.read(16), 16)))

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += os.read(self.requests, size - len(data)) or sys.exit()
        return bytes(data)

    def is_interrupted(self) -> bool:
        return bool(self.poller.poll(0))

    def answer(self, answer: object) -> None:
        text, end = json.dumps(answer).encode(), self.marker + b"0000"
        # A program that a cell ran may have changed this for all who share the pipe.
        os.set_blocking(self.stdout, True)
        os.set_blocking(self.stderr, True)
        os.write(self.stderr, end)
        for start in range(0, len(text), MAX_FRAME):
            part = text[start : start + MAX_FRAME]
            is_last = start + MAX_FRAME >= len(text)
            os.write(self.stdout, b"%s%04x%s%s" % (self.marker, len(part), part, end if is_last else b""))


class Interpreter:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.pid = os.getpid()
        self.count = 0
        self.flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.is_running = False
        self.loop: Any = None
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        self.namespace = vars(main)
        self.namespace["__builtins__"] = builtins

    def serve(self) -> None:
        os.register_at_fork(after_in_child=self.after_fork)
        self.wire.answer({})
        while True:
            answer = self.run(**self.wire.receive())
            for stream in sys.stdout, sys.stderr:
                try:
                    stream.flush()
                except (AttributeError, OSError, ValueError):
                    continue
            if os.getpid() != self.pid:
                # A child that the cell forked has run to the cell's end, as it would to a script's.
                os.write(2, (answer["error"] or "").encode())
                os._exit(answer["status"])
            self.wire.answer({**answer, "images": fumehood_display.take_images()})

    def after_fork(self) -> None:
        if signal.getsignal(signal.SIGINT) == self.interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt(self, *_signal: object) -> None:
        # A signal that was meant for an earlier cell finds no request to interrupt.
        if self.is_running and self.wire.is_interrupted():
            raise KeyboardInterrupt

    def run(self, code: str, stdin: str) -> dict[str, Any]:
        self.count += 1
        sys.stdin = io.TextIOWrapper(io.BytesIO(stdin.encode()), encoding="utf-8")
        signal.signal(signal.SIGINT, self.interrupt)
        value = failure = None
        try:
            try:
                self.is_running = True
                self.interrupt()
                fumehood_pools.begin_cell()
                value = self.present(self.execute(code))
            finally:
                try:
                    fumehood_display.show_figures()
                finally:
                    self.is_running = False
        except BaseException as error:
            failure = error
        status = int(failure is not None)
        if isinstance(failure, SystemExit) and isinstance(failure.code or 0, int):
            status = int(failure.code or 0)
        return {
            "value": value,
            "error": describe(failure) if failure is not None and status else None,
            "status": status,
        }

    def execute(self, code: str) -> object:
        """Returns the value of the last statement, if that is an expression."""
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, io.StringIO(code, None).readlines(), name)
        tree = ast.parse(code.lstrip("\ufeff"), name)
        last = tree.body[-1] if tree.body else None
        parts: list[tuple[Any, str]] = [(tree, "exec")]
        if isinstance(last, ast.Expr):
            tree.body.pop()
            parts.append((ast.Expression(last.value), "eval"))
        codes = []
        for part, mode in parts:
            codes.append(compile(part, name, mode, self.flags, dont_inherit=True))
            self.flags |= codes[-1].co_flags & __future__.annotations.compiler_flag
        if any(compiled.co_flags & CO_COROUTINE for compiled in codes):
            return self.wait_for(self.evaluate_in_loop(codes))
        return [eval(compiled, self.namespace) for compiled in codes][-1]

    async def evaluate_in_loop(self, codes: list[types.CodeType]) -> object:
        for compiled in codes:
            value = eval(compiled, self.namespace)
            if compiled.co_flags & CO_COROUTINE:
                value = await value
        return value

    def wait_for(self, coroutine: Any) -> object:
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def present(self, value: object) -> str | None:
        if value is None:
            return None
        vars(builtins)["_"] = value
        fumehood_display.show(value)
        return bounded(repr(value))


def describe(error: BaseException) -> str:
    """The traceback, without this interpreter's own frames."""
    report = traceback.TracebackException.from_exception(error)
    own = ("fumehood_", ast.__file__)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)]
    return bounded("".join(report.format()))


def bounded(text: str) -> str:
    if len(text) > MAX_TEXT:
        cut = len(text) - MAX_TEXT
        text = f"{text[: MAX_TEXT // 2]}\n[{cut} characters cut]\n{text[-MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def main() -> None:
    wire = Wire(sys.argv.pop())
    fumehood_display.install()
    fumehood_pools.install()
    Interpreter(wire).serve()
