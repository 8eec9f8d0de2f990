"""The requests that a sandbox takes, shared by the blocking and the asyncio form."""

import os
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypedDict

from fumehood._connection import Request
from fumehood._options import StrPath, Time, to_variables, to_word
from fumehood._results import Change, Denial, Entry, Result, Usage

Args = Sequence[StrPath]
Data = str | bytes


class RunOptions(TypedDict, total=False):
    """What may differ between the commands of one sandbox."""

    input: Data | None
    timeout: Time | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    check: bool


def run(args: Args, text: bool, options: RunOptions) -> Request[Result[Any]]:
    if isinstance(args, str | bytes | os.PathLike):
        raise TypeError('args must be a list; to use a shell, pass ["sh", "-c", script]')
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} cannot be set for one command; give it to the sandbox")
    words = tuple(os.fsdecode(word) for word in args)
    timeout, cwd = options.get("timeout"), options.get("cwd")
    env = to_variables(options.get("env") or {})
    job = {
        "command": [_pack(os.fsencode(word)) for word in words],
        "stdin": _pack(options.get("input") or b""),
        "timeout": None if timeout is None else to_word("timeout", timeout),
        "cwd": None if cwd is None else _path(cwd),
        "env": {name: _pack(os.fsencode(value)) for name, value in env.items()},
    }

    def parse(reply: dict[str, Any]) -> Result[Any]:
        result = _result(words, text, reply)
        if options.get("check"):
            result.check_returncode()
        return result

    return Request({"run": job}, parse)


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


def _result(args: tuple[str, ...], text: bool, reply: dict[str, Any]) -> Result[Any]:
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
    )


def _path(path: StrPath) -> dict[str, str]:
    return _pack(os.fsencode(path))


def _pack(data: Data) -> dict[str, str]:
    return {"base64": b64encode(data.encode() if isinstance(data, str) else data).decode()}


def _unpack(data: str | dict[str, str]) -> bytes:
    return data.encode() if isinstance(data, str) else b64decode(data["base64"])
