"""The blocking form."""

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


class Sandbox:
    """A sandbox that stays open for many commands, which share its files and its limits.

    `timeout` applies to each command. Threads may share it. It ends when it is closed or collected,
    or when this process dies. Relative paths start from its working directory.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._connection = Connection(to_flags(options))
        weakref.finalize(self, self._connection.close)
        self._connection.opened.result()

    @overload
    def run(
        self, args: Args, *, text: Literal[True] = True, **options: Unpack[RunOptions]
    ) -> Result[str]: ...
    @overload
    def run(self, args: Args, *, text: Literal[False], **options: Unpack[RunOptions]) -> Result[bytes]: ...
    def run(self, args: Args, *, text: bool = True, **options: Unpack[RunOptions]) -> Result[Any]:
        """Runs a command to its end. What it leaves running is killed."""
        return self._ask(_requests.run(args, text, options))

    def write(self, path: StrPath, data: Data) -> None:
        """Puts a file in the sandbox, making its directories."""
        self._ask(_requests.write(path, data))

    def read(self, path: StrPath) -> bytes:
        """Gets a file of at most 256 MiB."""
        return self._ask(_requests.read(path))

    def read_text(self, path: StrPath) -> str:
        """Gets a file as UTF-8, with U+FFFD for what is not."""
        return self.read(path).decode(errors="replace")

    def listdir(self, path: StrPath = ".") -> list[Entry]:
        """Lists a directory, sorted by name."""
        return self._ask(_requests.listdir(path))

    def changes(self) -> list[Change]:
        """Lists what has been changed in `cow` mounts."""
        return self._ask(_requests.changes())

    def close(self) -> None:
        """Kills what still runs, saves what the options ask for, and removes the sandbox."""
        for notice in self._connection.close().result():
            warnings.warn(notice, RuntimeWarning, stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(self, request: Request[T]) -> T:
        answer = self._connection.send(request.message)
        try:
            return request.parse(answer.result())
        finally:
            # After KeyboardInterrupt, this kills the command.
            answer.cancel()


@overload
def run(
    args: Args,
    *,
    text: Literal[True] = True,
    input: Data | None = None,
    files: Mapping[str, Data] | None = None,
    check: bool = False,
    **options: Unpack[Options],
) -> Result[str]: ...
@overload
def run(
    args: Args,
    *,
    text: Literal[False],
    input: Data | None = None,
    files: Mapping[str, Data] | None = None,
    check: bool = False,
    **options: Unpack[Options],
) -> Result[bytes]: ...
def run(
    args: Args,
    *,
    text: bool = True,
    input: Data | None = None,
    files: Mapping[str, Data] | None = None,
    check: bool = False,
    **options: Unpack[Options],
) -> Result[Any]:
    """Runs a command in a new sandbox that holds `files`, and removes the sandbox.

    A command that fails or meets a limit is reported in the result; with `check`, it raises `CommandFailed`.
    """
    request = _requests.run(args, text, {"input": input, "check": check})
    with Sandbox(**options) as box:
        for path, data in (files or {}).items():
            box.write(path, data)
        return box._ask(request)
