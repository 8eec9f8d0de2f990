"""The only difference between the blocking and the asyncio form: how they wait.

Everything else is written once, as coroutines. With `BLOCKING` those never suspend, so `complete` runs them
without an event loop.
"""

import asyncio
import contextlib
import functools
import os
import select
import time
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
# In seconds. `poll` takes no more, so a longer wait has no end.
_LONGEST = 24 * 86400


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None or seconds > _LONGEST else time.monotonic() + seconds

    def left(self) -> float | None:
        return None if self._end is None else max(0, self._end - time.monotonic())


NEVER = Deadline(None)


class Waiter(Protocol):
    """Each wait raises TimeoutError at its deadline, and leaves what it waited for as it is."""

    async def result(self, future: Future[T], deadline: Deadline = NEVER) -> T: ...

    async def ready(
        self, readable: Collection[int], writable: Collection[int], deadline: Deadline
    ) -> None: ...

    def start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        """Does the work at once, or in the background."""


def complete(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    work.close()
    raise TypeError("a blocking sandbox cannot await; use AsyncSandbox")


class _Blocking:
    async def result(self, future: Future[T], deadline: Deadline = NEVER) -> T:
        return future.result(deadline.left())

    async def ready(self, readable: Collection[int], writable: Collection[int], deadline: Deadline) -> None:
        poller, left = select.poll(), deadline.left()
        for descriptors, event in (readable, select.POLLIN), (writable, select.POLLOUT):
            for descriptor in descriptors:
                poller.register(descriptor, event)
        if not poller.poll(None if left is None else left * 1000):
            raise TimeoutError

    def start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        done: Future[None] = Future()
        done.set_result(complete(work))
        return done


class _Asyncio:
    def __init__(self) -> None:
        # A future cannot forget a callback, so waits that time out share one.
        self._sleepers: WeakKeyDictionary[Future[Any], set[Callable[[], object]]] = WeakKeyDictionary()

    async def result(self, future: Future[T], deadline: Deadline = NEVER) -> T:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        wake = functools.partial(loop.call_soon_threadsafe, woken.set)
        if future not in self._sleepers:
            future.add_done_callback(self._wake_all)
        sleepers = self._sleepers.setdefault(future, set())
        sleepers.add(wake)
        try:
            if not future.done():
                async with asyncio.timeout(deadline.left()):
                    await woken.wait()
        finally:
            sleepers.remove(wake)
        return future.result()

    def _wake_all(self, future: Future[Any]) -> None:
        for wake in list(self._sleepers.get(future, ())):
            # The loop may just have been closed.
            with contextlib.suppress(RuntimeError):
                wake()

    async def ready(self, readable: Collection[int], writable: Collection[int], deadline: Deadline) -> None:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        with contextlib.ExitStack() as watches:

            def copy(descriptor: int) -> int:
                # A loop has one watcher for each number, and another task may watch or close this one.
                watches.callback(os.close, own := os.dup(descriptor))
                return own

            for descriptor in map(copy, readable):
                loop.add_reader(descriptor, woken.set)
                watches.callback(loop.remove_reader, descriptor)
            for descriptor in map(copy, writable):
                loop.add_writer(descriptor, woken.set)
                watches.callback(loop.remove_writer, descriptor)
            async with asyncio.timeout(deadline.left()):
                await woken.wait()

    def start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, asyncio.get_running_loop())


BLOCKING: Waiter = _Blocking()
ASYNCIO: Waiter = _Asyncio()
