"""pip inside a sandbox with no image, whoever owns the calling Python."""

import os
import subprocess
import sys
import venv

import pytest

from environments import link_deltabox
from skips import by_design
from web import publish

TINY = {
    "tiny/__init__.py": "ANSWER = 42\ndef main(): print(ANSWER)\n",
    "tiny-1.0.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
    "tiny-1.0.data/data/share/man/man1/tiny.1": "",
}
START = """
    box = deltabox.Sandbox(network=[os.environ["SERVER"]], env={"INDEX": os.environ["INDEX"]})
    def run(command):
        result = box.run(command)
        assert result.ok, result
        return result.stdout.strip()
"""


@pytest.fixture
def run_with_index(run_host, server, tmp_path):
    def run(python, source):
        env = {"PYTHONPATH": str(link_deltabox(tmp_path / "linked")), "SERVER": server.address}
        env["INDEX"] = publish(server, "tiny", "1.0", TINY)
        if subprocess.run([python, "-c", "import _cffi_backend"], env=env).returncode != 0:
            pytest.skip(f"{python} cannot load this environment's cffi")
        return run_host(START + source, python=python, env=env)

    return run


def another_users_python():
    if os.geteuid() == 0 and "DELTABOX_TEST_ROOTS_PYTHON" not in os.environ:
        pytest.skip(by_design("the other user is root"))
    return os.environ.get("DELTABOX_TEST_ROOTS_PYTHON") or pytest.skip("`make test-unprivileged` makes one")


def python_of(kind, tmp_path):
    if kind == "a virtual environment with no pip":
        venv.create(tmp_path / "environment", symlinks=True)
        return tmp_path / "environment/bin/python"
    if kind == "the system's":
        if subprocess.run("/usr/bin/python3 -c 'import pip'", shell=True).returncode != 0:
            pytest.skip("the system's Python has no pip")
        return "/usr/bin/python3"
    return sys.executable if kind == "this one" else another_users_python()


@pytest.mark.parametrize("kind", ["this one", "a virtual environment with no pip", "the system's", "another user's"])
def test_pip_installs_through_the_proxy_and_a_rollback_undoes_it(run_with_index, tmp_path, kind):
    python = python_of(kind, tmp_path)
    source = """
    box.run_code("1")
    before = box.checkpoint()
    run("pip install $INDEX tiny")
    installed = box.checkpoint()
    for checkpoint in (installed, before, installed):
        box.rollback(checkpoint)
        print(box.run_code("import tiny; tiny.ANSWER").text, box.run("tiny").exit_code)
    """
    assert run_with_index(python, source) == "42 0\nNone 127\n42 0\n"
    assert subprocess.run([python, "-c", "import tiny"], capture_output=True).returncode == 1


def test_a_package_of_another_user_can_be_replaced(run_with_index, server, tmp_path):
    publish(server, "pip", "99.0", {"pip/__init__.py": "__version__ = 'replaced'"})
    source = """
    version = "python -c 'import pip; print(pip.__version__ == \\"replaced\\")'"
    with box.trial():
        run("pip install $INDEX --upgrade pip")
        box.checkpoint().save(os.environ["DELTABOX_HOME"] + "/saved")
        print(run(version))
    print(run(version))
    [box] = deltabox.load(box.store.path / "saved", store=box.store.path / "other").fork()
    print(run(version))
    """
    assert run_with_index(another_users_python(), source).split() == ["True", "False", "True"]
