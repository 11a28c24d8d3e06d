"""display(), and the functions of IPython and of Matplotlib that show things in a notebook."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict

    from serve import Server

server: "Server"
present = server.part("present")


def record(data: "Dict[str, Any]", *_: object, **__: object) -> None:
    """Add one object, given as its formats, to the results."""
    found = present.encode_all(data)
    found.setdefault("text/plain", "")
    server.present("describe", "", found, b"")


def publish(data: "Dict[str, Any]", *_: object, **__: object) -> None:
    """Record an object, unless %%capture wants it."""
    if "ipython" in server.parts:
        server.parts["ipython"].shell.display_pub.publish(data, {})
    else:
        record(data)


def display(
    *objects: "Any", raw: bool = False, include: "Any" = None, exclude: "Any" = None, **options: "Any"
) -> object:
    """Show objects in the execution's results. The options are those of IPython's."""
    for shown in objects:
        found = dict(shown) if raw else present.formats(shown)
        if not found and hasattr(type(shown), "_ipython_display_"):
            shown._ipython_display_()
            continue
        if not raw and "text/plain" not in found:
            found["text/plain"] = repr(shown)
        publish({mime: found[mime] for mime in found if mime in (include or found) and mime not in (exclude or ())})
    identity = options.get("display_id")
    return Handle(os.urandom(16).hex() if identity is True else identity) if identity else None


class Handle:
    """What display() gives for a display_id. Results cannot be changed, so an update is one more."""

    def __init__(self, display_id: str) -> None:
        """Keep the id."""
        self.display_id = display_id

    def display(self, shown: object, **options: "Any") -> None:
        """Show an object."""
        display(shown, **options)

    update = display


def adapt_ipython(module: "Any") -> None:
    """Put ours in the place of IPython's, which would only print. That needs no shell, which is slow to start."""
    ours = {"display": display, "publish_display_data": publish, "clear_output": lambda wait=False: None}
    for name, function in ours.items():
        if getattr(vars(module).get(name), "__module__", None) == module.__name__:
            setattr(module, name, unless_foreign(vars(module)[name], function))


def unless_foreign(original: "Any", ours: "Any") -> "Any":
    """Leave the original to a shell that the user has started."""

    def function(*arguments: object, **options: object) -> object:
        shells = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
        foreign = shells and shells.initialized() and type(shells.instance()).__module__ != __name__
        return (original if foreign else ours)(*arguments, **options)

    return present.standard("functools").wraps(original)(function)


def adapt_pyplot(pyplot: "Any") -> None:
    """Make show() do as in a notebook: the figures take their place among the results, and the next plot is new."""

    def show(*_: object, **__: object) -> None:
        for number in pyplot.get_fignums():
            display(pyplot.figure(number))

    pyplot.show = present.standard("functools").wraps(pyplot.show)(show)
