"""What runs in a sandbox, and in the processes that it is compared with.

Each setup defines `counter`, and `step(n)`, which changes files and memory and sets the counter to n.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path

from .machine import CACHE, command


def heap(mebibytes: int) -> str:
    """Every page is written, and holds no zero byte. A step writes to 64 of the pages and to one file."""
    return f"""
heap = bytearray(b"\\1") * ({mebibytes} << 20)
counter = 0

def step(n):
    global counter
    counter = n
    heap[: 64 * 4096 : 4096] = bytes([n % 255 + 1]) * 64
    with open(f"edit-{{n % 50}}.txt", "w") as file:
        file.write(str(n) * 100)
"""


def noise(mebibytes: int) -> str:
    """The same with random bytes, for what goes to disk: a store keeps equal pages only once."""
    return f"""
{heap(mebibytes)}
with open("/dev/urandom", "rb") as source:
    assert source.readinto(heap) == len(heap)
del source
"""


def many_files(root: Path, count: int) -> Path:
    """A hundred to a directory."""
    for number in range(count):
        directory = root / f"directory-{number // 100}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"file-{number}").write_text(f"{number}\n" * 50)
    return root


@dataclasses.dataclass(frozen=True)
class Project:
    """A source release, used as a workspace."""

    name: str
    version: str
    edited: str  # the module that a step changes
    imports: str  # defines run_tests(), which gives the number of tests that passed
    suite: str  # a longer run of its tests, as a command

    def source(self) -> Path:
        """The release as unpacked. Nothing writes to it."""
        package = self.name.lower()
        directory = CACHE / f"{package}-{self.version}"
        if not directory.exists():
            print(f"downloading {self.name} {self.version}", flush=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as staging:
                pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", package]
                command(*pip, f"{package}=={self.version}", cwd=staging)
                command("tar", "-x", "--no-same-owner", "-f", *Path(staging).glob("*.tar.gz"), cwd=staging)
                Path(staging, directory.name).rename(directory)
        return directory

    def setup(self, mebibytes: int) -> str:
        return f"""
import importlib, os, sys
sys.path.insert(0, os.getcwd())
{self.imports}
edited = importlib.import_module("{self.edited}")
assert edited.__file__.startswith(os.getcwd())
{heap(mebibytes)}
def step(n):
    global counter
    with open(edited.__file__, "a") as file:
        file.write(f"EDIT = {{n}}\\n")
    counter = importlib.reload(edited).EDIT
    assert run_tests() > 10

step(0)
"""

    def last_edit(self, box) -> int:
        return int(box.files.read(self.edited.replace(".", "/") + ".py").split()[-1])


SYMPY = Project(
    name="SymPy",
    version="1.14.0",
    edited="sympy.ntheory.digits",
    imports="""
import sympy
def run_tests():
    names = ("sympy.ntheory.tests.test_digits", "sympy.core.tests.test_basic")
    modules = [importlib.reload(importlib.import_module(name)) for name in names]
    return len([getattr(module, name)() for module in modules for name in dir(module) if name.startswith("test_")])
""",
    suite="python -m pytest -q sympy/core/tests/test_numbers.py sympy/core/tests/test_expand.py",
)

DJANGO = Project(
    name="Django",
    version="5.2.7",
    edited="django.utils.dateparse",
    imports="""
import unittest
sys.path.insert(1, os.path.abspath("tests"))
os.environ["DJANGO_SETTINGS_MODULE"] = "test_sqlite"
import django
django.setup()
def run_tests():
    result = unittest.TestResult()
    for name in ("utils_tests.test_dateparse", "utils_tests.test_http", "utils_tests.test_datastructures"):
        unittest.defaultTestLoader.loadTestsFromModule(importlib.reload(importlib.import_module(name))).run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    return result.testsRun
""",
    suite="PYTHONPATH=. python tests/runtests.py --parallel 1 basic queries file_storage lookup expressions",
)

PROJECTS = (SYMPY, DJANGO)
