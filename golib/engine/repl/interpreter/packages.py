"""Makes what has been installed since the interpreter started importable, whatever has installed it."""

import os
import sys
from time import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import List, Set, Tuple

    from serve import Finder, Server

server: "Server"
TICK = 0.02  # seconds by which the times of files may lag the clock
read: "Set[Tuple[str, float]]" = set()  # .pth files, with their times
refreshing: "List[bool]" = []


def refresh(finder: "Finder") -> None:
    """Take in what is new, unless the import comes from a .pth file that is being read."""
    if not refreshing:
        try:
            refreshing.append(True)
            read_sites(finder)
        finally:
            refreshing.clear()


def read_sites(finder: "Finder") -> None:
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
