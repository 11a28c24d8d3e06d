"""`deltabox mcp`, through the official Python client."""

import base64
import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading

import pytest

import deltabox
from images import Built, small_root
from support import PATIENCE, descendants, live_processes, tree, wait_until

mcp = pytest.importorskip("mcp")
from_thread = pytest.importorskip("anyio.from_thread")

COMMAND = [sys.executable, "-m", "deltabox", "mcp"]
FILES = {"a": "one\n", "b": "two\n", "src/c": "three\n"}


class Model:
    """Calls tools, from any thread."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, progress=None, **arguments):
        call = functools.partial(self.client.call_tool, tool, arguments, PATIENCE, progress)
        return self.portal.start_task_soon(call)

    def __call__(self, tool, **arguments):
        result = self.begin(tool, **arguments).result()
        assert not result.is_error, text_of(result)
        return text_of(result)

    def refused(self, tool, **arguments):
        result = self.begin(tool, **arguments).result()
        assert result.is_error, text_of(result)
        return text_of(result)

    def run(self, command, **arguments):
        return self("run", command=command, **arguments)

    def fork(self, **arguments):
        return re.findall(r"fork-\d+", self("fork", **arguments))

    def runs(self, pattern, **arguments):
        return pattern in self.run("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '", **arguments)

    def tools(self):
        return self.portal.call(self.client.list_tools).tools

    def hints(self):
        return {tool.name: tool.annotations for tool in self.tools()}


def text_of(result):
    return "".join(block.text for block in result.content if block.type == "text")


def images_of(result):
    return [(block.mime_type, base64.b64decode(block.data)) for block in result.content if block.type == "image"]


def contents(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


@contextlib.contextmanager
def connect(*options, mode="auto"):
    """The server must log nothing."""
    parameters = mcp.StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], *map(str, options)], env=dict(os.environ)
    )
    with tempfile.TemporaryFile("w+") as log, from_thread.start_blocking_portal() as portal:
        with portal.wrap_async_context_manager(mcp.Client(mcp.stdio_client(parameters, log), mode=mode)) as client:
            yield Model(portal, client)
        log.seek(0)
        assert log.read() == ""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("mcp")
    (home / "project").mkdir()
    return home


@pytest.fixture(scope="module")
def image(home):
    """One with no bash. It also spares a further program the search through this machine's Python."""
    root = small_root("/bin/sh", "/bin/sleep", "/usr/bin/seq", "/usr/bin/head")
    return Built(root).oci_archive(home / "image.tar")


@pytest.fixture(scope="module")
def connected(home):
    with connect(home / "project", "--store", home / "store") as model:
        yield model


@pytest.fixture
def project(home):
    shutil.rmtree(project := home / "project")
    (project / "src").mkdir(parents=True)
    for name, text in FILES.items():
        (project / name).write_text(text)
    return project


@pytest.fixture
def model(connected, project):
    connected("reset")
    return connected


def test_the_tools_say_what_they_can_harm(connected, home):
    hints = connected.hints()
    assert {name for name in hints if hints[name].destructive_hint} == {"apply", "reset"}
    assert {name for name in hints if hints[name].read_only_hint} == {"read_file", "list_files", "list_states", "diff"}
    assert {hint.open_world_hint for hint in hints.values()} == {False}
    assert all("properties" in tool.input_schema for tool in connected.tools())
    assert str(home / "project") in connected.client.instructions
    assert "no network" in connected.client.instructions


def test_a_rollback_brings_back_files_variables_and_processes(model, project):
    before = tree(project)
    model("run_code", code="x = 1")
    started = model.run("echo 'it'\\''s up'; sleep 1000", background=True)
    log, stop = re.search(r"goes to (\S+), .*`(kill .*)`", started).groups()
    model("checkpoint", name="good")
    model.run(f"rm a {log}; {stop}")
    model("run_code", code="x = 2")
    wait_until(lambda: not model.runs("sleep 1000"))

    model("rollback", checkpoint="good")
    assert (model.run("cat a"), model("run_code", code="x")) == ("one\n", "1")
    assert model.runs("sleep 1000")
    wait_until(lambda: model("read_file", path=log) == "it's up\n")
    assert tree(project) == before


def test_forks_go_their_own_ways(model):
    model("run_code", code="x = 'shared'")
    first = model("checkpoint", name="step").split()[2]
    left, right = model.fork(count=2)
    model("run_code", code="x = 'left'", sandbox=left)
    second = model("checkpoint", name="step", sandbox=left).split()[2]
    model("rollback", checkpoint="step", sandbox=right)
    assert model("run_code", code="x", sandbox=right) == "'shared'"
    assert f'{second} "step", of {left}, after {first}\n' in model("list_states")

    model("close", sandbox=left)
    assert f"use one of main, {right}" in model.refused("run", command="true", sandbox=left)
    assert model("run_code", code="x", sandbox=model.fork(checkpoint=second)[0]) == "'left'"
    model("release", checkpoint=second)
    assert "no checkpoint" in model.refused("rollback", checkpoint=second)
    assert second not in model("list_states")
    model("reset")
    assert "no checkpoint" in model.refused("rollback", checkpoint=first)
    assert right not in model("list_states")


def test_another_programs_checkpoint_is_out_of_reach(model, home, image):
    with deltabox.Store(home / "store") as store, deltabox.Sandbox(image=image, store=store) as box:
        theirs = box.checkpoint("theirs")
        theirs.persist()
        secret = theirs.id
    for reference in ("theirs", secret):
        for tool in ("rollback", "fork", "release"):
            assert "no checkpoint" in model.refused(tool, checkpoint=reference)
        assert "no checkpoint" in model.refused("diff", since=reference)
    assert secret not in model("list_states")
    model("checkpoint", name=secret)
    assert "no checkpoint" in model.refused("rollback", checkpoint=secret)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("run", {"command": "echo out; echo err >&2; exit 3"}, "out\nerr\n[Exit code 3]"),
        ("run", {"command": "kill -SEGV $$"}, "SIGSEGV"),
        ("run", {"command": "sleep 1000", "timeout": 0.05}, "Timed out after 50ms"),
        ("run", {"command": "true", "timeout": 1e30}, "up to 3600"),
        ("run", {"command": "true", "timeout": 1, "background": True}, "has no timeout"),
        ("run", {"command": "true", "network": True}, "network"),
        ("run", {}, "command"),
        ("run_code", {"code": "print('so far'); 1 / 0"}, "ZeroDivisionError"),
        ("read_file", {"path": "missing"}, "list_files"),
        ("read_file", {"path": "src"}, "is a directory"),
        ("read_file", {"path": "/dev/zero"}, "is a device"),
        ("read_file", {"path": "/bin/sh"}, "not UTF-8 text"),
        ("read_file", {"path": "a", "start_line": 2}, "only 1 lines"),
        ("read_file", {"path": "a", "end_line": -1}, "count from 1"),
        ("edit_file", {"path": "a", "old_text": "", "new_text": "x"}, "is empty"),
        ("edit_file", {"path": "a", "old_text": "two", "new_text": "x"}, "is not in a"),
        ("checkpoint", {"name": 201 * "n"}, "200 bytes"),
        ("fork", {"count": 64}, "64 sandboxes"),
        ("fork", {"count": -1}, "-1"),
        ("close", {"sandbox": "main"}, "stays open"),
        ("diff", {"path": "../x"}, "inside it"),
        ("apply", {"path": "/tmp"}, "path"),
    ],
)
def test_a_failure_is_a_tool_error_that_names_its_cause(model, tool, arguments, expected):
    assert expected in model.refused(tool, **arguments)


def test_long_output_keeps_its_ends_and_says_where_the_rest_is(model):
    head, size, first, last, log, tail = re.fullmatch(
        r"(.*)\[(\d+) bytes .* lines (\d+) to (\d+)\. They are in (\S+), [^\n]*\n(.*)", model.run("seq 50000"), re.S
    ).groups()
    lines = [f"{number}\n" for number in range(1, 50001)]
    assert (head, tail) == ("".join(lines[: int(first) - 1]), "".join(lines[int(last) :]))
    assert 20000 < len(head + tail) == len("".join(lines)) - int(size) <= 24000
    assert model("read_file", path=log, start_line=25000, end_line=25001).startswith("25000\n25001\n[")
    assert "No changes" in model("diff")

    head, _, tail = model("run_code", code="print('x' + 50000 * '語', end='y')").split("\n")
    assert re.fullmatch("x語+y", head + tail)
    assert "passed 8 MiB" in model.run("yes | head -c 9M")
    assert model.run(r"printf 'a\0\377é'").startswith(r"a\x00\xffé[")
    assert len(model.run("head -c 20000 /dev/zero")) < 25000


def test_plots_and_pictures_come_as_images(model):
    pytest.importorskip("matplotlib")
    plot = model.begin("run_code", code="import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); 7").result()
    [(mime, data)] = images_of(plot)
    assert (mime, data[:4], text_of(plot)) == ("image/png", b"\x89PNG", "[Image 1]\n7")

    many = model.begin("run_code", code="from PIL import Image\nfor _ in range(9): display(Image.new('L', (2, 2)))")
    assert len(images_of(many.result())) == 8
    assert "can show 8 images" in text_of(many.result())
    assert "9000 by 1 pixels" in model("run_code", code="Image.new('L', (9000, 1))")
    html = "class Rich:\n  def _repr_html_(self): return '<b>rich</b>'\nRich()"
    assert model("run_code", code=html) == "<b>rich</b>"

    model("run_code", code="Image.new('RGB', (9, 9)).save('p.jpg'); Image.new('RGB', (9, 9)).save('p.png')")
    assert images_of(model.begin("read_file", path="p.jpg").result())[0][0] == "image/jpeg"
    model.run("truncate -s 40 p.png; truncate -s 4M p.jpg")
    assert "not a whole PNG" in model.refused("read_file", path="p.png")
    assert "3 MiB" in model.refused("read_file", path="p.jpg")


def test_files_are_written_edited_listed_and_read_in_pages(model):
    model("write_file", path="new/dos", content="\ufeffx = 1\r\ny = 1\r\n")
    model("edit_file", path="new/dos", old_text="x = 1\ny", new_text="x = 1\nw = 1\ny")
    assert "more than once" in model.refused("edit_file", path="new/dos", old_text="1", new_text="2")
    model("edit_file", path="new/dos", old_text="1", new_text="2", replace_all=True)
    assert model("read_file", path="new/dos") == "\ufeffx = 2\r\nw = 2\r\ny = 2\r\n"
    assert model("list_files") == "a (4 bytes)\nb (4 bytes)\nnew/\nsrc/\n"

    model("write_file", path="long", content=(whole := "".join(f"line {number};\n" for number in range(6000))))
    seen, start = "", [1]
    while start:
        page, _, note = model("read_file", path="long", start_line=int(start[0])).partition("[")
        seen, start = seen + page, re.findall(r"start_line=(\d+)", note)
    assert seen == whole

    edits = [model.begin("edit_file", path="long", old_text=f"line {n};", new_text="edited") for n in range(20)]
    assert not any(edit.result().is_error for edit in edits)
    assert model.run("grep -c edited long") == "20\n"

    model.run("truncate -s 1G sparse; printf %030000d 0 >wide")
    assert "64 MiB" in model.refused("read_file", path="sparse")
    assert "Line 1 is cut after 24000 bytes" in model("read_file", path="wide")


def test_a_long_call_reports_progress_holds_up_no_other_and_can_be_cancelled(model):
    progressed = threading.Event()

    async def progress(*_):
        progressed.set()

    waiting = model.begin("run", progress, command="exec sleep $((500 + 500))")
    [fork] = model.fork()
    model("run_code", code="kept = 1", sandbox=fork)
    stuck = "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT}); time.sleep(1000)"
    assert "has not stopped" in model.refused("run_code", code=stuck, timeout=0.1, sandbox=fork)
    assert "`restart`" in model.refused("run_code", code="1", sandbox=fork)
    assert model("run_code", code="'kept' in dir()", restart=True, sandbox=fork) == "False"

    assert progressed.wait(PATIENCE)
    assert model.runs("sleep 1000")
    waiting.cancel()
    wait_until(lambda: not model.runs("sleep 1000"))


def test_a_rollback_ends_calls_in_flight_and_revives_the_interpreter(model):
    model("run_code", code="x = 1")
    model("checkpoint", name="alive")
    assert "variables are lost" in model.refused("run_code", code="import os; os._exit(1)")
    waiting = model.begin("run", command="exec sleep 1000")
    wait_until(lambda: model.runs("sleep 1000"))
    model("rollback", checkpoint="alive")
    assert "undone" in text_of(waiting.result())
    assert model("run_code", code="x") == "1"


def test_a_diff_is_a_patch_for_git(model, project):
    model.run("echo 1 >a; rm b")
    model("checkpoint", name="half")
    model.run("echo 3 >src/c")
    assert model("diff", since="half") == model("diff", path="src/") != model("diff")
    assert "They are at: a, b, src/c" in model("diff", path="sr")
    subprocess.run(["git", "apply"], input=model("diff"), text=True, cwd=project, check=True)
    assert contents(project) == {"a": "1\n", "src/c": "3\n"}


def test_each_apply_brings_the_host_up_to_date(model, project):
    model.run("echo 1 >a; rm b; echo new >new; echo log >out.log")
    assert contents(project) == FILES
    assert "Written: a, new, out.log\nRemoved: b" in model("apply")
    applied = tree(project)
    assert "nothing new" in model("apply")
    assert tree(project) == applied

    model.run("echo one >a; echo 2 >b; rm new; echo '*.log' >.gitignore; echo more >>out.log; touch other.log")
    (project / "src/c").write_text("the user's\n")
    model("apply")
    expected = {"a": "one\n", "b": "2\n", ".gitignore": "*.log\n", "out.log": "log\nmore\n", "src/c": "the user's\n"}
    assert contents(project) == expected


@pytest.mark.parametrize("way", ["rollback", "fork"])
def test_an_apply_takes_an_earlier_one_back_only_when_told_to(model, project, way):
    model("checkpoint", name="start")
    model.run("echo 1 >a; echo new >new")
    model("apply")
    [other] = model.fork(checkpoint="start") if way == "fork" else ["main"]
    if way == "rollback":
        model("rollback", checkpoint="start")
    model.run("echo 2 >b", sandbox=other)
    applied = tree(project)
    assert "at: a, new\n" in model.refused("apply", sandbox=other)
    assert tree(project) == applied
    model("apply", sandbox=other, replace=True)
    assert contents(project) == {**FILES, "b": "2\n"}

    [later] = model.fork(sandbox=other)
    model.run("echo 22 >b", sandbox=later)
    model("apply", sandbox=later)
    assert contents(project) == {**FILES, "b": "22\n"}


def test_an_apply_never_overwrites_the_users_work(model, project):
    model.run("echo 1 >a; echo 2 >b")
    (project / "b").write_text("mine\n")
    before = tree(project)
    assert re.search(r"nothing was applied.* at b\n.*`reset`", model.refused("apply", replace=True))
    assert tree(project) == before

    model("reset")
    model.run("echo 1 >a; echo 2 >>b")
    model("apply")
    (project / "a").write_text(FILES["a"])
    (project / "b").write_text("mine again\n")
    assert "at: a\n" in model.refused("apply")
    assert re.search("Left alone.*: b\n", model("apply", replace=True))
    assert contents(project) == {**FILES, "a": "1\n", "b": "mine again\n"}


def test_no_link_or_path_leads_out_to_the_host(model, project, tmp_path):
    (tmp_path / "private").write_text("private\n")
    model.run(f"ln -s {tmp_path} out")
    model("apply")
    for path in ("out/private", str(tmp_path / "private")):
        model.refused("read_file", path=path)
    model.run("rm out; mkdir out; echo x >out/private")
    model("apply")
    assert not (project / "out").is_symlink()

    model.run("mkdir late; echo x >late/file")
    (project / "late").symlink_to(tmp_path)
    assert "nothing was applied" in model.refused("apply")
    assert contents(tmp_path) == {"private": "private\n"}


def test_an_older_client_gets_the_operators_image_and_limits(home, image):
    options = ["--store", home / "store", "--image", image, "--disk", "1M", "--allow", "example.invalid"]
    with connect(*options, mode="legacy") as model:
        assert "It is running" in model.run("sleep 1000", background=True)
        assert {name for name, hint in model.hints().items() if hint.open_world_hint} == {"run", "run_code"}
        assert "no WORKSPACE" in model.refused("apply")
        assert "send the output to a file" in model.run("seq 500000")
        assert "limit on disk" in model.refused("run", command="head -c 2M /dev/zero >big", sandbox=model.fork()[0])


def test_the_handshake_does_not_wait_for_the_image(home):
    with connect("--store", home / "store", "--image", home / "missing.tar") as model:
        assert "run" in model.hints()
        assert re.search("no sandbox could be made.*missing.tar", model.refused("run", command="true"))


@pytest.mark.parametrize("workspace", ["/no/such/directory", __file__, ""], ids=["missing", "file", "empty"])
def test_a_bad_workspace_fails_at_once(home, workspace):
    ended = subprocess.run([*COMMAND, workspace, "--store", home / "store"], capture_output=True, text=True, input="")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert f'the workspace "{workspace}" must be a directory' in ended.stderr


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["client gone", "SIGTERM", "SIGKILL"])
def test_nothing_is_left_running(home, image, ending):
    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def run(number, command):
        send(id=number, method="tools/call", params={"name": "run", "arguments": {"command": command}})

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--store", home / "store", "--image", image], text=True, **pipes) as server:
        try:
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
            send(id=1, method="initialize", params=hello)
            send(method="notifications/initialized")
            run(2, ": >/tmp/begun; sleep 1000")
            run(3, "until test -e /tmp/begun; do :; done")
            assert [json.loads(server.stdout.readline())["id"] for _ in range(2)] == [1, 3]
            started = descendants(server.pid)
            assert len(started) > 2
            if ending:
                server.send_signal(ending)
            else:
                server.stdout.close()
                server.stdin.close()
            assert server.wait(PATIENCE) == (-ending if ending == signal.SIGKILL else 0)
            wait_until(lambda: not started & live_processes().keys())
            assert server.stderr.read() == ""
        finally:
            server.kill()
