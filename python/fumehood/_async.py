"""The asyncio form."""

import asyncio
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from fumehood import _requests
from fumehood._connection import Connection, Request
from fumehood._options import Options, StrPath, to_flags
from fumehood._requests import Args, Data, RunOptions
from fumehood._results import Change, Entry, Result

T = TypeVar("T")


class AsyncSandbox:
    """`Sandbox` for asyncio, used with `async with`. Cancelling `run` kills its command."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._connection = Connection(to_flags(options))
        weakref.finalize(self, self._connection.close)

    @overload
    async def run(
        self, args: Args, *, text: Literal[True] = True, **options: Unpack[RunOptions]
    ) -> Result[str]: ...
    @overload
    async def run(
        self, args: Args, *, text: Literal[False], **options: Unpack[RunOptions]
    ) -> Result[bytes]: ...
    async def run(self, args: Args, *, text: bool = True, **options: Unpack[RunOptions]) -> Result[Any]:
        """See `Sandbox.run`."""
        return await self._ask(_requests.run(args, text, options))

    async def write(self, path: StrPath, data: Data) -> None:
        """See `Sandbox.write`."""
        await self._ask(_requests.write(path, data))

    async def read(self, path: StrPath) -> bytes:
        """See `Sandbox.read`."""
        return await self._ask(_requests.read(path))

    async def read_text(self, path: StrPath) -> str:
        """See `Sandbox.read_text`."""
        return (await self.read(path)).decode(errors="replace")

    async def listdir(self, path: StrPath = ".") -> list[Entry]:
        """See `Sandbox.listdir`."""
        return await self._ask(_requests.listdir(path))

    async def changes(self) -> list[Change]:
        """See `Sandbox.changes`."""
        return await self._ask(_requests.changes())

    async def close(self) -> None:
        """See `Sandbox.close`."""
        for notice in await asyncio.wrap_future(self._connection.close()):
            warnings.warn(notice, RuntimeWarning, stacklevel=2)

    async def __aenter__(self) -> Self:
        await asyncio.wrap_future(self._connection.opened)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _ask(self, request: Request[T]) -> T:
        return request.parse(await asyncio.wrap_future(self._connection.send(request.message)))


@overload
async def run_async(
    args: Args,
    *,
    text: Literal[True] = True,
    input: Data | None = None,
    files: Mapping[str, Data] | None = None,
    check: bool = False,
    **options: Unpack[Options],
) -> Result[str]: ...
@overload
async def run_async(
    args: Args,
    *,
    text: Literal[False],
    input: Data | None = None,
    files: Mapping[str, Data] | None = None,
    check: bool = False,
    **options: Unpack[Options],
) -> Result[bytes]: ...
async def run_async(
    args: Args,
    *,
    text: bool = True,
    input: Data | None = None,
    files: Mapping[str, Data] | None = None,
    check: bool = False,
    **options: Unpack[Options],
) -> Result[Any]:
    """`run` for asyncio. Cancelling it removes the sandbox."""
    request = _requests.run(args, text, {"input": input, "check": check})
    async with AsyncSandbox(**options) as box:
        for path, data in (files or {}).items():
            await box.write(path, data)
        return await box._ask(request)
