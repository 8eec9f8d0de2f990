"""The caller's ends of a process's pipes."""

import codecs
import contextlib
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from typing import Any, AnyStr, Generic

from fumehood._errors import Error
from fumehood._requests import Data
from fumehood._waiting import NEVER, Deadline, Waiter, complete

_CHUNK = 64 << 10
_MAX_HELD = 256 << 20


class _End:
    def __init__(self, descriptor: int, waiter: Waiter) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._waiter = waiter
        self._release = weakref.finalize(self, os.close, descriptor)

    def fileno(self) -> int:
        if not self._release.alive:
            raise ValueError("the stream is closed")
        return self._descriptor


class AsyncReader(_End, Generic[AnyStr]):
    """An output of a process. A read that times out raises TimeoutError, and loses nothing."""

    def __init__(self, descriptor: int, waiter: Waiter, text: bool) -> None:
        super().__init__(descriptor, waiter)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace") if text else None
        self._empty: Any = "" if text else b""
        self._newline: Any = "\n" if text else b"\n"
        # Read from the pipe and not yet returned: `_front` from `_start` on, and then the parts.
        self._front: AnyStr = self._empty
        self._start = 0
        self._parts: list[AnyStr] = []
        self._held = 0
        self._has_ended = False

    async def read(self, size: int | None = -1, *, timeout: float | None = None) -> AnyStr:
        """Waits for some output and returns up to `size` of it, or without a size, all up to the end."""
        most = -1 if size is None else size
        await self._fill_until(lambda: most >= 0 and self._held >= min(most, 1), timeout)
        return self._take(most if most >= 0 else self._held)

    async def readline(self, *, timeout: float | None = None) -> AnyStr:
        """The next line with its newline. It is empty only at the end."""
        if not self._length_of_line():
            await self._fill_until(lambda: any(self._newline in part for part in self._parts[-1:]), timeout)
        return self._take(self._length_of_line() or self._held)

    async def __aiter__(self) -> AsyncIterator[AnyStr]:
        while line := await self.readline():
            yield line

    def close(self) -> None:
        """The process gets SIGPIPE if it writes more."""
        self._has_ended = True
        self._release()

    async def _fill_until(self, is_enough: Callable[[], bool], timeout: float | None) -> None:
        deadline = Deadline(timeout)
        while not self._has_ended and not is_enough():
            is_late = deadline.left() == 0
            if not is_late:
                await self._waiter.ready([self._descriptor], [], deadline)
            self._fill()
            if is_late and not self._has_ended and not is_enough():
                raise TimeoutError

    def _fill(self) -> AnyStr:
        """Reads once without waiting, and returns what is new."""
        if self._held > _MAX_HELD:
            raise Error(f"the output is longer than {_MAX_HELD >> 20} MiB; read it in parts")
        try:
            data = b"" if self._has_ended else os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return self._join([])
        self._has_ended = not data
        part: Any = self._decoder.decode(data, self._has_ended) if self._decoder else data
        self._parts += [part] if part else []
        self._held += len(part)
        return self._join([part])

    def _join(self, parts: list[AnyStr]) -> AnyStr:
        joined: AnyStr = self._empty.join(parts)
        return joined

    def _merge(self) -> None:
        if self._parts:
            self._front, self._start = self._front[self._start :] + self._join(self._parts), 0
            self._parts.clear()

    def _length_of_line(self) -> int:
        """0 if there is no whole line."""
        self._merge()
        return max(0, self._front.find(self._newline, self._start) + 1 - self._start)

    def _take(self, size: int) -> AnyStr:
        self._merge()
        taken = self._front[self._start : self._start + size]
        self._start, self._held = self._start + len(taken), self._held - len(taken)
        if not self._held:
            self._front, self._start = self._empty, 0
        return taken


class AsyncWriter(_End):
    """A process's standard input, used as asyncio's StreamWriter is."""

    def __init__(self, descriptor: int, waiter: Waiter) -> None:
        super().__init__(descriptor, waiter)
        self._unsent = bytearray()
        self._sending: Future[None] | None = None
        self._is_closing = False

    def write(self, data: Data) -> int:
        """Sends text as UTF-8. Raises BrokenPipeError once the process has ended."""
        self._queue(data)
        if self._awaits_sender():
            self._send()
            self._sending = self._waiter.start(self._send_all()) if self._unsent else None
        return len(data)

    async def drain(self) -> None:
        """Waits until the pipe has taken all that was written."""
        if self._sending:
            await self._waiter.result(self._sending)

    def close(self) -> None:
        """Ends the input after what has been written."""
        self._is_closing = True
        if not self._unsent:
            self._release()

    def _awaits_sender(self) -> bool:
        return bool(self._unsent) and (self._sending is None or self._sending.done())

    def _queue(self, data: Data) -> None:
        if self._is_closing:
            raise ValueError("the stream is closed")
        self._unsent += data.encode() if isinstance(data, str) else data

    def _send(self) -> None:
        """Writes once without waiting."""
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: os.write(self._descriptor, self._unsent) if self._unsent else 0]
        except BrokenPipeError:
            self._unsent.clear()
            raise
        finally:
            if self._is_closing:
                self.close()

    async def _send_all(self) -> None:
        while self._unsent:
            await self._waiter.ready([], [self._descriptor], NEVER)
            self._send()


class Reader(Generic[AnyStr]):
    """An output of a process. A read that times out raises TimeoutError, and loses nothing."""

    def __init__(self, inner: AsyncReader[AnyStr]) -> None:
        self._inner: AsyncReader[AnyStr] = inner
        self.fileno = inner.fileno
        self.close = inner.close

    def read(self, size: int | None = -1, *, timeout: float | None = None) -> AnyStr:
        """Waits for some output and returns up to `size` of it, or without a size, all up to the end."""
        return complete(self._inner.read(size, timeout=timeout))

    def readline(self, *, timeout: float | None = None) -> AnyStr:
        """The next line with its newline. It is empty only at the end."""
        return complete(self._inner.readline(timeout=timeout))

    def readlines(self) -> list[AnyStr]:
        return list(self)

    def __iter__(self) -> Iterator[AnyStr]:
        return self

    def __next__(self) -> AnyStr:
        if line := self.readline():
            return line
        raise StopIteration


class Writer:
    """A process's standard input. A write returns once the pipe has taken all of it."""

    def __init__(self, inner: AsyncWriter) -> None:
        self.write = inner.write
        self.fileno = inner.fileno
        self.close = inner.close

    def flush(self) -> None:
        """Nothing is buffered."""
