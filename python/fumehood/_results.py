"""What a sandbox reports."""

from dataclasses import dataclass
from typing import AnyStr, Generic, Literal, Self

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
    method: str | None = None
    url: str | None = None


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
    left_running: tuple[str, ...] = ()
    """The first few programs that were killed because the command had ended."""

    def check_returncode(self) -> None:
        """Raises `CommandFailed` unless the command exited with 0."""
        if self.returncode != 0:
            raise CommandFailed(self)


class Image(bytes):
    """The bytes of a picture that a cell showed."""

    media_type: str
    """`image/png`, `image/jpeg` or `image/svg+xml`."""

    def __new__(cls, data: bytes, media_type: str = "image/png") -> Self:
        image = super().__new__(cls, data)
        image.media_type = media_type
        return image

    def __repr__(self) -> str:
        return f"<{self.media_type} of {len(self)} bytes>"


@dataclass(frozen=True)
class Cell:
    """What came of running some code in an interpreter."""

    outcome: Literal["ok", "error", "timeout", "crashed"]
    """After `crashed` the variables are gone, and the next cell starts a new interpreter."""
    value: str | None
    """The `repr` of the last statement, if that is an expression whose value is not None."""
    stdout: str
    stderr: str
    error: str | None
    """The traceback, or why the cell was ended."""
    images: list[Image]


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
