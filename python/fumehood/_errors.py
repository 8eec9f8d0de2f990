"""The package's exceptions."""

from __future__ import annotations

import subprocess
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fumehood._results import Result


class Error(Exception):
    """fumehood could not do what was asked. The message names the cause."""


class NotFound(Error, FileNotFoundError):
    """The command or file does not exist in the sandbox."""


class CommandNotExecutable(Error):
    """The command exists, but cannot be executed."""


class SandboxClosed(Error):
    """The sandbox has ended, and takes no more requests."""


class TimeoutExpired(Error, subprocess.TimeoutExpired):
    """A wait for a process ran out of time. The process goes on."""


class CommandFailed(Error):
    """A command that was run with `check=True` did not exit with 0."""

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result)
        self.result = result
        # A traceback shows notes. The message may be passed on to the guest's author, so it has no hints.
        for hint in result.hints:
            self.add_note(f"hint: {hint}")

    def __str__(self) -> str:
        result = self.result
        how = result.message or f"ended with status {result.returncode}"
        last_words = result.stderr.strip().splitlines()[-1:]
        return f"{result.args[0]} {how}" + "".join(f": {line[:200]!r}" for line in last_words)


def from_wire(error: dict[str, str]) -> Error:
    kinds = {"not_found": NotFound, "not_executable": CommandNotExecutable, "closed": SandboxClosed}
    return kinds.get(error["kind"], Error)(error["message"])
