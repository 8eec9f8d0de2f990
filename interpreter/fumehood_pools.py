"""Lets the workers of a multiprocessing pool call functions that cells defined.

Pickle names a function, and only a worker that was forked after the definition can look that name up.
For other workers the function is sent whole, with the globals that it uses.
"""

from __future__ import annotations

import marshal
import sys
import types

from fumehood_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# These two run in the worker, which may have nothing of fumehood's.
_CREATE = """(lambda types: types.FunctionType(
    __import__("marshal").loads(code), vars(__import__("__main__")), None, None,
    tuple(types.CellType() for _ in range(cells)),
))(__import__("types"))"""
_FILL = """
import importlib, pickle, sys
for name, value in attributes.items():
    setattr(function, name, value)
for cell, value in zip(function.__closure__ or (), closure):
    cell.cell_contents = value
for name, needed in modules.items():
    function.__globals__[name] = [importlib.import_module(module) for module in needed][0]
function.__globals__.update(functions)
# A worker keeps the values that it has, as it does after a fork. Its initializer may have set them.
for name in data.keys() - function.__globals__.keys():
    try:
        function.__globals__[name] = pickle.loads(data[name])
    except AttributeError:
        pass
"""
_ATTRIBUTES = ["__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__dict__"]
_FRESH_WORKERS = ["multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"]

_has_old_workers = False


def install() -> None:
    def adapt(reduction: Any) -> None:
        reduction.ForkingPickler.reducer_override = staticmethod(_reduce)

    after_import("multiprocessing.reduction", adapt)


def begin_cell() -> None:
    global _has_old_workers
    multiprocessing = sys.modules.get("multiprocessing")
    _has_old_workers = bool(multiprocessing and multiprocessing.active_children())


class _Filler:
    """Pickle wants a callable, and gets the worker's."""

    def __call__(self) -> None:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (f"lambda function, state: exec({_FILL!r}, dict(state, function=function))", {})


def _is_from_cell(thing: object) -> bool:
    return isinstance(thing, types.FunctionType) and thing.__globals__ is vars(sys.modules["__main__"])


def _reduce(thing: Any) -> Any:
    if not _is_from_cell(thing):
        return NotImplemented
    may_be_unknown = _has_old_workers or any(name in sys.modules for name in _FRESH_WORKERS)
    if "<" not in thing.__qualname__ and not may_be_unknown:
        return NotImplemented
    closure = [cell.cell_contents for cell in thing.__closure__ or ()]
    attributes = {name: getattr(thing, name) for name in _ATTRIBUTES}
    state = {"attributes": attributes, "closure": closure, **_globals_of(thing)}
    recipe = {"code": marshal.dumps(thing.__code__), "cells": len(closure)}
    return eval, (_CREATE, recipe), state, None, None, _Filler()


def _globals_of(function: types.FunctionType) -> dict[str, Any]:
    import pickle

    names = set(_names_in(function.__code__))
    modules, functions, data = {}, {}, {}
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        if isinstance(value, types.ModuleType):
            below = (f"{value.__name__}.{other}" for other in names)
            modules[name] = [value.__name__, *(module for module in below if module in sys.modules)]
        elif _is_from_cell(value):
            functions[name] = value
        else:
            try:
                data[name] = pickle.dumps(value)
            except Exception:
                # A forked worker may have it all the same.
                continue
    return {"modules": modules, "functions": functions, "data": data}


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
