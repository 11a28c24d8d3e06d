"""A checkpoint goes on with another vDSO. Here the one kernel counts as another: guest/test-kernels has real ones."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import deltabox
import kernels
from skips import by_design
from support import execute, value

RELEASED = os.environ.get("DELTABOX_RELEASED", "")


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Loads an archive in a new store, as if after an upgrade."""
    monkeypatch.setenv("DELTABOX_ALWAYS_BRIDGE_VDSO", "1")
    with contextlib.ExitStack() as stores:
        yield lambda archive: stores.enter_context(deltabox.Store(tempfile.mkdtemp(dir=tmp_path))).load(archive)


def test_two_changes_of_kernel(box, upgraded, tmp_path):
    addresses = {value(kernels.begin(box), "vdso_address()")}
    box.checkpoint().save(tmp_path / "0")
    for number in (1, 2):
        addresses.add(kernels.go_on(upgraded(tmp_path / str(number - 1)), tmp_path / str(number)))
    assert len(addresses) == 3


def test_the_new_vdso_keeps_off_shared_mappings(box, upgraded, tmp_path):
    execute(
        kernels.begin(box),
        """
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in open("/proc/self/maps")]
        gap = next(a[1] for a, b in zip(spans, spans[1:]) if a[0] >= int(vdso_address(), 16) and b[0] - a[1] > 1 << 20)
        assert libc.mmap(ctypes.c_long(gap), 1 << 16, 3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | 0x100000, -1, 0) == gap
        ctypes.memset(gap, 7, 1 << 16)
        """,
    )
    box.checkpoint().save(tmp_path / "archive")
    with upgraded(tmp_path / "archive").fork()[0] as fork:
        kernels.assert_goes_on(fork)
        assert value(fork, "set(ctypes.string_at(gap, 1 << 16))") == {7}


@pytest.mark.skipif(not RELEASED, reason=by_design("it needs the earlier release that `make test-released` builds"))
def test_a_checkpoint_of_the_released_version_which_kept_no_vdso(upgraded, tmp_path):
    source = "import deltabox, sys; box = deltabox.Sandbox(); box.run_code(sys.argv[1]); box.shell('word=kept')"
    subprocess.run(
        [sys.executable, "-c", f"{source}; box.checkpoint().save('0')", kernels.STATE],
        env={**os.environ, "PYTHONPATH": str(Path(RELEASED, "python")), "DELTABOX_HOME": str(tmp_path / "old")},
        cwd=tmp_path,
        check=True,
    )
    with upgraded(tmp_path / "0").fork()[0] as box:
        # That release kept no clocks.
        execute(box, "readings = [time.clock_gettime(clock) for clock in CLOCKS]; watcher.kill()")
        execute(box, "watcher = subprocess.Popen('cat', stdin=-1, stdout=-1, bufsize=0)")
        kernels.assert_goes_on(box)
        kernels.go_on(box.checkpoint(), tmp_path / "1")
    kernels.go_on(upgraded(tmp_path / "1"), tmp_path / "2")
