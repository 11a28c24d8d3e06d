"""Finds what a sandbox must see of the host to run the calling Python with its packages."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PARTS_OF_A_PREFIX = ("bin", "include", "lib", "lib64", "pyvenv.cfg")
_PIP_STAND_IN = "/etc/deltabox/bin"
_MOST_LINKS = 40


class HostPython(NamedTuple):
    executable: bytes | None
    install_prefix: bytes
    paths: list[bytes]
    env: dict[bytes, bytes]


@functools.cache
def host_python() -> HostPython:
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    paths = [part for prefix in prefixes for part in _shown_of(Path(prefix))]
    paths += map(Path, site.getsitepackages())
    scripts = []
    env = {}
    if sys.executable:
        paths += _links_from(Path(sys.executable))
        scripts.append(os.path.dirname(_plain(sys.executable)))
    if site.ENABLE_USER_SITE and os.path.isdir(site.getusersitepackages()):
        env["PYTHONUSERBASE"] = site.getuserbase()  # HOME is another directory inside
        scripts.append(os.path.join(site.getuserbase(), "bin"))
        paths += [Path(site.getusersitepackages()), Path(scripts[-1])]
    if not any(os.path.exists(os.path.join(directory, "pip")) for directory in scripts):
        scripts.append(_PIP_STAND_IN)  # or the system's pip would answer, for another Python
    env["PATH"] = ":".join(dict.fromkeys([*scripts, *_SYSTEM_PATH]))
    return HostPython(
        executable=os.fsencode(_plain(sys.executable)) if sys.executable else None,
        install_prefix=os.fsencode(os.path.abspath(sysconfig.get_path("data"))),
        paths=[os.fsencode(path) for path in _outermost(paths)],
        env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
    )


def _plain(path: str) -> str:
    """Python keeps the `..` that it was started through, and the directory before that is not shown."""
    plain = os.path.abspath(path)
    return plain if os.path.realpath(plain) == os.path.realpath(path) else path


def _shown_of(prefix: Path) -> list[Path]:
    """A prefix may hold the user's own files too: ~, ~/.local, or a project after `python -m venv .`."""
    home = Path(os.path.expanduser("~"))
    private = [home, home / ".local"]
    if os.path.exists("/proc/self/cwd/."):
        private.append(Path("/proc/self/cwd"))
    if any(Path(os.path.realpath(path)).is_relative_to(prefix.resolve()) for path in private):
        return [prefix / part for part in _PARTS_OF_A_PREFIX]
    return [prefix]


def _links_from(path: Path) -> Iterator[Path]:
    """Each name on the way from a virtual environment's python to the real program."""
    for _ in range(_MOST_LINKS):
        yield path
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))


def _outermost(paths: list[Path]) -> list[Path]:
    """Those that exist, under both their given and their real names, less any that another one contains."""
    names = {name for path in paths if os.path.exists(path) for name in (Path(os.path.abspath(path)), path.resolve())}
    return sorted(name for name in names if names.isdisjoint(name.parents))
