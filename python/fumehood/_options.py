"""Keyword arguments, and the flags that they stand for."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict, TypeGuard

from fumehood._errors import Error

StrPath = str | os.PathLike[str]
Size = int | str
Time = float | str | timedelta
Mounts = StrPath | Sequence[StrPath] | Mapping[str, StrPath] | Mapping[os.PathLike[str], StrPath]
Words = str | Sequence[str]


class Options(TypedDict, total=False):
    """The options of `fumehood run`. Sizes are bytes and times seconds, or text such as "256M" and "2m".

    A list repeats its flag. Mounts may also map host paths to guest paths.
    """

    ro: Mounts | None
    cow: Mounts | None
    rw: Mounts | None
    tool: StrPath | Sequence[StrPath] | None
    out: StrPath | None
    hide: Words | None
    rootfs: StrPath | None
    changes: StrPath | None
    resume: StrPath | None
    image: StrPath | None
    entrypoint: str | None
    snapshot: StrPath | None
    from_snapshot: StrPath | None
    cwd: StrPath | None
    env: Mapping[str, str] | Words | None
    user: int | str | None
    secret: Words | None
    hostname: str | None
    name: str | None
    service: bool | None
    stop_timeout: Time | None
    wait: Literal["command", "all"] | None
    timeout: Time | None
    cpu_time: Time | None
    max_output: Size | None
    cpus: int | None
    memory: Size | None
    disk: Size | None
    pids: int | None
    net: Literal["none", "loopback", "unbuffered", "decoy"] | None
    allow_net: Words | None
    deny_net: Words | None
    allow_http: Words | None
    credential: Mapping[str, str] | Words | None
    net_proxy: str | None
    net_ca: StrPath | Sequence[StrPath] | None
    publish: Words | None
    net_rate: Size | None
    net_bytes: Size | None
    net_connections: int | None
    allow_exec: Words | None
    deny: Words | None
    default: str | None
    allow: Words | None
    fault: Words | None
    seed: int | None
    on_deny: Literal["errno", "kill"] | None
    trap: Literal["named", "all"] | None
    fast_calls: bool | None
    walls: Literal["auto", "none", "required"] | None
    policy: StrPath | None
    audit: StrPath | None
    audit_level: Literal["denials", "failures", "access", "calls", "trace"] | None
    audit_max: Size | None
    audit_append: bool | None
    decoy_secrets: bool | None
    capture: StrPath | None
    capture_max: Size | None


def to_flags(options: Options) -> list[str]:
    flags: list[str] = []
    for name, value in options.items():
        if name not in Options.__annotations__:
            nearest = difflib.get_close_matches(name, Options.__annotations__, n=1)
            raise TypeError(f"unknown option {name!r}" + "".join(f"; did you mean {n!r}?" for n in nearest))
        flag = "from" if name == "from_snapshot" else name.replace("_", "-")
        flags += (f"--{flag}={word}" for word in to_words(name, value))
    return flags


def to_words(name: str, value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, Mapping) and name in ("env", "credential"):
        return [f"{key}={word}" for key, word in to_variables(value).items()]
    if isinstance(value, Mapping):
        return [f"{to_word(name, key)}:{to_word(f'{name}[{key!r}]', item)}" for key, item in value.items()]
    return [to_word(name, item) for item in (value if _is_many(value) else [value])]


def _is_many(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, Collection | Iterator) and not isinstance(value, str | bytes | os.PathLike)


def to_variables(env: Mapping[Any, object]) -> dict[str, str]:
    variables = {to_word("env", name): to_word(f"env[{name!r}]", value) for name, value in env.items()}
    for name in variables:
        if not name or "=" in name or re.search("[\ud800-\udfff]", name):
            raise Error(f"{name!r} cannot be the name of a variable")
    return variables


def to_word(what: str, value: object) -> str:
    if value is None or _is_many(value):
        raise TypeError(f"{what} takes text, a number or a path, not {value!r}")
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(value)
