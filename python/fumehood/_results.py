"""What a sandbox reports."""

from dataclasses import dataclass
from typing import AnyStr, Generic, Literal

from fumehood._errors import CommandFailed

Outcome = Literal["exited", "signaled", "timeout", "cpu", "memory", "disk", "output", "policy"]


@dataclass(frozen=True)
class Usage:
    """What a command used."""

    wall_ms: int
    cpu_ms: int
    peak_memory_bytes: int


@dataclass(frozen=True)
class Denial:
    """A call that the sandbox refused, and the rule that it fell under."""

    syscall: str | None
    errno: str | None
    rule: str | None
    path: str | None
    address: str | None
    host: str | None


@dataclass(frozen=True)
class Result(Generic[AnyStr]):
    """A finished command."""

    args: tuple[str, ...]
    stdout: AnyStr
    stderr: AnyStr
    outcome: Outcome
    returncode: int
    """What `fumehood run` would exit with: the command's own code, 128+N, 124 or 137."""
    exit_code: int | None
    """The command's own code, if it exited."""
    signal: int | None
    message: str | None
    """Why the sandbox ended the command, if it did."""
    usage: Usage
    denied: int
    """How many calls were refused."""
    denials: tuple[Denial, ...]
    """The first thousand of them."""
    limits_hit: tuple[str, ...]
    walls: tuple[str, ...]
    hints: tuple[str, ...] = ()
    """After a failure, the options that might have helped. They tell which files the host has."""

    def check_returncode(self) -> None:
        """Raises `CommandFailed` unless the command exited with 0."""
        if self.returncode != 0:
            raise CommandFailed(self)


@dataclass(frozen=True)
class Entry:
    """A name in a directory of the sandbox."""

    name: str
    kind: Literal["file", "folder", "symlink", "other"]
    size: int


@dataclass(frozen=True)
class Change:
    """A path in a `cow` mount that differs from the host's."""

    path: str
    kind: Literal["added", "modified", "deleted"]
