"""A workload with no limits fills the store's disk, which is a small tmpfs of the test's own."""

import textwrap

import pytest

from scarce import IMPORTS, PRELUDE, as_a_user_apart

SETUP = """
from pathlib import Path
small = Path(os.environ["SMALL"])
try:
    store = deltabox.Store(small / "store", spares=False)
    box = deltabox.Sandbox(store=store)
except deltabox.HostUnsupported:
    sys.exit(print("no tmpfs"))
store.settle()

def fill(box, what):
    source = {
        "blocks": "junk = open('junk', 'wb', 0)\\nwhile True: junk.write(bytes(1 << 16))",
        "deleted": "import tempfile; junk = tempfile.TemporaryFile(buffering=0)\\n"
        "while True: junk.write(bytes(1 << 16))",
        "inodes": "import os; os.mkdir('junk')\\nfor name in range(99999): open(f'junk/{name}', 'w').close()",
    }[what]
    assert "No space" in box.run_code(source).error.traceback

def fill_from_the_host():
    with pytest.raises(OSError), open(small / "junk", "wb", 0) as junk:
        while True: junk.write(bytes(1 << 16))

def with_open_file(megabytes):
    execute(box, f"log = open('log', 'wb', 0); log.write(b'x' * int({megabytes} * 2**20))")
    return box.checkpoint()

def no_space():
    return pytest.raises((OSError, deltabox.LimitExceeded), match="(?i)no space")
"""


@pytest.fixture
def on_small_disk(run_host, tmp_path):
    def run(source, room="size=48m,nr_inodes=4000"):
        (small := tmp_path / "small").mkdir()
        before = as_a_user_apart(f"mount -t tmpfs -o {room} none {small}")
        env = {**IMPORTS, "SMALL": str(small), "DELTABOX_FAILPOINTS": str(tmp_path)}
        if run_host(PRELUDE + SETUP + textwrap.dedent(source), before=before, env=env):
            pytest.skip("a store can be on tmpfs from Linux 6.6")

    return run


@pytest.mark.parametrize(("what", "megabytes"), [("blocks", 0.1), ("blocks", 6), ("deleted", 6), ("inodes", 0.1)])
def test_a_rollback_frees_the_disk(on_small_disk, what, megabytes):
    on_small_disk(f"""
        start = with_open_file({megabytes})
        for cold in (False, True, False):
            if cold: start.evict()
            fill(box, {what!r})
            box.rollback(start)
            box.files.write("more", bytes(4 << 20))  # at once
            assert box.files.list() == ["log", "more"] and value(box, "log.tell()") == len(box.files.read("log"))
    """)


@pytest.mark.parametrize("what", ["blocks", "inodes"])
@pytest.mark.parametrize("related", [False, True])
def test_a_rollback_frees_the_room_to_unpack_another_programs_checkpoint(on_small_disk, what, related):
    on_small_disk(f"""
        box.checkpoint("first").persist()
        output(box, "head -c 3M /dev/urandom > noise; truncate -s 1G sparse; mkdir many; cd many; touch $(seq 200)")
        execute(box, "log = open('log', 'wb', 0); log.write(b'x' * (3 << 20))")
        box.checkpoint("second").persist()
        before = output(box, "cksum noise log; ls . many")
        store.close()
        store = deltabox.Store(small / "store", spares=False)
        box = store.get("first").fork()[0] if {related} else deltabox.Sandbox(store=store)

        execute(box, "later = 1")
        fill_from_the_host()
        with no_space(): box.rollback(store.get("second"))
        assert value(box, "later") == 1
        (small / "junk").unlink()
        fill(box, {what!r})
        box.rollback(store.get("second"))
        assert output(box, "cksum noise log; ls . many") == before and value(box, "log.tell()") == 3 << 20
    """)


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_a_layer_that_the_disk_filled_before_is_written_when_it_is_needed(on_small_disk, what):
    source = f"""
        import logging
        logging.getLogger("deltabox").addHandler(logging.NullHandler())
        execute(box, "import socket; tie = socket.socket(socket.AF_UNIX); tie.bind('/tmp/socket')")
        box.checkpoint()
        box.files.write("noise", noise := os.urandom(500_000))
        (point := Path(os.environ["DELTABOX_FAILPOINTS"], "files-draft")).touch()
        start = box.checkpoint()
        wait_until(lambda: not point.exists())
        fill(box, {what!r})
        with no_space(): start.persist()
        box.rollback(start)
        assert box.files.list() == ["noise"] and box.files.read_bytes("noise") == noise
    """
    on_small_disk(source, room="size=96m,nr_inodes=6000")  # with less room, the checkpoint writes it


def test_a_rollback_gets_past_a_program_that_takes_whatever_is_freed(on_small_disk):
    on_small_disk("""
        start = with_open_file(1)
        box.start("while :; do cat /dev/zero >> junk; done 2> /dev/null")
        wait_until(lambda: os.statvfs(small).f_bavail == 0)
        box.rollback(start)
        assert box.files.list() == ["log"]
    """)


def test_a_rollback_frees_what_a_released_checkpoint_wrote(on_small_disk):
    on_small_disk("""
        start = with_open_file(5)
        output(box, "head -c 15M /dev/zero > sealed")
        box.checkpoint().release()
        store.settle()
        fill_from_the_host()
        box.rollback(start)
        assert box.files.list() == ["log"]
    """)


def test_a_rollback_that_would_not_free_enough_changes_nothing(on_small_disk):
    on_small_disk("""
        start = with_open_file(6)
        execute(box, "log.truncate(5); later = 1")
        box.files.write("note", "kept")
        sleeper = box.start("sleep 999")
        fill_from_the_host()
        with no_space(): box.rollback(start)
        assert (value(box, "later"), box.files.read("note"), box.files.read("log")) == (1, "kept", "xxxxx")
        assert runs(box, "sleep 999")
        (small / "junk").unlink()
        box.rollback(start)
    """)


@pytest.mark.parametrize("what", ["blocks", "inodes"])
def test_the_calls_that_free_room_need_none(on_small_disk, what):
    on_small_disk(f"""
        output(box, "mkdir -p old/deep; echo a > old/deep/file; echo b > old/other")
        execute(box, "import os; noise = os.urandom(2 << 20)")
        stored = box.checkpoint()
        stored.persist()
        filler = stored.fork()[0]
        store.settle()
        fill(filler, {what!r})
        box.files.remove("old/deep/file")
        assert box.files.list("old/deep") == []
        stored.release()
        assert store.gc() > 2 << 20
        filler.close()
        box.files.write("more", bytes(8 << 20))  # at once
        fill(box, {what!r})
        box.run_code("junk = None")
        box.files.remove("junk")
        box.files.write("more", bytes(9 << 20))
    """)


def test_a_failed_write_changes_nothing(on_small_disk):
    on_small_disk("""
        output(box, "echo old > sealed; ln -s target link")
        output(box, "truncate -s 60M sparse; echo start | dd of=sparse conv=notrunc")
        box.checkpoint()
        box.files.write("fresh", "precious")
        listing = "stat -c '%n %s %i %y' *; cat sealed fresh; head -c 9M sparse | cksum"
        before = output(box, listing)
        for name in ("fresh", "sealed", "sparse", "new", "new/deep/file", "link"):
            with no_space(): box.files.write(name, b"z" * (50 << 20))
            assert output(box, listing) == before, name
        box.files.write("fresh", b"z" * (20 << 20))  # the attempts hold no room
    """)


def test_a_write_that_shortens_a_file_needs_no_room_for_the_old_contents(on_small_disk):
    on_small_disk("""
        output(box, "head -c 25M /dev/zero > sealed")
        box.checkpoint()
        box.files.write("sealed", "short")
        fill(box, "blocks")
        box.files.write("junk", "short")
        assert box.files.read("sealed") == box.files.read("junk") == "short"
    """)


def test_a_failed_upload_or_download_replaces_nothing(on_small_disk, tmp_path):
    on_small_disk(f"""
        def make(root, text, large):
            for name in ("a", "m/a", "m/z", "z", *(["new/deep/file"] if large else [])):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text * ((12 << 20) if large and name[0] != "n" else 1))
            return root
        contents = lambda root: {{name: content for name, (_, _, content) in tree(root).items()}}
        large, old = make(Path({str(tmp_path / "large")!r}), "L", True), make(small / "old", "old", False)
        before = contents(old)

        box.files.upload(old, "tree")
        listing = output(box, "find . | sort; cat tree/? tree/m/? 2>&1; true")
        for target in ("tree", "above/tree"):
            with no_space(): box.files.upload(large, target)
        assert output(box, "find . | sort; cat tree/? tree/m/? 2>&1; true") == listing

        roomy = deltabox.Sandbox(large)
        for target in (old, old / "above" / "tree"):
            with no_space(): roomy.files.download(".", target)
        assert contents(old) == before
    """)


def test_an_overrun_of_disk_is_reported_though_others_free_more_than_it_wrote(on_small_disk):
    on_small_disk("""
        box = deltabox.Sandbox(store=store, disk="10M")
        (small / "junk").write_bytes(bytes(25 << 20))
        output(box, "seq 2000 | xargs touch")  # as on a busy machine, a measurement is slow
        (small / "junk").unlink()
        assert box.run("fallocate -l 12M large").exceeded == "disk"
    """)
