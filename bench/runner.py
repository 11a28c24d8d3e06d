"""Runs each scenario in a process of its own, which is never root's.

Where root is running the benchmarks, it first does the scenario's `as_root(bench)`, if there is one. The scenario finds
what that returned through `bench.from_root()`.
"""

import contextlib
import importlib
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from . import machine
from .harness import Bench
from .machine import ROOT, SHARED, Unavailable, command

_NEEDED = ("bench", "python/deltabox", "examples", ".ci", "pyproject.toml")


@contextlib.contextmanager
def nobody() -> Iterator[dict[str, Any]]:
    """The options of Popen for that user. It may be unable to reach the checkout, and so it gets a copy."""
    user, home = pwd.getpwnam("nobody"), SHARED / "home"
    os.umask(0o022)
    home.mkdir(parents=True, exist_ok=True)
    os.chown(home, user.pw_uid, user.pw_gid)
    _install_python()
    with tempfile.TemporaryDirectory(dir=SHARED, prefix="tree-") as tree:
        os.chmod(tree, 0o755)
        command("cp", "--recursive", "--dereference", "--parents", *_NEEDED, tree, cwd=ROOT)
        command("chmod", "--recursive", "a+rX", tree)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        environment |= {"HOME": str(home), "USER": "nobody", "LOGNAME": "nobody", "PYTHONPATH": f"{tree}/python"}
        environment["PATH"] = f"{machine.PYTHON.parent}:{os.environ['PATH']}"
        environment.pop("TMPDIR", None)
        yield {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "cwd": tree, "env": environment}


def _install_python() -> None:
    """Root's own may be out of reach too. This one belongs to root, which runs it under CRIU."""
    environment = machine.PYTHON.parents[1]
    installed = environment / "pyproject.toml"
    if installed.exists() and installed.read_text() == (ROOT / "pyproject.toml").read_text():
        return
    print(f"making {environment}", flush=True)
    command(os.environ.get("UNPRIVILEGED_PYTHON", "/usr/bin/python3"), "-m", "venv", environment)
    command(machine.PYTHON, "-m", "pip", "install", "uv")
    command("bash", ".ci/packages", environment, "bench", "pandas", "playwright", "e2b-code-interpreter", cwd=ROOT)
    command("bash", ".ci/packages", environment, "langgraph", cwd=ROOT)
    command(machine.PYTHON, "-m", "compileall", "-q", "-j0", environment / "lib")
    shutil.copy(ROOT / "pyproject.toml", installed)


def run(name: str, quick: bool, user: dict[str, Any] | None) -> dict:
    module, part = _find(name)
    with Bench(quick) as bench, tempfile.TemporaryFile("w+") as findings:
        from_root: object = "needs root"
        if user and hasattr(module, "as_root"):
            try:
                from_root = module.as_root(bench, *part)
            except Unavailable as reason:
                from_root = str(reason)
        request = json.dumps([name, quick, from_root, findings.fileno()])
        options = {"cwd": ROOT, **(user or {})}
        subprocess.run(
            [machine.PYTHON, "-m", __name__],
            input=request,
            text=True,
            pass_fds=[findings.fileno()],
            check=True,
            **options,
        )
        findings.seek(0)
        return json.load(findings)


def _find(name: str) -> tuple[Any, list[str]]:
    module, *part = name.split(".")
    return importlib.import_module(f"bench.scenarios.{module}"), part


def _serve() -> None:
    name, quick, from_root, descriptor = json.load(sys.stdin)
    module, part = _find(name)
    with Bench(quick, from_root) as bench, open(descriptor, "w") as findings:
        module.run(bench, *part)
        json.dump({"machine": machine.describe(bench.scratch), "quick": quick, **bench.findings}, findings)


if __name__ == "__main__":
    _serve()
