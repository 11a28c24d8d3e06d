"""Files and watches through E2B's SDK, and through the addresses that it signs."""

import asyncio
import gzip
import hashlib
import io
import random

import pytest

from support import PATIENCE, wait_until

e2b = pytest.importorskip("e2b")
httpx = pytest.importorskip("httpx")

LARGE = random.Random(0).randbytes(9 << 20)  # the server moves 4 MiB at a time
BYTES = {"Content-Type": "application/octet-stream"}


@pytest.fixture
def http():
    with httpx.Client(trust_env=False, headers={"Accept-Encoding": "identity"}) as client:
        yield client


def out(box, command):
    return box.commands.run(command).stdout.strip()


def changes(watch):
    return [(event.type.value, event.name) for event in watch.get_new_events()]


@pytest.mark.parametrize("data", [b"", b"small", LARGE], ids=["empty", "small", "large"])
def test_a_write_keeps_the_file_and_replaces_its_contents_and_metadata(sandbox, data):
    out(sandbox, "head -c 10M /dev/zero >file; chmod 750 file; ln file hard; ln -s file soft")
    for options in {"metadata": {"old": "1"}}, {"gzip": True, "metadata": {"new": "2"}}:
        assert sandbox.files.write("soft", data, **options).path == "/home/user/soft"
        assert sandbox.files.read("hard", "bytes", gzip="gzip" in options) == data
    assert out(sandbox, "sha256sum <file").split()[0] == hashlib.sha256(data).hexdigest()
    with sandbox.fork()[0] as fork:
        info = fork.files.get_info("file")
        assert (info.mode, info.size, info.owner, info.metadata) == (0o750, len(data), "user", {"new": "2"})
    assert sandbox.commands.run("find /run -path '*staged/*'", user="root").stdout == ""


def test_paths_and_owners(sandbox):
    names = ["a/b/c.txt", "~/spaced é.txt", "/tmp/absolute"]
    written = sandbox.files.write_files([{"path": name, "data": name} for name in names])
    assert [file.path for file in written] == ["/home/user/a/b/c.txt", "/home/user/spaced é.txt", "/tmp/absolute"]
    assert sandbox.files.write("mine", io.BytesIO(b"root's"), user="root").path == "/root/mine"
    assert sandbox.files.make_dir("d/e") and not sandbox.files.make_dir("d/e")
    assert sandbox.files.rename("a/b", "f/g").type == e2b.FileType.DIR
    assert out(sandbox, "stat -c %U a d d/e f f/g/c.txt | uniq") == "user"
    assert sandbox.files.get_info("/root/mine").owner == "root"
    sandbox.files.remove("f"), sandbox.files.remove("f")
    assert not sandbox.files.exists("f") and not sandbox.files.exists("/tmp/absolute/under")


def test_a_listing_has_every_kind(sandbox):
    out(sandbox, r"mkdir -p t/d/e; cd t; echo 12 >d/f; ln -s d link; ln -s no lost; mkfifo pipe; touch $'\xff'")
    listed = {entry.path.removeprefix("/home/user/t/"): entry for entry in sandbox.files.list("t", depth=2)}
    assert list(listed) == ["d", "d/e", "d/f", "link", "lost", "pipe", "\ufffd"]
    assert (listed["d/f"].size, listed["d/f"].permissions, listed["pipe"].permissions[0]) == (3, "-rw-r--r--", "p")
    assert (listed["link"].symlink_target, listed["link"].symlink_target_type) == ("/home/user/t/d", e2b.FileType.DIR)
    assert (listed["lost"].type, listed["lost"].symlink_target) == (e2b.FileType.SYMLINK, "no")
    assert [entry.name for entry in sandbox.files.list("t/link", depth=10**6)] == ["e", "f"]
    assert "/proc/uptime" in [entry.path for entry in sandbox.files.list("/", depth=2)]


def test_the_kernels_files_are_the_sandboxs_own(sandbox):
    pid = sandbox.commands.run("exec sleep 100", background=True).pid
    wait_until(lambda: sandbox.files.read(f"/proc/{pid}/cmdline") == "sleep\x00100\x00")
    assert "Name:" in sandbox.files.read("/proc/self/status")
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.read("/proc/nothing")


def test_refusals_name_their_cause(sandbox):
    files = sandbox.files
    out(sandbox, "mkdir dir; touch file; mkfifo pipe; mkdir -p deep/$(printf 'd/%.0s' {1..257})")
    for cause, call in [
        ("is a directory", lambda: files.read("dir")),
        ("is a directory", lambda: files.write("dir", "")),
        ("not a directory", lambda: files.list("file")),
        ("not a directory", lambda: files.make_dir("file")),
        ("not a directory", lambda: files.watch_dir("file")),
        ("pipe", lambda: files.read("pipe")),
        ("empty", lambda: files.remove("")),
        ("256 levels", lambda: files.list("deep", depth=1000)),
        ("metadata", lambda: files.write("file", "new", metadata={"key": 4000 * "v"})),
    ]:
        with pytest.raises(e2b.InvalidArgumentException, match=cause):
            call()
    with pytest.raises(e2b.FileNotFoundException):
        files.rename("missing", "unmade/file")
    assert [entry.name for entry in files.list("")] == ["deep", "dir", "file", "pipe"] and files.read("file") == ""


@pytest.mark.parametrize("data", [b"new" * 100, LARGE], ids=["small", "large"])
def test_a_failed_upload_leaves_the_old_file(sandbox, http, data):
    sandbox.files.write("file", "old")
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n\r\n'
    for body, headers in [
        (gzip.compress(data, 0)[:-4], {**BYTES, "Content-Encoding": "gzip"}),
        (form + data, {"Content-Type": "multipart/form-data; boundary=b"}),
    ]:
        answer = http.post(sandbox.upload_url("file"), content=body, headers=headers)
        assert answer.status_code == 400 and "cut short" in answer.text
    assert sandbox.files.read("file") == "old"
    assert sandbox.commands.run("find /run -path '*staged/*'", user="root").stdout == ""


def test_a_signed_upload_writes_only_its_path(sandbox, http):
    parts = [("file", ("other", b"first")), ("file", ("another", b"second"))]
    assert http.post(sandbox.upload_url("signed"), files=parts).status_code == 400
    assert out(sandbox, "ls; cat signed") == "signed\nfirst"


def test_a_download_is_an_attachment_with_ranges(sandbox, http):
    name = 'a "page".html'
    sandbox.files.write(name, b"<script>" * 1000, use_octet_stream=True)
    page = http.get(sandbox.download_url(name), headers={"Accept-Encoding": "gzip"})
    assert (page.content, page.headers["Content-Encoding"]) == (b"<script>" * 1000, "gzip")
    assert page.headers["Content-Disposition"] == r'attachment; filename="a \"page\".html"'
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    sandbox.files.write("large", LARGE)
    part = http.get(sandbox.download_url("large"), headers={"Range": "bytes=4000000-8999999"})
    assert (part.status_code, part.content) == (206, LARGE[4_000_000:9_000_000])


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_download_of_a_file_that_is_replaced_fails(sandbox, http, encoding):
    sandbox.files.write("part", LARGE)
    out(sandbox, "cat part part part part part >file; truncate -s 1G file other")
    with http.stream("GET", sandbox.download_url("file"), headers={"Accept-Encoding": encoding}) as answer:
        out(sandbox, "mv other file")
        with pytest.raises(httpx.RemoteProtocolError):
            answer.read()


def test_a_watch_tells_each_kind_of_change(sandbox):
    sandbox.files.make_dir("w/old")
    flat, deep = sandbox.files.watch_dir("w"), sandbox.files.watch_dir("w", recursive=True, include_entry=True)
    assert sandbox.commands.list() == []
    out(sandbox, r"cd w; echo >a; chmod 600 a; mv a $'b\n'; rm b?")
    kinds = [kind for kind in changes(flat) if kind != ("chmod", "a")]  # an emulated owner is one more change of mode
    assert kinds == [("create", "a"), ("write", "a"), ("rename", "a"), ("create", "b\n"), ("remove", "b\n")]
    assert ("chmod", "a") in changes(deep)
    out(sandbox, "cd w; mv old new; mkdir -p new/x/y; echo 123 >new/x/y/z")
    written = [event for event in deep.get_new_events() if event.type.value == "write"]
    assert {(event.name, event.entry.size) for event in written} == {("new/x/y/z", 4)}
    assert changes(flat) == [("rename", "old"), ("create", "new")]
    flat.stop()
    with pytest.raises(e2b.NotFoundException):
        flat.stop()


def test_a_watch_follows_forks_and_pauses(sandbox, served):
    watch = sandbox.files.watch_dir("")
    sandbox.files.make_dir("before")
    with sandbox.fork()[0] as fork:
        fork.files.make_dir("forked")
        headers = {"X-Access-Token": fork._envd_access_token, "E2b-Sandbox-Id": fork.sandbox_id}
        headers["Content-Type"] = "application/json"
        _, told = served.ask(
            "POST", "/filesystem.Filesystem/GetWatcherEvents", {"watcherId": watch._watcher_id}, headers
        )
        assert {event["name"] for event in told["events"]} == {"before", "forked"}
    sandbox.pause()
    sandbox.connect().files.make_dir("resumed")
    assert [name for kind, name in changes(watch) if kind == "create"] == ["before", "resumed"]


def test_a_watch_says_when_it_has_lost_changes(sandbox):
    watch = sandbox.files.watch_dir("")
    out(sandbox, f"exec 3>{250 * 'a'} 4>{250 * 'b'}; for i in {{1..20000}}; do echo >&3; echo >&4; done")
    assert len(watch.get_new_events()) > 10_000
    with pytest.raises(e2b.SandboxException, match="changes have been lost"):
        watch.get_new_events()


def test_a_streamed_watch_ends_with_its_stream(sandbox):
    def watchers(box):
        return out(box, "cat /proc/[0-9]*/comm | grep -c ^watch- || true")

    async def watch():
        box, events = await e2b.AsyncSandbox.connect(sandbox.sandbox_id), asyncio.Queue()
        handle = await box.files.watch_dir("", events.put_nowait)
        await box.files.make_dir("made")
        assert (await asyncio.wait_for(events.get(), PATIENCE)).name == "made"
        with sandbox.fork()[0] as fork:
            wait_until(lambda: watchers(fork) == "0")
        assert watchers(sandbox) == "1"
        await handle.stop()

    asyncio.run(watch())
    wait_until(lambda: watchers(sandbox) == "0")
