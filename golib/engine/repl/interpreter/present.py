"""Errors and rich output, as the fields of a reply. serve.py compiles this when it is first needed."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Tuple

    from serve import Server

    Fields = List[Tuple[bytes, "str | bytes"]]

server: "Server"
REPR_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
BINARY_FORMATS = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
more_formats: "List[Callable[[Any], Dict[str, Any]]]" = []


def standard(name: str) -> "Any":
    """Import from the standard library, whatever the workspace has under the same names."""
    if name not in sys.modules:
        path = sys.path
        sys.path = [entry for entry in path if entry not in ("", ".", server.workspace)]
        try:
            __import__(name)
        finally:
            sys.path = path
    return sys.modules[name]


def attempt(action: "Callable[[], Any]") -> "Any":
    """Give None for a representation that fails: the others are still worth having."""
    try:
        return action()
    except Exception:
        return None


def hide_own_frames(error: "BaseException | None") -> None:
    """Unlink this program's frames from the tracebacks of an exception and of its causes."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        entries = []
        entry = error.__traceback__
        while entry is not None:
            if entry.tb_frame.f_globals.get("__name__") != __name__:
                entries.append(entry)
            else:  # Python hides importlib's frames too, but not those above a loader of ours
                while entries and entries[-1].tb_frame.f_code.co_filename.startswith("<frozen importlib"):
                    entries.pop()
            entry = entry.tb_next
        if sys.version_info >= (3, 7):  # before that, tb_next cannot be set
            for index, kept in enumerate(entries, 1):
                kept.tb_next = entries[index] if index < len(entries) else None
        error.__traceback__ = entries[0] if entries else None
        error = error.__cause__ or error.__context__


def format_traceback(error: BaseException) -> str:
    """Give what Python would print."""
    hide_own_frames(error)
    return "".join(standard("traceback").format_exception(type(error), error, error.__traceback__))


def exception(error: BaseException, list_cells: "Callable[[], None]") -> "Fields":
    """Describe what ended a cell."""
    name = type(error).__name__
    value = attempt(lambda: str(error)) or ""
    attempt(lambda: standard("linecache"))
    attempt(lambda: standard("ast"))  # traceback imports it late, to place its carets
    list_cells()
    trace = attempt(lambda: format_traceback(error)) or f"{name}: {value}\n"
    return [(b"n", name), (b"v", value), (b"b", trace)]


def leave_child(error: "BaseException | None") -> None:
    """End a child of os.fork() that has reached the end of the cell, as a script would end."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            sys.stderr.write(format_traceback(error))
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            sys.stderr.write(f"{error.code}\n")
    finally:
        os._exit(status)


def encode(mime: str, data: object) -> "str | bytes":
    """Turn what a _repr_ method gave into raw bytes or text."""
    if isinstance(data, str) and mime in BINARY_FORMATS:
        return bytes(standard("binascii").a2b_base64(data))
    if isinstance(data, (str, bytes)):
        return data
    return str(standard("json").dumps(data))


def call_repr(shown: object, method: str, **arguments: object) -> "Any":
    """Call a _repr_ method, and drop its metadata. Asking the type keeps mocks and proxies out."""
    if not hasattr(type(shown), method):
        return None
    data = attempt(lambda: getattr(shown, method)(**arguments))
    return data[0] if isinstance(data, tuple) and data else data


def render_figure(figure: "Any") -> bytes:
    """Draw a matplotlib figure as a PNG, and close it so that it is shown once."""
    image = standard("io").BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    return bytes(image.getvalue())


def formats(shown: object) -> "Dict[str, str | bytes]":
    """Collect an object's rich formats, by MIME type."""
    bundle = call_repr(shown, "_repr_mimebundle_", include=None, exclude=None)
    found = dict(bundle) if isinstance(bundle, dict) else {}
    for mime, method in REPR_METHODS.items():
        if mime not in found:
            found[mime] = call_repr(shown, method)
    if isinstance(shown, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        found["image/png"] = render_figure(shown)
    for more in more_formats:
        found.update(more(shown))
    return encode_all(found)


def encode_all(found: "Dict[str, Any]") -> "Dict[str, str | bytes]":
    """Encode the formats that can be."""
    encoded = {}
    for mime, data in found.items():
        try:
            if data is not None:
                encoded[str(mime)] = encode(mime, data)
        except (TypeError, ValueError):
            continue
    return encoded


def describe(shown: object, found: "Dict[str, str | bytes]", mark: bytes) -> "Fields":
    """List an object's formats, with its repr as plain text."""
    if "text/plain" not in found:
        found["text/plain"] = repr(shown)
    fields: Fields = [(b"o", mark)]
    for mime, data in found.items():
        fields += [(b"m", mime), (b"d", data)]
    return fields


def rich_value(value: object) -> "Fields":
    """Describe a cell's value, if it has more than a repr."""
    found = formats(value)
    return describe(value, found, b"value") if found else []


def open_figures() -> "Fields":
    """Show and close matplotlib's open figures, as a notebook does after each cell."""
    pyplot = sys.modules["matplotlib.pyplot"]
    fields: Fields = []
    for number in attempt(getattr(pyplot, "get_fignums", list)) or ():
        try:
            figure = pyplot.figure(number)
            fields += describe(figure, formats(figure), b"")
        except Exception as error:
            os.write(2, f"figure {number} could not be drawn: {error}\n".encode(errors="replace"))
    return fields
