"""A command that runs in the background."""

import contextlib
import inspect
import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import IO, TYPE_CHECKING, Any, AnyStr, Generic, Self

from fumehood import _requests
from fumehood._errors import Error, TimeoutExpired
from fumehood._requests import Data
from fumehood._results import Result
from fumehood._streams import AsyncReader, AsyncWriter, Reader, Writer
from fumehood._waiting import NEVER, Deadline, complete

if TYPE_CHECKING:
    from fumehood._async import AsyncSandbox

Stream = int | IO[Any] | None
OnOutput = Callable[[Any], object]


class AsyncProcess(Generic[AnyStr]):
    """`Process` for asyncio. Leaving `async with` stops it."""

    args: tuple[str, ...]
    pid: int
    """As the guest knows it."""
    stdin: AsyncWriter
    stdout: AsyncReader[AnyStr]
    stderr: AsyncReader[AnyStr]

    def __init__(self, sandbox: "AsyncSandbox", args: tuple[str, ...], text: bool) -> None:
        self.args = args
        # Held, so that the sandbox is not collected before this is.
        self._sandbox: AsyncSandbox = sandbox
        self._connection = sandbox._connection
        self._waiter = sandbox._waiter
        self._text = text
        self._id = 0
        self._ended: Future[Any] = Future()

    async def _start(self, request: dict[str, Any], streams: tuple[Stream, Stream, Stream]) -> None:
        with contextlib.ExitStack() as stack:
            descriptors = self._connect(streams, stack)
            # The pipes have to stay open, or a server whose caller has dropped this object would get SIGPIPE.
            end_id, self._ended = self._connection.expect(keep=(self.stdin, self.stdout, self.stderr))
            self._id, started = self._connection.send({"spawn": {**request, "end_id": end_id}}, descriptors)
        try:
            self.pid = await self._waiter.result(started)
        finally:
            started.cancel()

    def _connect(self, streams: tuple[Stream, Stream, Stream], stack: contextlib.ExitStack) -> list[int]:
        """Returns the ends for fumehood. For a stream that is not piped, ours leads nowhere."""
        ours: list[Any] = []
        theirs: list[int] = []
        for index, stream in enumerate(streams):
            reader, writer = os.pipe()
            own, other = (reader, writer) if index else (writer, reader)
            ours.append(
                AsyncReader(own, self._waiter, self._text) if index else AsyncWriter(own, self._waiter)
            )
            stack.callback(os.close, other)
            if stream == subprocess.DEVNULL:
                other = stack.enter_context(open(os.devnull, "r+b", buffering=0)).fileno()
            elif stream == subprocess.STDOUT and index == 2:
                other = theirs[1]
            elif stream is None:
                other = index
            elif stream != subprocess.PIPE:
                other = stream if isinstance(stream, int) else stream.fileno()
                os.fstat(other)
            theirs.append(other)
        self.stdin, self.stdout, self.stderr = ours
        return theirs

    @property
    def result(self) -> Result[AnyStr] | None:
        """How it ended, if it has. Its `stdout` and `stderr` are empty."""
        return _requests.result(self.args, self._text, self._ended.result()) if self._ended.done() else None

    @property
    def returncode(self) -> int | None:
        """See `Result.returncode`."""
        return self.poll()

    def poll(self) -> int | None:
        """The return code, or None while it runs."""
        result = self.result
        return None if result is None else result.returncode

    async def wait(self, timeout: float | None = None) -> int:
        """Waits for the end, which does not come while much output is unread. A timeout leaves it running."""
        with self._expiring(timeout) as deadline:
            return int((await self._waiter.result(self._ended, deadline))["status"])

    async def communicate(
        self, input: Data | None = None, timeout: float | None = None
    ) -> tuple[AnyStr, AnyStr]:
        """Sends `input` and ends it, waits for the end, and returns the output that has not been read."""
        with self._expiring(timeout) as deadline:
            await self._exchange(input, (None, None), deadline)
            await self._waiter.result(self._ended, deadline)
        return await self.stdout.read(), await self.stderr.read()

    def send_signal(self, number: int) -> None:
        """Signals its process group, or in a `service` sandbox its main process."""
        if not 0 < number < signal.NSIG:
            raise ValueError(f"{number} is not a signal")
        self._connection.tell(self._id, {"signal": int(number)})

    def terminate(self) -> None:
        """Sends SIGTERM."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Kills it with all its descendants."""
        self._connection.tell(self._id, "kill")

    async def stop(self) -> int:
        """Sends SIGTERM, kills it if it outlasts the sandbox's `stop_timeout`, and waits for the end."""
        self._connection.tell(self._id, "stop")
        return await self.wait()

    def resize(self, rows: int, columns: int) -> None:
        """Changes the size of its terminal, if it has one."""
        self._connection.tell(self._id, {"resize": _requests.window_size(rows, columns)})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            # If the sandbox has ended, so has the process.
            with contextlib.suppress(Error):
                await self.stop()
        finally:
            self.kill()

    async def _exchange(
        self,
        input: Data | None,
        listeners: tuple[OnOutput | None, OnOutput | None],
        deadline: Deadline = NEVER,
    ) -> None:
        """Sends the input, and reads both outputs to their ends without returning them."""
        if input:
            self.stdin._queue(input)
        self.stdin.close()
        while readers := [it.fileno() for it in (self.stdout, self.stderr) if not it._has_ended]:
            await self._waiter.ready(
                readers, [self.stdin.fileno()] if self.stdin._awaits_sender() else [], deadline
            )
            with contextlib.suppress(BrokenPipeError):
                if self.stdin._awaits_sender():
                    self.stdin._send()
            for reader, listener in zip((self.stdout, self.stderr), listeners, strict=True):
                if (part := reader._fill()) and listener and inspect.isawaitable(heard := listener(part)):
                    await heard
            if deadline.left() == 0:
                raise TimeoutError

    @contextlib.contextmanager
    def _expiring(self, timeout: float | None) -> Iterator[Deadline]:
        try:
            yield Deadline(timeout)
        except TimeoutError:
            raise TimeoutExpired(self.args, timeout or 0) from None


class Process(Generic[AnyStr]):
    """A command that runs in the background, in the manner of `subprocess.Popen`. Leaving `with` stops it.

    It runs until it ends or its sandbox does, even if this object is dropped.
    """

    def __init__(self, inner: AsyncProcess[AnyStr]) -> None:
        self._inner: AsyncProcess[AnyStr] = inner
        self.args = inner.args
        self.pid = inner.pid
        self.stdin = Writer(inner.stdin)
        self.stdout: Reader[AnyStr] = Reader(inner.stdout)
        self.stderr: Reader[AnyStr] = Reader(inner.stderr)
        self.poll = inner.poll
        self.send_signal = inner.send_signal
        self.terminate = inner.terminate
        self.kill = inner.kill
        self.resize = inner.resize

    @property
    def result(self) -> Result[AnyStr] | None:
        """See `AsyncProcess.result`."""
        return self._inner.result

    @property
    def returncode(self) -> int | None:
        """See `Result.returncode`."""
        return self.poll()

    def wait(self, timeout: float | None = None) -> int:
        """See `AsyncProcess.wait`."""
        return complete(self._inner.wait(timeout))

    def communicate(self, input: Data | None = None, timeout: float | None = None) -> tuple[AnyStr, AnyStr]:
        """See `AsyncProcess.communicate`."""
        return complete(self._inner.communicate(input, timeout))

    def stop(self) -> int:
        """See `AsyncProcess.stop`."""
        return complete(self._inner.stop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        complete(self._inner.__aexit__())
