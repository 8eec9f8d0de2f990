"""The blocking form of an open sandbox. Each method runs that of `AsyncSandbox` to its end."""

from collections.abc import Mapping
from typing import Any, Literal, Self, Unpack, cast, overload

from fumehood._async import AsyncSandbox, OnceOptions
from fumehood._interpreter import Interpreter
from fumehood._options import Options, StrPath, Words
from fumehood._process import Process
from fumehood._requests import Args, Data, RunOptions, SpawnOptions
from fumehood._results import Change, Entry, Result
from fumehood._waiting import BLOCKING, complete


class _BlockingSandbox(AsyncSandbox):
    _waiter = BLOCKING


class Sandbox:
    """A sandbox that stays open for many commands, which share its files and its limits.

    `timeout` applies to each command. Threads may share it. It ends when it is closed or collected,
    or when this process dies. Relative paths start from its working directory.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._wrap(complete(_BlockingSandbox(**options).__aenter__()))

    def _wrap(self, inner: _BlockingSandbox) -> Self:
        self._inner, self._connection = inner, inner._connection
        return self

    @property
    def ports(self) -> dict[int, int]:
        """The host's port for each published port of the guest's."""
        return self._connection.ports()

    @overload
    def run(
        self, args: Args, *, text: Literal[True] = True, **options: Unpack[RunOptions]
    ) -> Result[str]: ...
    @overload
    def run(self, args: Args, *, text: Literal[False], **options: Unpack[RunOptions]) -> Result[bytes]: ...
    def run(self, args: Args, *, text: bool = True, **options: Unpack[RunOptions]) -> Result[Any]:
        """Runs a command to its end. What it leaves running is killed."""
        return complete(self._inner.run(args, text=cast(Literal[True], text), **options))

    @overload
    def spawn(
        self, args: Args, *, text: Literal[True] = True, **options: Unpack[SpawnOptions]
    ) -> Process[str]: ...
    @overload
    def spawn(
        self, args: Args, *, text: Literal[False], **options: Unpack[SpawnOptions]
    ) -> Process[bytes]: ...
    def spawn(self, args: Args, *, text: bool = True, **options: Unpack[SpawnOptions]) -> Process[Any]:
        """Starts a command, and returns once it runs. Its streams are pipes unless given."""
        return Process(complete(self._inner.spawn(args, text=cast(Literal[True], text), **options)))

    def interpreter(
        self, python: StrPath = "python3", *, cwd: StrPath | None = None, env: Mapping[str, str] | None = None
    ) -> Interpreter:
        """Starts the guest's Python, 3.8 or later, as an interpreter whose variables last."""
        return Interpreter(complete(self._inner.interpreter(python, cwd=cwd, env=env)))

    def write(self, path: StrPath, data: Data) -> None:
        """Puts a file in the sandbox, making its directories."""
        complete(self._inner.write(path, data))

    def read(self, path: StrPath) -> bytes:
        """Gets a file of at most 256 MiB."""
        return complete(self._inner.read(path))

    def read_text(self, path: StrPath) -> str:
        """Gets a file as UTF-8, with U+FFFD for what is not."""
        return complete(self._inner.read_text(path))

    def listdir(self, path: StrPath = ".") -> list[Entry]:
        """Lists a directory, sorted by name."""
        return complete(self._inner.listdir(path))

    def changes(self) -> list[Change]:
        """Lists what has been changed in `cow` mounts, or since the image or snapshot."""
        return complete(self._inner.changes())

    def set_network(
        self,
        *,
        allow_net: Words | None = None,
        deny_net: Words | None = None,
        allow_http: Words | None = None,
    ) -> None:
        """Replaces all the network's rules, and closes the connections that the new ones do not allow."""
        complete(self._inner.set_network(allow_net=allow_net, deny_net=deny_net, allow_http=allow_http))

    def snapshot(self, directory: StrPath) -> None:
        """Saves the whole writable filesystem to a new or empty directory, for `from_snapshot`."""
        complete(self._inner.snapshot(directory))

    def fork(self) -> Self:
        """Opens another sandbox with the files that this one has now, and none of its processes."""
        return self.__new__(type(self))._wrap(complete(self._inner.fork()))

    def close(self) -> None:
        """Kills what still runs, saves what the options ask for, and removes the sandbox."""
        complete(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@overload
def run(args: Args = (), *, text: Literal[True] = True, **options: Unpack[OnceOptions]) -> Result[str]: ...
@overload
def run(args: Args = (), *, text: Literal[False], **options: Unpack[OnceOptions]) -> Result[bytes]: ...
def run(args: Args = (), *, text: bool = True, **options: Unpack[OnceOptions]) -> Result[Any]:
    """Runs a command in a new sandbox that holds `files`, and removes the sandbox.

    A command that fails or meets a limit is reported in the result; with `check`, it raises `CommandFailed`.
    """
    return complete(_BlockingSandbox._run_once(args, text, options))
