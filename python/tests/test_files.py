"""box.files"""

import os
from pathlib import PurePosixPath

import pytest

from support import output, tree


def test_the_sandbox_and_its_caller_see_the_same_files(box):
    box.files.write("new/deep/file", "from outside")
    assert output(box, "cat /workspace/new/deep/file; echo inside > /tmp/reply") == "from outside"
    assert box.files.read(PurePosixPath("/tmp/reply")) == "inside\n"
    assert box.files.list() == ["README", "new", "src"]


@pytest.mark.parametrize(
    "data",
    [b"", b"a\r\nb\rc", "é".encode("latin-1"), "é".encode("utf-16"), bytes(range(256)) * 9999],
    ids=["empty", "crlf", "latin-1", "utf-16", "binary"],
)
def test_contents_pass_unchanged(box, data):
    box.files.write("README", data)
    assert box.files.read_bytes("README") == data
    box.files.write("copy", box.files.read("README"))
    assert box.files.read_bytes("copy") == data


def test_reading_another_encoding(box):
    box.files.write("old", "é".encode("latin-1"))
    assert box.files.read("old", encoding="latin-1") == "é"


@pytest.mark.parametrize("name", ["a b", "-rf", "$(touch x)", "new\nline", "é,:\\", os.fsdecode(b"\xff"), ".wh.name"])
def test_odd_names(box, name):
    box.files.write(f"odd/{name}", "x")
    assert box.files.list("odd") == [name]
    box.files.remove(f"odd/{name}")
    assert not box.files.exists(f"odd/{name}")


def test_the_usual_errors(box, tmp_path):
    for kind, call, path in [
        (FileNotFoundError, box.files.read, "missing"),
        (FileNotFoundError, box.files.list, "missing"),
        (FileNotFoundError, box.files.remove, "missing"),
        (IsADirectoryError, box.files.read, "src"),
        (IsADirectoryError, lambda path: box.files.write(path, ""), "src"),
        (NotADirectoryError, box.files.list, "README"),
        (NotADirectoryError, box.files.read, "README/below"),
    ]:
        with pytest.raises(kind) as raised:
            call(path)
        assert raised.value.filename == path
    with pytest.raises(FileNotFoundError, match="absent"):
        box.files.upload(tmp_path / "absent", "there")
    with pytest.raises(FileNotFoundError, match="absent"):
        box.files.download("absent", tmp_path / "here")
    assert not box.files.exists("README/below")


def test_a_fifo_does_not_hang_a_read(box):
    output(box, "mkfifo pipe")
    with pytest.raises(OSError, match="pipe"):
        box.files.read("pipe")


def test_remove_takes_a_tree_but_follows_no_link(box):
    output(box, "ln -s src link")
    box.files.remove("link")
    assert box.files.exists("src/answer.py")
    box.files.remove("src")
    assert box.files.list() == ["README"]


def test_a_tree_goes_in_and_out_unchanged(box, tmp_path, monkeypatch):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    (source / "script").write_bytes(b"#!/bin/sh\r\n")
    (source / "script").chmod(0o750)
    (source / "link").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path)
    box.files.upload("source", "inside")
    box.files.download("inside", "back")
    assert tree(tmp_path / "back") == tree(source)
    box.files.download("README", "one-file")
    assert (tmp_path / "one-file").read_text() == "hello\n"
