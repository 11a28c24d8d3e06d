"""What the conformance tests need of the machine. A lack skips the test, or fails it in CI: see skips.py."""

import shutil

import pytest


def require(present, reason):
    if not present:
        pytest.skip(reason)


def system_program(name):
    """The path of a program that a sandbox can see."""
    path = shutil.which(name, path="/usr/local/bin:/usr/bin:/usr/sbin")
    require(path, f"{name} is not installed under /usr")
    return path
