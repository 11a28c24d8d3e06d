"""Fixtures for every test. Plain functions are in support.py."""

import os
import subprocess
import sys
import textwrap

import pytest

import deltabox
from support import Host


def pytest_addoption(parser):
    parser.addoption("--endurance", action="store_true", help="run test_endurance.py at its full sizes, for minutes")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("--endurance") and item.path.name == "test_endurance.py":
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    with deltabox.Store(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(shared_store):
    """The suite's store. The checkpoints that a test takes are released after it."""
    before = set(shared_store.checkpoints())
    yield shared_store
    for checkpoint in set(shared_store.checkpoints()) - before:
        checkpoint.release()


@pytest.fixture
def own_store(tmp_path):
    """A store that nothing else uses, for tests that count what is in it."""
    with deltabox.Store(tmp_path / "own-store") as store:
        yield store


@pytest.fixture
def other_store(tmp_path):
    """A second one, which has nothing in common with the first."""
    with deltabox.Store(tmp_path / "other-store") as store:
        yield store


@pytest.fixture
def workspace(tmp_path):
    """A small project on the host."""
    root = tmp_path / "repo"
    (root / "src").mkdir(parents=True)
    (root / "src" / "answer.py").write_text("ANSWER = 42\n")
    (root / "README").write_text("hello\n")
    return root


@pytest.fixture
def new_box(store):
    """Makes sandboxes as Sandbox() does, and closes them after the test."""
    boxes = []

    def make(*arguments, **options):
        boxes.append(deltabox.Sandbox(*arguments, **{"store": store, **options}))
        return boxes[-1]

    yield make
    for box in boxes:
        box.close()


@pytest.fixture
def box(new_box, workspace):
    return new_box(workspace)


@pytest.fixture
def start_host(tmp_path):
    """Starts a Python program that uses DeltaBox, in a session and with a default store of its own."""
    hosts = []

    def start(source, *, python=sys.executable, before=(), env=None, **options):
        store = tmp_path / f"host-store-{len(hosts)}"
        process = subprocess.Popen(
            [*before, python, "-u", "-c", "import deltabox, os, signal, sys, time\n" + textwrap.dedent(source)],
            env={**os.environ, "DELTABOX_HOME": str(store), **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        hosts.append(Host(process, store))
        return hosts[-1]

    yield start
    for host in hosts:
        with host.process:
            host.process.kill()


@pytest.fixture
def run_host(start_host):
    """Runs such a program to its end, which must be clean, and gives what it printed."""
    return lambda source, **options: start_host(source, **options).finish()
