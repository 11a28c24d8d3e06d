"""Shows a library that has just been imported to the part that awaits it."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from serve import Finder, Server

server: "Server"


def find_spec(finder: "Finder", changed: bool, name: str, path: "Any", target: "Any") -> "Any":
    """Give what the other finders do. Python itself would miss those that a .pth file adds meanwhile."""
    asked = sys.meta_path[: sys.meta_path.index(finder) + 1]
    if changed:
        server.part("packages").refresh(finder)
    for other in [other for other in sys.meta_path if other not in asked]:
        spec: Any = other.find_spec(name, path, target) if hasattr(other, "find_spec") else None
        if spec is not None:
            if name in finder.awaited and hasattr(spec.loader, "exec_module"):
                spec.loader = ReportingLoader(spec.loader, lambda module: adapt(finder, module))
            return spec
    return None


def adapt(finder: "Finder", module: "Any") -> None:
    """Show a library to the part that awaits it."""
    try:
        part, function = finder.awaited.pop(module.__name__)
        reseed = getattr(server.part(part), function)(module)
    except Exception:  # a module of the user's that has the same name
        return
    if reseed:
        server.reseeders.append(reseed)


class ReportingLoader:
    """Stands for a module's loader until the module has been run."""

    def __init__(self, loader: "Any", report: "Callable[[Any], None]") -> None:
        """Take what to call then."""
        self.loader, self.report = loader, report

    def __getattr__(self, name: str) -> "Any":
        """Leave the rest to the real one."""
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        """Run the module, which sees only its real loader."""
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.report(module)
