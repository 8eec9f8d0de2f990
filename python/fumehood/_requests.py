"""The requests that a sandbox takes, shared by the blocking and the asyncio form."""

import functools
import math
import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import IO, Any, TypedDict

from fumehood._connection import Request
from fumehood._options import StrPath, Time, Words, to_variables, to_word, to_words
from fumehood._results import Cell, Change, Denial, Entry, Image, Result, Usage

Args = Sequence[StrPath]
Data = str | bytes
_TERMINAL_SIZE = (24, 80)
_LONGEST = "100000d"


class CommandOptions(TypedDict, total=False):
    """What may differ between the commands of one sandbox."""

    timeout: Time | None
    cwd: StrPath | None
    env: Mapping[str, str] | None


class RunOptions(CommandOptions, total=False):
    input: Data | None
    check: bool
    on_stdout: Callable[[Any], object] | None
    on_stderr: Callable[[Any], object] | None


class SpawnOptions(CommandOptions, total=False):
    stdin: int | IO[Any] | None
    stdout: int | IO[Any] | None
    stderr: int | IO[Any] | None
    pty: bool | tuple[int, int]


def words(args: Args, options: Mapping[str, object], known: type) -> tuple[str, ...]:
    """Checks a command and the names of its options."""
    if isinstance(args, str | bytes | os.PathLike):
        raise TypeError('args must be a list; to use a shell, pass ["sh", "-c", script]')
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} cannot be set for this command; give it to the sandbox")
    return tuple(os.fsdecode(word) for word in args)


def job(args: Sequence[str], options: CommandOptions) -> dict[str, Any]:
    cwd = options.get("cwd")
    env = to_variables(options.get("env") or {})
    return {
        "command": [_pack(os.fsencode(word)) for word in args],
        "timeout": _timeout(options.get("timeout")),
        "cwd": None if cwd is None else _path(cwd),
        "env": {name: _pack(os.fsencode(value)) for name, value in env.items()},
    }


def run(args: tuple[str, ...], text: bool, options: RunOptions) -> Request[Result[Any]]:
    message = {**job(args, options), "stdin": _pack(options.get("input") or b"")}
    return Request({"run": message}, functools.partial(result, args, text))


def spawn(
    args: Sequence[str], options: CommandOptions, pty: bool | tuple[int, int], is_captured: bool
) -> dict[str, Any]:
    size = window_size(*(_TERMINAL_SIZE if pty is True else pty)) if pty else None
    return {"job": job(args, options), "pty": size, "is_captured": is_captured}


def window_size(rows: int, columns: int) -> dict[str, int]:
    if not (0 < rows < 1 << 16 and 0 < columns < 1 << 16):
        raise ValueError(f"a terminal cannot have {rows} rows and {columns} columns")
    return {"rows": int(rows), "columns": int(columns)}


def cell(interpreter: int, code: str, timeout: Time | None) -> Request[Cell]:
    def parse(reply: dict[str, Any]) -> Cell:
        stdout, stderr = (_unpack(reply[name]).decode(errors="replace") for name in ("stdout", "stderr"))
        images = [Image(_unpack(data), media_type) for media_type, data in reply["images"]]
        return Cell(reply["outcome"], reply["value"], stdout, stderr, reply["error"], images)

    # A lone surrogate raises here, as it would in `compile`, and does not garble the message.
    str.encode(code)
    return Request({"cell": {"interpreter": interpreter, "code": code, "timeout": _timeout(timeout)}}, parse)


def read(path: StrPath) -> Request[bytes]:
    return Request({"read": {"path": _path(path)}}, _unpack)


def write(path: StrPath, data: Data) -> Request[None]:
    return Request({"write": {"path": _path(path), "content": _pack(data)}}, lambda _: None)


def listdir(path: StrPath) -> Request[list[Entry]]:
    def parse(entries: list[dict[str, Any]]) -> list[Entry]:
        return [Entry(os.fsdecode(_unpack(e["name"])), e["kind"], e["size"]) for e in entries]

    return Request({"list": {"path": _path(path)}}, parse)


def changes() -> Request[list[Change]]:
    def parse(found: list[dict[str, Any]]) -> list[Change]:
        return [Change(os.fsdecode(_unpack(change["path"])), change["kind"]) for change in found]

    return Request({"changes": {}}, parse)


def network(allow: Words | None, deny: Words | None, http: Words | None) -> Request[None]:
    rules = {"allow": to_words("allow_net", allow), "deny": to_words("deny_net", deny)}
    return Request({"network": rules | {"http": to_words("allow_http", http)}}, lambda _: None)


def snapshot(path: StrPath) -> Request[list[str]]:
    return Request({"snapshot": {"path": _path(os.path.abspath(path))}}, list)


def fork() -> Request[str]:
    return Request({"fork": {}}, lambda path: os.fsdecode(_unpack(path)))


def result(args: tuple[str, ...], text: bool, reply: dict[str, Any]) -> Result[Any]:
    def stream(name: str) -> Any:
        data = _unpack(reply[name])
        return data.decode(errors="replace") if text else data

    return Result(
        args=args,
        stdout=stream("stdout"),
        stderr=stream("stderr"),
        outcome=reply["outcome"],
        returncode=reply["status"],
        exit_code=reply["exit_code"],
        signal=reply["signal"],
        message=reply.get("message"),
        usage=Usage(reply["wall_ms"], reply["cpu_ms"], reply["peak_memory_bytes"]),
        denied=reply["denied"],
        denials=tuple(Denial(*(event.get(f.name) for f in fields(Denial))) for event in reply["denials"]),
        limits_hit=tuple(reply["limits_hit"]),
        walls=tuple(reply["walls"]),
        hints=tuple(reply.get("hints", ())),
        left_running=tuple(reply.get("left_running", ())),
    )


def _timeout(timeout: Time | None) -> str | None:
    return None if timeout is None else to_word("timeout", _LONGEST if timeout == math.inf else timeout)


def _path(path: StrPath) -> dict[str, str]:
    return _pack(os.fsencode(path))


def _pack(data: Data) -> dict[str, str]:
    return {"base64": b64encode(data.encode() if isinstance(data, str) else data).decode()}


def _unpack(data: str | dict[str, str]) -> bytes:
    return data.encode() if isinstance(data, str) else b64decode(data["base64"])
