"""The DeltaFS driver. The rest of the suite uses it too wherever the kernel has it."""

import os
import textwrap

import pytest

import deltabox
from deltabox._cli.features import features_here
from skips import by_design
from support import execute, value

pytestmark = pytest.mark.skipif(
    not os.environ.get("DELTABOX_TEST_DELTAFS"), reason=by_design("needs the patched overlayfs: make test-kernel")
)

HOLD = """
    import fcntl, mmap, os
    def create(name):
        fd = os.open(name, os.O_RDWR | os.O_CREAT)
        os.write(fd, b"0")
        return fd
    written, gone = create("written"), create("gone")
    mapped = mmap.mmap(create("mapped"), 1)
    os.link("written", "link")
    def put(byte):
        os.pwrite(written, byte, 0)
        os.pwrite(gone, byte, 0)
        mapped[:] = byte
    def seen():
        by_name = [open(name, "rb").read() for name in ("written", "link", "mapped")]
        return {*by_name, os.pread(written, 1, 0), os.pread(gone, 1, 0), mapped[:]}
    def device():
        return os.stat(".").st_dev
"""


def holding(box):
    execute(box, HOLD)
    box.checkpoint()  # it finds the interpreter's libraries, and so mounts anew
    return box


def test_checkpoints_stay_on_one_mount_and_keep_each_state(box):
    device = value(holding(box), "device()")
    saved = {}
    for number in range(10):  # enough for layers to be merged
        byte = b"%d" % number
        execute(box, f"put({byte})" + ("; os.unlink('gone')" if number == 4 else ""))
        saved[byte] = box.checkpoint()
        assert value(box, "device(), seen()") == (device, {byte})
    for byte in (b"7", b"0", b"4", b"9"):
        box.rollback(saved[byte])
        assert value(box, "seen()") == {byte}
        assert value(box, "put(b'x'); seen()") == {b"x"}
    assert saved[b"6"].diff(saved[b"5"]).changed == ["link", "mapped", "written"]


def test_a_failed_switch_changes_nothing(run_host, tmp_path):
    (tmp_path / "points").mkdir()
    source = f"""
        box = deltabox.Sandbox()
        box.run_code({textwrap.dedent(HOLD)!r})
        box.checkpoint()
        box.run_code("put(b'1')")
        box.store.settle()  # a spare passes the same point
        open(os.environ["DELTABOX_FAILPOINTS"] + "/files-switch", "w").close()
        try:
            box.checkpoint()
        except deltabox.DeltaBoxError:
            print(box.run_code("seen()").text)
        saved = box.checkpoint()
        box.run_code("put(b'2')")
        box.rollback(saved)
        print(box.run_code("seen()").text)
    """
    assert run_host(source, env={"DELTABOX_FAILPOINTS": str(tmp_path / "points")}) == "{b'1'}\n" * 2


@pytest.mark.parametrize("drivers", [("deltafs", "overlay"), ("overlay", "deltafs")], ids="-to-".join)
def test_either_driver_opens_what_the_other_stored(drivers, monkeypatch, tmp_path):
    monkeypatch.setenv("DELTABOX_FILES_DRIVER", drivers[0])
    with deltabox.Store(tmp_path / "store") as store:
        box = holding(deltabox.Sandbox(store=store))
        execute(box, "put(b'1')")
        box.checkpoint()
        box.files.write("other", "so that the held files lie in an older layer")
        box.checkpoint("kept").persist()
    monkeypatch.setenv("DELTABOX_FILES_DRIVER", drivers[1])
    with deltabox.Store(tmp_path / "store") as store:
        assert f"the {drivers[1]} driver" in features_here(str(store.path))["files"].lower()
        box = store.get("kept").fork()[0]
        assert value(box, "seen()") == {b"1"}
        assert value(box, "put(b'2'); seen()") == {b"2"}
