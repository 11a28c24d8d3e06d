"""The machine that the benchmarks run on."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deltabox-bench"
ROOT = Path(__file__).resolve().parent.parent
SHARED = Path("/var/cache/deltabox-bench")
"""What root sets up for the user nobody."""
PYTHON = SHARED / "venv/bin/python" if os.geteuid() == 0 else Path(sys.executable)
"""The one that is measured, in sandboxes and in the baselines."""


class Unavailable(Exception):
    """A baseline cannot run here. The message says why, and goes in the table."""


def command(*arguments: object, **options: object) -> str:
    done = subprocess.run([str(argument) for argument in arguments], capture_output=True, text=True, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{done.args} ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def require_root(packages: list[str]) -> None:
    """Also installs those of the Debian packages that are missing."""
    if os.geteuid() != 0:
        raise Unavailable("needs root")
    try:
        known = command("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package}\n").splitlines()
        if missing := [package for package in packages if f"installed {package}" not in known]:
            print(f"installing {' '.join(missing)}", flush=True)
            command("apt-get", "update")
            command("apt-get", "install", "--yes", "--no-install-recommends", *missing)
    except FileNotFoundError:
        raise Unavailable("needs Debian's apt") from None


def kilobytes(path: str) -> dict[str, int]:
    """The sizes in a file like /proc/meminfo."""
    return {name: int(size) for name, size in re.findall(r"^(\w+): +(\d+) kB", Path(path).read_text(), re.MULTILINE)}


def file_system(directory: Path) -> str:
    return command("findmnt", "--noheadings", "--output=FSTYPE", "--target", directory).split()[-1]


def describe(directory: Path) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    huge_mode = re.search(r"\[(\w+)\]", huge_pages.read_text())[1] if huge_pages.exists() else "absent"
    return (
        f"{processor}, {len(os.sched_getaffinity(0))} cores, {kilobytes('/proc/meminfo')['MemTotal'] / 2**20:.0f} GiB; "
        f"Linux {platform.release().partition('-')[0]}, {file_system(directory)}, "
        f"transparent huge pages `{huge_mode}`; "
        f"Python {sys.version.split()[0]}; as {'root' if os.geteuid() == 0 else 'an unprivileged user'}"
    )
