"""What a named interpreter has beyond the first: variables that come with a cell, and the results that E2B's gives."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict

    from serve import Finder, Server

server: "Server"
present = server.part("present")
attempt, standard = present.attempt, present.standard

MAX_REPLY = 64 << 20, b"64 MiB"  # api.MaxNamedReply
MAX_JSON = 16 << 20  # so that a format which nobody has asked for leaves room for the others
MAX_CELLS = 1_000_000  # of a data frame
environ = os.environb  # bound now: a cell may leave it mocked
hidden: "Dict[bytes, bytes | None]" = {}  # what the next cell's own variables have taken the place of


def serve(finder: "Finder", kind: bytes, payload: bytes) -> None:
    """Take one frame."""
    if kind == b"N":
        server.max_reply = MAX_REPLY
        present.more_formats.append(as_json)
        finder.awaited["PIL.Image"] = "named", "adapt_pillow"
    elif kind == b"K":
        server.run(evaluate, payload)
        while hidden:
            name, old = hidden.popitem()
            if old is None:
                environ.pop(name, None)
            else:
                environ[name] = old
    else:
        name, _, value = payload.partition(b"=")
        if kind == b"E":
            hidden.setdefault(name, environ.get(name))
        environ[name] = value


def evaluate(source: bytes) -> None:
    """Run a cell, and give its value in all formats, unless a semicolon hides it as in a notebook."""
    last_line = source.rstrip().rpartition(b"\n")[2]
    value = server.value_of(source) if last_line else None
    if value is not None and (not last_line.endswith(b";") or b" #" in last_line):
        server.present("describe", value, present.formats(value), b"value")


def is_a(value: object, module: str, name: str) -> bool:
    """Do as isinstance, with no import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_json(shown: "Any") -> "Dict[str, Any]":
    """Give a list or a dict as JSON, a data frame's columns, or what a figure plots."""
    text = None
    if is_a(shown, "pandas", "DataFrame"):
        mime = "e2b/data"
        if shown.size > MAX_CELLS:
            return leave_out(mime, f"the data frame has more than {MAX_CELLS} cells")
        text = attempt(lambda: dump(shown.to_dict("list"), str))
    elif is_a(shown, "matplotlib.figure", "Figure"):
        mime = "e2b/chart"
        text = attempt(lambda: dump(standard("e2b_charts").chart_figure_to_dict(shown), str))
    elif isinstance(shown, (list, dict)) and not hasattr(shown, "_repr_json_"):
        mime = "application/json"
        text = attempt(lambda: dump(shown, refuse))
    if text and len(text) > MAX_JSON:
        return leave_out(mime, f"it takes more than {MAX_JSON >> 20} MiB")
    return {mime: text} if text else {}


def leave_out(mime: str, reason: str) -> "Dict[str, Any]":
    """Say why a format is missing."""
    os.write(2, f"deltabox: the result has no `{mime.partition('/')[2]}`, since {reason}\n".encode())
    return {}


def refuse(value: object) -> object:
    """Give up on what JSON has no form for."""
    raise TypeError(type(value))


def dump(value: object, otherwise: "Callable[[Any], object]") -> str:
    """Write JSON that any parser takes, in which what is missing or not finite is null."""
    finite = standard("math").isfinite

    def plain(item: "Any") -> object:
        if item is None or isinstance(item, (str, int)):
            return item
        if isinstance(item, float):
            return item if finite(item) else None
        if isinstance(item, dict):
            return {key if isinstance(key, str) else name_of(key): plain(each) for key, each in item.items()}
        if isinstance(item, (list, tuple)):
            return [plain(each) for each in item]
        simpler = simplify(item)
        return otherwise(item) if simpler is item else plain(simpler)

    def name_of(key: object) -> object:
        return str(key) if isinstance(key, tuple) else plain(key)

    return str(standard("json").dumps(plain(value)))


def simplify(item: "Any") -> object:
    """Turn the values of the standard library, NumPy and pandas into simpler ones. Others stay."""
    if type(item).__name__ in ("NaTType", "NAType"):
        return None
    if is_a(item, "datetime", "date") or is_a(item, "datetime", "time"):
        return item.isoformat()
    if is_a(item, "numpy", "ndarray") or is_a(item, "numpy", "generic"):
        return (item.astype(str) if item.dtype.kind in "mM" else item).tolist()
    return item.value if is_a(item, "enum", "Enum") else item


def adapt_pillow(module: "Any") -> None:
    """Put an image among the results when it is shown, or saved under a name."""
    original, wraps = module.Image.save, standard("functools").wraps

    def save(image: object, fp: object, *more: object, **options: object) -> None:
        original(image, fp, *more, **options)
        if isinstance(fp, str):
            server.display(image)

    module.Image.save = wraps(original)(save)
    module.Image.show = wraps(module.Image.show)(lambda image, *_, **__: server.display(image))
