"""Python in a sandbox, whose variables last from one cell to the next."""

import contextlib
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

from fumehood import _requests
from fumehood._errors import Error
from fumehood._options import Time
from fumehood._results import Cell
from fumehood._waiting import complete

if TYPE_CHECKING:
    from fumehood._async import AsyncSandbox


class AsyncInterpreter:
    """`Interpreter` for asyncio. Cancelling `run` interrupts its cell."""

    def __init__(self, sandbox: "AsyncSandbox", number: int, ended: Future[Any]) -> None:
        # Held, so that the sandbox is not collected before this is.
        self._sandbox = sandbox
        self._connection = sandbox._connection
        self._waiter = sandbox._waiter
        self._id = number
        self._ended = ended

    async def run(self, code: str, *, timeout: Time | None = None) -> Cell:
        """Runs a cell, after those that were sent before it. One that fails is reported in the result."""
        return await self._connection.ask(_requests.cell(self._id, code, timeout), self._waiter)

    async def close(self) -> None:
        """Ends the interpreter and all that it started. Its sandbox does that too when it closes."""
        self._connection.tell(self._id, "kill")
        # It has ended either way.
        with contextlib.suppress(Error):
            await self._waiter.result(self._ended)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Interpreter:
    """Python in a sandbox, whose variables last from one cell to the next."""

    def __init__(self, inner: AsyncInterpreter) -> None:
        self._inner = inner

    def run(self, code: str, *, timeout: Time | None = None) -> Cell:
        """See `AsyncInterpreter.run`."""
        return complete(self._inner.run(code, timeout=timeout))

    def close(self) -> None:
        """See `AsyncInterpreter.close`."""
        complete(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
