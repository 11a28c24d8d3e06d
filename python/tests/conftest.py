"""Fixtures for every test. Plain functions are in support.py."""

import contextlib
import os
import subprocess
import sys
import textwrap

import pytest

import deltabox
import microvms
from disturbances import Timeline
from environments import PRELUDE, Environment, link_deltabox
from skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401
from support import Host
from web import serving


def pytest_addoption(parser):
    parser.addoption("--endurance", action="store_true", help="run the longest tests, and at their full sizes")
    parser.addoption("--microvm", choices=microvms.KINDS, help="make every sandbox of this process in a microVM")
    parser.addoption("--twin", choices=("sample", "all"), default="sample", help="how much of twin/ to run")


def pytest_configure(config):
    """A program that a test gives another HOME would copy the whole Python again, into that home."""
    if os.access(home := os.path.expanduser("~"), os.W_OK):
        os.environ.setdefault("XDG_STATE_HOME", f"{home}/.local/state")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("--endurance") and item.path.name == "test_endurance.py":
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    with deltabox.Store(tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture(scope="session")
def loading_stores(tmp_path_factory):
    """Two that timelines load their own archives into, CRIU's too. Opening one for each load would be slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DELTABOX_TRUST_CRIU_ARCHIVES", "1")
        first, second = (deltabox.Store(tmp_path_factory.mktemp("loading-store")) for _ in range(2))
    with first, second:
        yield first, second


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return microvms.set_up_stand_in(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture(scope="session", autouse=True)
def booted(request, tmp_path_factory):
    """With --microvm, a checkpoint of a new sandbox on the workspace. Forking it spares each test a boot."""
    if not (kind := request.config.getoption("--microvm")):
        yield None
        return
    with microvms.using(kind, request), pytest.MonkeyPatch.context() as patch:
        patch.setattr(deltabox._sandbox, "is_microvm", lambda isolation: True)
        project = small_project(tmp_path_factory.mktemp("booted"))
        with deltabox.Sandbox(project, store=request.getfixturevalue("shared_store")) as box:
            checkpoint = box.checkpoint()
        yield checkpoint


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
    return small_project(tmp_path)


def small_project(directory):
    root = directory / "repo"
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
def box(new_box, workspace, booted):
    with booted.fork()[0] if booted else new_box(workspace) as box:
        yield box


@pytest.fixture
def new_timeline(new_box, booted, loading_stores, tmp_path):
    """Makes a sandbox on a workspace, for a test to disturb."""

    def make(workspace):
        box = booted.fork()[0] if booted else new_box(workspace)
        timeline = cleanup.enter_context(contextlib.closing(Timeline(box, loading_stores, tmp_path / "archive")))
        if booted:
            box.files.upload(workspace, ".")
        return timeline

    with contextlib.ExitStack() as cleanup:
        yield make


@pytest.fixture
def no_host_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def server(no_host_proxy):
    with serving() as started:
        yield started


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


@pytest.fixture
def environment(tmp_path):
    """An empty virtual environment."""
    return Environment(tmp_path / "environment")


@pytest.fixture
def start_in(start_host, tmp_path):
    """Starts a program in a Python that has none of the suite's packages, with `environments.PRELUDE` before it."""
    imports = str(link_deltabox(tmp_path / "imports"))

    def start(python, source, *, env=None, path=(), **options):
        env = {"PYTHONPATH": os.pathsep.join([imports, *map(str, path)]), **(env or {})}
        return start_host(PRELUDE + textwrap.dedent(source), python=python, env=env, **options)

    return start
