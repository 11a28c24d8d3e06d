"""Small Pythons for a test to change, and programs that run in them."""

import importlib.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import deltabox

# What such a program starts with. ask gives a value's text or an error's name, and tell waits for finish().
PRELUDE = """
def ask(box, source):
    result = box.run_code(source, timeout=60)
    return result.text if result.error is None else result.error.name
def tell(*words):
    print(*words, flush=True)
    sys.stdin.read()
"""


def link_deltabox(directory):
    """Gives a directory from which another Python can import DeltaBox, and none of the suite's packages."""
    directory.mkdir()
    for name in ("cffi", "pycparser", "_cffi_backend"):
        origin = Path(importlib.util.find_spec(name).origin)
        origin = origin.parent if origin.stem == "__init__" else origin
        (directory / origin.name).symlink_to(origin)
    (directory / "deltabox").symlink_to(Path(deltabox.__file__).parent)
    return directory


class Environment:
    def __init__(self, prefix):
        venv.create(prefix, symlinks=True)
        self.prefix, self.python = prefix, prefix / "bin/python"
        [self.packages] = prefix.glob("lib/*/site-packages")

    def install(self, version):
        """As pip does: the old files go, and new ones come."""
        shutil.rmtree(self.packages / "pkg", ignore_errors=True)
        write(self.packages, {f"pkg/{name}.py": f"V = {version}\n" for name in ("__init__", "lazy")})


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def uv(*arguments, cache):
    program = shutil.which("uv") or str(Path(sys.executable).with_name("uv"))
    return [program, "--quiet", "--offline", "--no-config", "--cache-dir", str(cache), *map(str, arguments)]


def disk_use(path):
    return int(subprocess.run(["du", "-sB1", path], capture_output=True, text=True, check=True).stdout.split()[0])
