"""Adapts a library when a cell first imports it, so that the interpreter itself needs none."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_waiting: dict[str, Callable[[Any], None]] = {}


def after_import(name: str, adapt: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        _waiting[name] = adapt


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        adapt = _waiting.pop(name, None)
        if adapt is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            # The import may fail now, and succeed once the library has been installed.
            _waiting[name] = adapt
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                adapt(module)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
