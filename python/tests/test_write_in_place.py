"""What a file keeps when `files.write` replaces its contents. test_full_disk.py has the writes that fail."""

import asyncio

import pytest

from support import execute, output, value


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize(("old", "new"), [(10, 3), (3, 10), (10, 0), (3 << 20, 3)])
def test_a_write_keeps_all_but_the_contents(box, sealed, old, new):
    output(
        box, f"head -c {old} /dev/zero > file; chmod 751 file; touch -d 2001-01-01 file; ln file other; ln -s file link"
    )
    execute(box, "import os; os.setxattr('file', 'user.note', b'kept'); reader = open('file', 'rb')")
    if sealed:
        box.checkpoint()
    before = output(box, "stat -c '%n %A %u %g %h %i' file other link")
    box.files.write("link", "n" * new)
    assert output(box, "stat -c '%n %A %u %g %h %i' file other link") == before
    assert box.files.read("other") == value(box, "reader.read().decode()") == "n" * new
    assert value(box, "os.getxattr('file', 'user.note'), os.stat('file').st_mtime > 1.5e9") == (b"kept", True)


def test_a_cancelled_write_leaves_the_old_contents_or_the_new(box):
    old, new = b"o" * (24 << 20), b"n" * (48 << 20)

    async def cancel_after(seconds):
        writing = asyncio.ensure_future(box.aio.files.write("file", new))
        await asyncio.sleep(seconds)
        writing.cancel()
        await asyncio.wait([writing])

    for seconds in (0, 0.002, 0.01, 0.03):
        box.files.write("file", old)
        asyncio.run(cancel_after(seconds))
        box.checkpoint().release()  # which waits for the write to end
        assert box.files.read_bytes("file") in (old, new)


def test_an_upload_that_meets_a_directory_replaces_nothing(box, tmp_path):
    for name in "abcdefg":
        (tmp_path / "tree").mkdir(exist_ok=True)
        (tmp_path / "tree" / name).write_text("new")
    output(box, "mkdir -p tree/d; for name in a b c e f g; do printf old > tree/$name; done")
    with pytest.raises(IsADirectoryError):
        box.files.upload(tmp_path / "tree", "tree")
    assert output(box, "ls -A tree | xargs; cat tree/[abcefg]") == "a b c d e f g\n" + "old" * 6
