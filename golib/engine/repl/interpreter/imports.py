"""What serve.py's finder does when packages have been installed, or a library that it awaits is imported."""

import os
import sys
from time import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, List, Set, Tuple

    from serve import Finder, Server

server: "Server"
TICK = 0.02  # seconds by which the times of files may lag the clock
read: "Set[Tuple[str, float]]" = set()  # .pth files, with their times
refreshing: "List[bool]" = []


def find_spec(finder: "Finder", name: str, path: "Any", target: "Any") -> "Any":
    """Give what the other finders do. Python may be going through a copy of their list, which lacks the new ones."""
    if not refreshing and finder.installed():
        refreshing.append(True)  # a .pth file imports too
        try:
            refresh(finder)
        finally:
            refreshing.clear()
    for other in sys.meta_path[sys.meta_path.index(finder) + 1 :]:
        spec: Any = other.find_spec(name, path, target) if hasattr(other, "find_spec") else None
        if spec is not None:
            if name in finder.awaited and hasattr(spec.loader, "exec_module"):
                spec.loader = ReportingLoader(spec.loader, lambda module: adapt(finder, module))
            return spec
    return None


def refresh(finder: "Finder") -> None:
    """Do what the site module would do at a new start, for what has come since it last looked."""
    site, now = sys.modules["site"], time()
    for index, directory in enumerate(finder.sites):
        try:
            if os.stat(directory).st_mtime <= finder.checked:
                continue
            names = sorted(name for name in os.listdir(directory) if name.endswith(".pth") and name[0] != ".")
        except OSError:
            continue
        if directory not in sys.path:
            later = [sys.path.index(other) for other in finder.sites[index:] if other in sys.path]
            sys.path.insert(min(later, default=len(sys.path)), directory)
        for name in names:
            if is_new(os.path.join(directory, name), finder.checked):
                site.addpackage(directory, name, None)
    finder.checked = now - TICK
    for entry, cached in list(sys.path_importer_cache.items()):
        if cached is None:  # the directory was missing
            sys.path_importer_cache.pop(entry, None)
    for other in sys.meta_path:
        if hasattr(other, "invalidate_caches"):
            server.part("present").attempt(other.invalidate_caches)


def is_new(path: str, since: float) -> bool:
    """Tell whether a .pth file has yet to be read. uv links old files into place, which changes only their ctime."""
    try:
        version = path, os.lstat(path).st_ctime
    except OSError:
        return False
    new = version[1] > since and version not in read
    read.add(version)
    return new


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
