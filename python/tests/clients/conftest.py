"""What the tests of Inspect AI and Harbor share."""

import os
import subprocess
import sys

import pytest
from harnesses import BASE, NO_REPORTS

import bases
import deltabox

os.environ.update(NO_REPORTS)


@pytest.fixture(scope="session")
def base_store(tmp_path_factory):
    """A store in which the local Debian root goes by the name that the examples use."""
    context = tmp_path_factory.mktemp("base")
    (context / "Dockerfile").write_text(f"FROM {bases.base('debian.tar')}\nRUN useradd -m app\n")
    with deltabox.Store(tmp_path_factory.mktemp("base-store")) as store:
        store.build(context, tag=BASE)
        yield store


@pytest.fixture
def home(base_store, monkeypatch, no_host_proxy):
    """Makes that the default store. No sandbox may be left in it."""
    monkeypatch.setenv("DELTABOX_HOME", str(base_store.path))
    yield base_store
    assert base_store.stats().sandboxes == 0


@pytest.fixture
def start_command(home, tmp_path):
    """Starts a harness's own command, with no network at all."""
    offline = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--user", "--map-current-user", "--net"]
    started = []

    def start(name, *arguments, **variables):
        own = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("DATA", "CACHE", "CONFIG")}
        process = subprocess.Popen(
            [*offline, os.path.join(sys.prefix, "bin", name), *map(str, arguments)],
            env={**os.environ, **own, "HOME": str(tmp_path), **variables},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
