"""An open sandbox. This is the asyncio form, and also all that the blocking form does."""

import dataclasses
import os
import subprocess
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, TypeVar, Unpack, cast, overload

from fumehood import _requests
from fumehood._connection import Connection, Request
from fumehood._errors import Error
from fumehood._interpreter import AsyncInterpreter
from fumehood._options import Options, StrPath, Words, to_flags
from fumehood._process import AsyncProcess
from fumehood._requests import Args, Data, RunOptions, SpawnOptions
from fumehood._results import Change, Entry, Result
from fumehood._waiting import ASYNCIO

T = TypeVar("T")


def _working_directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


class AsyncSandbox:
    """`Sandbox` for asyncio, used with `async with`. Cancelling `run` kills its command."""

    _waiter = ASYNCIO
    # What has replaced the rules of the options.
    _network: Request[None] | None = None

    def __init__(self, **options: Unpack[Options]) -> None:
        self._flags = to_flags(options)
        self._directory = _working_directory()
        self._connect(Connection(self._flags))

    def _connect(self, connection: Connection) -> None:
        self._connection = connection
        weakref.finalize(self, connection.close)

    @classmethod
    def _with_flag(cls, flag: str, flags: list[str], directory: str | None) -> Self:
        """A sandbox with one more flag, which its own forks do not get."""
        box = cls.__new__(cls)
        box._flags, box._directory = flags, directory
        box._connect(Connection([*flags, flag], directory))
        return box

    @property
    def ports(self) -> dict[int, int]:
        """The host's port for each published port of the guest's."""
        return self._connection.ports()

    @overload
    async def run(
        self, args: Args, *, text: Literal[True] = True, **options: Unpack[RunOptions]
    ) -> Result[str]: ...
    @overload
    async def run(
        self, args: Args, *, text: Literal[False], **options: Unpack[RunOptions]
    ) -> Result[bytes]: ...
    async def run(self, args: Args, *, text: bool = True, **options: Unpack[RunOptions]) -> Result[Any]:
        """Runs a command to its end. What it leaves running is killed."""
        words = _requests.words(args, options, RunOptions)
        if options.get("on_stdout") or options.get("on_stderr"):
            result = await self._run_live(words, text, options)
        else:
            result = await self._ask(_requests.run(words, text, options))
        if options.get("check"):
            result.check_returncode()
        return result

    @overload
    async def spawn(
        self, args: Args, *, text: Literal[True] = True, **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[str]: ...
    @overload
    async def spawn(
        self, args: Args, *, text: Literal[False], **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[bytes]: ...
    async def spawn(
        self, args: Args, *, text: bool = True, **options: Unpack[SpawnOptions]
    ) -> AsyncProcess[Any]:
        """Starts a command, and returns once it runs. Its streams are pipes unless given."""
        process: AsyncProcess[Any] = AsyncProcess(self, _requests.words(args, options, SpawnOptions), text)
        pipe = subprocess.PIPE
        streams = options.get("stdin", pipe), options.get("stdout", pipe), options.get("stderr", pipe)
        await process._start(
            _requests.spawn(process.args, options, options.get("pty", False), False), streams
        )
        return process

    async def interpreter(
        self, python: StrPath = "python3", *, cwd: StrPath | None = None, env: Mapping[str, str] | None = None
    ) -> AsyncInterpreter:
        """Starts the guest's Python, 3.8 or later, as an interpreter whose variables last."""
        job = _requests.job([os.fsdecode(python)], {"cwd": cwd, "env": env})
        end_id, ended = self._connection.expect()
        number, started = self._connection.send({"interpreter": {"python": job, "end_id": end_id}})
        try:
            await self._waiter.result(started)
        finally:
            started.cancel()
        return AsyncInterpreter(self, number, ended)

    async def write(self, path: StrPath, data: Data) -> None:
        """Puts a file in the sandbox, making its directories."""
        await self._ask(_requests.write(path, data))

    async def read(self, path: StrPath) -> bytes:
        """Gets a file of at most 256 MiB."""
        return await self._ask(_requests.read(path))

    async def read_text(self, path: StrPath) -> str:
        """Gets a file as UTF-8, with U+FFFD for what is not."""
        return (await self.read(path)).decode(errors="replace")

    async def listdir(self, path: StrPath = ".") -> list[Entry]:
        """Lists a directory, sorted by name."""
        return await self._ask(_requests.listdir(path))

    async def changes(self) -> list[Change]:
        """Lists what has been changed in `cow` mounts, or since the image or snapshot."""
        return await self._ask(_requests.changes())

    async def set_network(
        self,
        *,
        allow_net: Words | None = None,
        deny_net: Words | None = None,
        allow_http: Words | None = None,
    ) -> None:
        """Replaces all the network's rules, and closes the connections that the new ones do not allow."""
        request = _requests.network(allow_net, deny_net, allow_http)
        # Until it is answered, a fork cannot know which rules hold, and gets none.
        earlier, self._network = self._network, _requests.network(None, None, None)
        try:
            await self._ask(request)
        except Error:
            self._network = earlier
            raise
        self._network = request

    async def snapshot(self, directory: StrPath) -> None:
        """Saves the whole writable filesystem to a new or empty directory, for `from_snapshot`."""
        self._warn(await self._ask(_requests.snapshot(directory)))

    async def fork(self) -> Self:
        """Opens another sandbox with the files that this one has now, and none of its processes."""
        request = _requests.fork()
        number, answer = self._connection.send(request.message)
        try:
            snapshot = request.parse(await self._waiter.result(answer))
            fork = await self._with_flag(f"--fork-of={snapshot}", self._flags, self._directory).__aenter__()
            if network := self._network:
                fork._network = network
                await fork._ask(network)
            return fork
        finally:
            self._connection.tell(number, "kill")

    async def close(self) -> None:
        """Kills what still runs, saves what the options ask for, and removes the sandbox."""
        self._warn(await self._waiter.result(self._connection.close()))

    def _warn(self, notices: list[str]) -> None:
        for notice in notices:
            warnings.warn(notice, RuntimeWarning, stacklevel=3 if self._waiter is ASYNCIO else 5)

    async def __aenter__(self) -> Self:
        await self._waiter.result(self._connection.opened)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _ask(self, request: Request[T]) -> T:
        return await self._connection.ask(request, self._waiter)

    async def _run_live(self, args: tuple[str, ...], text: bool, options: RunOptions) -> Result[Any]:
        process: AsyncProcess[Any] = AsyncProcess(self, args, text)
        await process._start(_requests.spawn(args, options, False, True), (subprocess.PIPE,) * 3)
        try:
            await process._exchange(
                options.get("input"), (options.get("on_stdout"), options.get("on_stderr"))
            )
            stdout, stderr = await process.communicate()
        finally:
            # A callback may have raised.
            process.kill()
        return dataclasses.replace(cast(Result[Any], process.result), stdout=stdout, stderr=stderr)

    @classmethod
    async def _run_once(cls, args: Args, text: bool, options: "OnceOptions") -> Result[Any]:
        own: Any = {name: options.pop(name) for name in _FOR_THE_COMMAND if name in options}  # type: ignore[misc]
        files, words = options.pop("files", None), _requests.words(args, own, RunOptions)
        async with cls._with_flag("--one-command", to_flags(cast(Options, options)), None) as box:
            for path, data in (files or {}).items():
                await box.write(path, data)
            result: Result[Any] = await box.run(words, text=cast(Any, text), **own)
            return result


class OnceOptions(Options, total=False):
    """The options of a sandbox, and of the one command that it is made for."""

    files: Mapping[str, Data] | None
    input: Data | None
    check: bool
    on_stdout: Callable[[Any], object] | None
    on_stderr: Callable[[Any], object] | None


_FOR_THE_COMMAND = OnceOptions.__annotations__.keys() - Options.__annotations__.keys() - {"files"}


@overload
async def run_async(
    args: Args = (), *, text: Literal[True] = True, **options: Unpack[OnceOptions]
) -> Result[str]: ...
@overload
async def run_async(
    args: Args = (), *, text: Literal[False], **options: Unpack[OnceOptions]
) -> Result[bytes]: ...
async def run_async(args: Args = (), *, text: bool = True, **options: Unpack[OnceOptions]) -> Result[Any]:
    """`run` for asyncio. Cancelling it removes the sandbox."""
    return await AsyncSandbox._run_once(args, text, options)
