"""files.stat, files.mkdir and files.rename, which must agree with the same calls of a program inside."""

import asyncio
import errno
import os
import stat

import pytest

from support import execute, output, value

FIELDS = sorted(name for name in dir(os.stat_result) if name.startswith("st_"))


def assert_same_inside(box, path, follow=True):
    inside = f"__import__('os').stat({path!r}, follow_symlinks={follow})"
    seen = value(box, f"[getattr({inside}, name) for name in {FIELDS}]")
    status = box.files.stat(path, follow_symlinks=follow)
    assert {name: getattr(status, name) for name in FIELDS} == dict(zip(FIELDS, seen, strict=True)), path
    return status


def test_stat_gives_what_a_program_sees(box):
    output(box, "touch -d @1234567890.123456789 old; ln -s old link; mkfifo fifo; mkdir -m 1777 dir; ln README other")
    output(box, "chown -h 5:6 old link fifo dir")
    paths = ["old", "link", "fifo", "dir", "other", "src", "src/answer.py", ".", "/", "/usr/bin/env", "/dev/shm"]
    first = [assert_same_inside(box, path, follow=False) for path in paths]
    assert (first[0].st_mtime_ns, first[0][stat.ST_MTIME], first[0].st_uid) == (1234567890123456789, 1234567890, 5)
    assert assert_same_inside(box, "link") == asyncio.run(box.aio.files.stat("old")) == first[0]
    assert stat.S_ISCHR(assert_same_inside(box, "/dev/null").st_mode)
    checkpoint = box.checkpoint()
    checkpoint.evict()
    with checkpoint.fork()[0] as fork:
        for path, before in zip(paths, first, strict=True):
            assert os.path.samestat(assert_same_inside(fork, path, follow=False), before)


def test_mkdir(box):
    box.files.mkdir("one")
    box.files.mkdir("one", 0o700, exist_ok=True)
    box.files.mkdir("dotted/.", parents=True, exist_ok=True)
    box.files.remove("dotted")
    asyncio.run(box.aio.files.mkdir("one/two/three/", 0o1770, parents=True, user="5:6"))
    seen = output(box, "stat -c '%a %u:%g' one one/two one/two/three")
    assert seen == "755 0:0\n755 5:6\n1750 5:6\n"
    with pytest.raises(FileExistsError):
        box.files.mkdir("README", exist_ok=True)
    with pytest.raises(OSError, match="too long"):
        box.files.mkdir("undone/" + 300 * "x", parents=True)
    assert not box.files.exists("undone")


FAILURES = [
    ("stat", "missing"),
    ("stat", "README/"),
    ("stat", "loop"),
    ("mkdir", "src"),
    ("mkdir", "loop"),
    ("mkdir", "missing/dir"),
    ("mkdir", "README/dir"),
    ("mkdir", "/"),
    ("rename", "missing", "other"),
    ("rename", "README", "missing/other"),
    ("rename", "README", "src"),
    ("rename", "README/", "other"),
    ("rename", "src", "README"),
    ("rename", "src", "full"),
    ("rename", "src", "src/inner"),
    ("rename", "src/.", "other"),
    ("rename", "README", "/dev/shm/other"),
    ("rename", "/proc", "/other"),
]


def test_failures_are_those_of_a_program(box):
    output(box, "ln -s loop loop; mkdir -p full/of")
    box.rollback(start := box.checkpoint())
    execute(
        box,
        "import os\ndef failure(call, *paths):\n try: getattr(os, call)(*paths)\n except OSError as e: return e.errno",
    )
    for call, *paths in FAILURES:
        with pytest.raises(OSError) as raised:
            getattr(box.files, call)(*paths)
        inside = value(box, f"failure({call!r}, *{paths})")
        assert errno.errorcode[raised.value.errno] == errno.errorcode[inside], (call, paths)
    assert not box.diff(start)


@pytest.mark.parametrize("restored", [False, True])
def test_a_renamed_file_keeps_its_number_its_links_and_its_holders(box, restored):
    output(box, "echo one > first; ln first second; ln first third; echo old > target; ln target kept")
    execute(box, "import mmap; held = open('first', 'rb', 0); mapped = mmap.mmap(held.fileno(), 0, prot=1)")
    number = box.files.stat("first").st_ino
    if restored:
        box.rollback(box.checkpoint())
    box.files.rename("second", "third")  # two names of one file, so nothing happens
    asyncio.run(box.aio.files.rename("first", "target"))
    output(box, "printf two 1<> target")
    for _ in range(2):
        assert output(box, "cat target second third kept; stat -c %h kept") == "two\ntwo\ntwo\nold\n1\n"
        assert {assert_same_inside(box, name).st_ino for name in ("target", "second", "third")} == {number}
        assert value(box, "held.seek(0), held.read(), mapped[:]") == (0, b"two\n", b"two\n")
        assert not box.files.exists("first")
        box.rollback(box.checkpoint())


def test_a_directory_of_a_lower_layer_is_renamed_under_its_users(box):
    output(box, "mkdir src/deep; echo a > src/deep/log; ln src/deep/log outside; chown 5:6 src/deep")
    execute(box, "import os; os.chdir('src/deep'); log = open('log', 'a')")
    box.rollback(start := box.checkpoint())
    before = [box.files.stat(f"src/{name}") for name in (".", "deep", "deep/log", "answer.py")]
    box.files.rename("src", "moved/")
    assert value(box, "log.write('b'), log.flush(), os.getcwd()")[2] == "/workspace/moved/deep"
    execute(box, "os.chdir('/workspace')")
    for _ in range(2):
        for name, was in zip((".", "deep", "deep/log", "answer.py"), before, strict=True):
            assert assert_same_inside(box, f"moved/{name}")[:6] == was[:6]
        assert (box.files.read("outside"), box.files.exists("src")) == ("a\nb", False)
        box.rollback(box.checkpoint())
    box.rollback(start)
    assert box.files.list("src") == ["answer.py", "deep"]
