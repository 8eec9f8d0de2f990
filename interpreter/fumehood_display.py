"""Turns what a cell shows into images."""

from __future__ import annotations

import binascii
import builtins
import io
import sys

from fumehood_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# In base64 this leaves room under the limit that fumehood sets for a whole answer.
MAX_BYTES = 32 << 20
_METHODS = {"image/png": "_repr_png_", "image/jpeg": "_repr_jpeg_", "image/svg+xml": "_repr_svg_"}

_images: list[tuple[str, bytes]] = []


def install() -> None:
    vars(builtins)["display"] = display
    after_import("matplotlib.pyplot", _adapt_pyplot)
    after_import("PIL.Image", lambda module: setattr(module.Image, "show", _show_method))
    after_import("IPython.display", lambda module: setattr(module, "display", display))


def display(*things: object, **_options: object) -> None:
    """Shows each thing as an image if it has one, and prints it otherwise."""
    for thing in things:
        if not show(thing):
            print(repr(thing))


def show(thing: Any) -> bool:
    """Returns whether `thing` has an image."""
    image = _render_figure(thing) or _render_rich(thing)
    if image is None:
        return False
    if sum(len(data) for _, data in _images) + len(image[1]) > MAX_BYTES:
        print(f"[an image was left out; a cell may show {MAX_BYTES >> 20} MiB of them]", file=sys.stderr)
    else:
        _images.append(image)
    return True


def show_figures(*_arguments: object, **_options: object) -> None:
    """Shows and closes matplotlib's open figures."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot:
        for number in pyplot.get_fignums():
            show(pyplot.figure(number))


def take_images() -> list[dict[str, str]]:
    taken = [
        {"media_type": kind, "base64": binascii.b2a_base64(data).decode()[:-1]} for kind, data in _images
    ]
    _images.clear()
    return taken


def _adapt_pyplot(pyplot: Any) -> None:
    pyplot.show = show_figures
    pyplot.Figure.show = _show_method


def _show_method(self: object, *_arguments: object, **_options: object) -> None:
    show(self)


def _render_figure(thing: Any) -> tuple[str, bytes] | None:
    figure_type: Any = getattr(sys.modules.get("matplotlib.figure"), "Figure", ())
    if not isinstance(thing, figure_type):
        return None
    png, pyplot = io.BytesIO(), sys.modules.get("matplotlib.pyplot")
    try:
        thing.savefig(png, format="png", bbox_inches="tight")
    finally:
        # One that cannot be drawn must not fail every later cell too.
        if pyplot:
            pyplot.close(thing)
    return "image/png", png.getvalue()


def _render_rich(thing: object) -> tuple[str, bytes] | None:
    """Follows IPython's protocol."""

    def ask(method: str, **arguments: object) -> Any:
        # Looked up on the type, since mocks and proxies claim to have every attribute.
        answer = getattr(thing, method)(**arguments) if hasattr(type(thing), method) else None
        return answer[0] if isinstance(answer, tuple) else answer

    bundle = ask("_repr_mimebundle_", include=None, exclude=None) or {}
    for kind, method in _METHODS.items():
        data = bundle.get(kind) or ask(method)
        if isinstance(data, str):
            data = data.encode() if kind == "image/svg+xml" else binascii.a2b_base64(data)
        if data:
            return kind, bytes(data)
    return None
