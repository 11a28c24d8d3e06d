"""The lives of sandboxes through E2B's own SDK, and our routes beside its."""

import concurrent.futures
import contextlib
import subprocess
import uuid
from datetime import timedelta

import jsonschema
import pytest
import yaml

import deltabox
from serving import serve
from support import wait_until

e2b = pytest.importorskip("e2b")
Sandbox = pytest.importorskip("e2b_code_interpreter").Sandbox


def remember(box, text):
    """Puts it in a file, a variable and a running process, whose PID it gives."""
    box.files.write("kept", text)
    box.run_code(f"kept = {text!r}")
    process = box.commands.run(f'kept={text}; while read -r; do echo "$kept"; done', background=True, stdin=True)
    process.disconnect()
    return process.pid


def recall(box, pid):
    process = box.commands.connect(pid)
    box.commands.send_stdin(pid, "\n")
    said = next(iter(process))[0].strip()
    process.disconnect()
    return {box.files.read("kept"), box.run_code("kept").text.strip("'"), said}


def listed(**query):
    pages, found = Sandbox.list(query=e2b.SandboxQuery(**query), limit=2), []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def test_a_sandbox_is_made_found_and_killed(served):
    box = Sandbox.create(timeout=60, envs={"GREETING": "it's $HOME"}, metadata={"who": "ada"})
    info = Sandbox.connect(box.sandbox_id, timeout=1).get_info()
    assert (info.state, info.metadata, info.template_id) == ("running", {"who": "ada"}, "code-interpreter-v1")
    assert timedelta(seconds=59) < info.end_at - info.started_at < timedelta(seconds=61)
    said = box.commands.run('echo "$GREETING" $E2B_SANDBOX_ID $(id -un) $PWD').stdout
    assert said == f"it's $HOME {box.sandbox_id} user /home/user\n"
    assert (box.kill(), box.kill(), box.is_running()) == (True, False, False)
    with pytest.raises(e2b.SandboxNotFoundException):
        box.connect()


def test_lists_are_filtered_and_paged_newest_first(served):
    metadata = {"a key": f"1+1=2 & 100% é {uuid.uuid4()}"}
    with contextlib.ExitStack() as cleanup:
        boxes = [cleanup.enter_context(Sandbox.create(metadata=metadata)) for _ in range(5)]
        ids = [box.sandbox_id for box in reversed(boxes)]
        boxes[-1].pause()
        assert listed(metadata=metadata) == ids
        assert listed(metadata=metadata, state=[e2b.SandboxState.PAUSED]) == ids[:1]
        assert listed(metadata=metadata, started_after=boxes[2].get_info().started_at) == ids[:3]
        assert listed(metadata=metadata, template="another") == []


def test_a_repeated_create_makes_one_sandbox(served):
    key = str(uuid.uuid4())
    with concurrent.futures.ThreadPoolExecutor() as threads:
        boxes = list(threads.map(lambda _: Sandbox.create(idempotency_key=key), range(4)))
    assert [box.kill() for box in boxes] == [True, False, False, False]


def test_forks_and_snapshots_have_the_files_variables_and_processes(sandbox):
    pid = remember(sandbox, "first")
    sandbox.run_code("import random")
    snapshot = sandbox.create_snapshot()
    copies = [*sandbox.fork(count=2), Sandbox.create(snapshot.snapshot_id)]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)
    remember(sandbox, "second")
    assert [recall(copy, pid) for copy in copies] == 3 * [{"first"}]
    assert len({copy.run_code("random.random()").text for copy in copies}) == 3
    for copy in copies:
        with copy:
            assert copy.commands.run("echo -n $E2B_SANDBOX_ID").stdout == copy.sandbox_id
    with pytest.raises(e2b.SandboxException, match="was not found"):
        Sandbox.create(snapshot.snapshot_id)


@pytest.mark.parametrize("mode", ["full", "filesystem"])
def test_a_pause_keeps_what_it_was_asked_to(sandbox, mode):
    pid = remember(sandbox, "paused")
    assert (sandbox.pause(mode=mode), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    sandbox.connect()
    if mode == "full":
        assert recall(sandbox, pid) == {"paused"}
    else:
        assert (sandbox.files.read("kept"), sandbox.commands.list()) == ("paused", [])
        assert sandbox.run_code("kept").error.name == "NameError"


def test_a_pause_loses_no_write_that_was_confirmed(sandbox):
    def write_until_refused(name):
        with contextlib.suppress(e2b.SandboxException):
            for count in range(100_000):
                sandbox.files.write(f"{name}-{count}", "")
                confirmed.add(f"{name}-{count}")

    confirmed, sandbox = set(), Sandbox.connect(sandbox.sandbox_id, retries=0)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        writers = threads.map(write_until_refused, "abc")
        wait_until(lambda: len(confirmed) > 10)
        sandbox.pause()
        list(writers)
    assert confirmed <= {entry.name for entry in sandbox.connect().files.list(".")}


def test_a_refused_pause_leaves_the_sandbox_as_it_was(sandbox):
    waiting = sandbox.commands.run("read -r line; echo $line", background=True, stdin=True)
    sandbox.run_code("""
import socket, struct
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
link.send(struct.pack("IHHII4x", 20, 18, 0x301, 1, 0))  # the answer stays unread
""")
    with pytest.raises(e2b.SandboxException, match="422.*netlink"):
        sandbox.pause()
    waiting.send_stdin("still here\n")
    assert (waiting.wait().stdout, sandbox.get_info().state) == ("still here\n", "running")


def test_at_its_timeout_a_sandbox_ends_or_pauses(served):
    ended, paused = Sandbox.create(), Sandbox.create(lifecycle={"on_timeout": "pause"})
    with paused, Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as waking:
        waking.run_code("x = 1")
        for box in (ended, paused, waking):
            box.set_timeout(0)
        wait_until(lambda: paused.get_info().state == waking.get_info().state == "paused" and not ended.is_running())
        assert ended.sandbox_id not in listed()
        assert (paused.is_running(), waking.run_code("x").text) == (False, "1")


def test_what_is_stored_outlives_a_kill_and_a_stop(tmp_path):
    with serve(tmp_path) as server, server.chosen():
        paused, running, brief = (
            Sandbox.create(envs={"A": "1"}, metadata={"b": "2"}),
            Sandbox.create(),
            Sandbox.create(),
        )
        pid = remember(paused, "stored")
        snapshot = paused.create_snapshot(name="named").snapshot_id
        paused.pause()
        running.pause()
        running.connect()  # what it stored is now out of date
        brief.pause()
        assert (
            server.ask("PUT", f"/sandboxes/{brief.sandbox_id}/paused-retention", {"pausedRetentionSeconds": 1})[0]
            == 204
        )
        server.process.kill()
        server.process.wait()

    port = server.url.rpartition(":")[2]
    with serve(tmp_path, "--port", port) as server, server.chosen():
        wait_until(lambda: listed() == [paused.sandbox_id])
        assert recall(paused.connect(), pid) == {"stored"}  # with the token that it had
        assert (paused.commands.run("echo $A").stdout, paused.get_info().metadata) == ("1\n", {"b": "2"})
        kept = Sandbox.create(snapshot, lifecycle={"on_timeout": "pause"})
        assert Sandbox.delete_snapshot(snapshot)

    with serve(tmp_path, "--port", port) as server, server.chosen():
        assert listed() == [kept.sandbox_id]
        assert recall(kept.connect(), pid) == {"stored"}
        kept.kill()
    with deltabox.Store(tmp_path) as store:
        assert store.checkpoints() == []
    assert list(tmp_path.glob("deltabox-server/*/*.json")) == []


@pytest.fixture
def call(served):
    """Calls one of our own routes, whose answer must be as the server's OpenAPI describes it."""
    description = yaml.safe_load(served.ask("GET", "/openapi.yaml")[1])

    def call(method, route, body=None, query="", **names):
        status, answer = served.ask(method, route.format(**names) + query, body)
        responses = description["paths"][route][method.lower()]["responses"]
        response = responses[str(status)] if status < 400 else description["components"]["responses"]["error"]
        if "content" in response:
            jsonschema.validate(answer, response["content"]["application/json"]["schema"])
        return answer

    return call


def test_a_rollback_is_in_place(sandbox, call):
    names = {"sandbox": sandbox.sandbox_id}
    pid = remember(sandbox, "first")
    first = call("POST", "/sandboxes/{sandbox}/checkpoints", **names)["checkpointID"]
    later = remember(sandbox, "second")
    snapshot = sandbox.create_snapshot().snapshot_id
    waiting = sandbox.commands.run("sleep 100", background=True)

    assert call("POST", "/sandboxes/{sandbox}/rollback", {"to": first}, **names) == b""
    with pytest.raises(e2b.SandboxException, match="rolled back"):
        waiting.wait()
    assert (recall(sandbox, pid), [process.pid for process in sandbox.commands.list()]) == ({"first"}, [pid])
    call("POST", "/sandboxes/{sandbox}/rollback", {"to": snapshot}, **names)
    assert recall(sandbox, later) == {"second"}
    call("POST", "/sandboxes/{sandbox}/rollback", {"to": first, "memory": False}, **names)
    assert (sandbox.files.read("kept"), sandbox.commands.list()) == ("first", [])

    call("DELETE", "/sandboxes/{sandbox}/checkpoints/{checkpoint}", checkpoint=first, **names)
    assert call("POST", "/sandboxes/{sandbox}/rollback", {"to": first}, **names)["code"] == 404
    assert Sandbox.delete_snapshot(snapshot)


def test_a_diff_is_since_the_start_or_a_checkpoint(sandbox, call, tmp_path):
    def changes(box, query=""):
        diff = call("GET", "/sandboxes/{sandbox}/diff", query=query, sandbox=box.sandbox_id)
        return {change["path"]: change["status"] for change in diff["changes"]}, diff["patch"]

    sandbox.commands.run("echo one > edited; printf '\\xff\\0' > gone")
    found, patch = changes(sandbox)
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (found, (tmp_path / "gone").read_bytes()) == ({"edited": "added", "gone": "added"}, b"\xff\0")

    snapshot = sandbox.create_snapshot().snapshot_id
    with Sandbox.create(snapshot) as copy:
        copy.commands.run("echo two > edited; rm gone")
        assert changes(copy)[0] == {"edited": "modified", "gone": "removed"}
        assert changes(copy, "?since=base")[0] == {"edited": "added"}
        Sandbox.delete_snapshot(snapshot)
        assert "deleted" in call("GET", "/sandboxes/{sandbox}/diff", sandbox=copy.sandbox_id)["message"]


def test_the_tree_says_what_grew_from_what(sandbox, call):
    def checkpoint(name):
        return call("POST", "/sandboxes/{sandbox}/checkpoints", {"name": name}, sandbox=sandbox.sandbox_id)[
            "checkpointID"
        ]

    def tree():
        return {node["id"]: node for node in call("GET", "/tree")}

    root = checkpoint("root")
    snapshot = sandbox.create_snapshot().snapshot_id
    stored = tree()[sandbox.sandbox_id]["parent"]
    with sandbox.fork()[0] as fork:
        fork.pause()
        call("POST", "/sandboxes/{sandbox}/rollback", {"to": root}, sandbox=sandbox.sandbox_id)
        branch = checkpoint("branch")
        parents = {root: None, stored: root, fork.sandbox_id: stored, branch: root, sandbox.sandbox_id: branch}
        assert {id: tree()[id].get("parent") for id in parents} == parents
        assert (tree()[stored]["kind"], tree()[branch]["name"]) == ("snapshot", "branch")
        assert call("POST", "/sandboxes/{sandbox}/rollback", {"to": stored}, sandbox=sandbox.sandbox_id) == b""
        Sandbox.delete_snapshot(snapshot)
        assert tree()[sandbox.sandbox_id]["parent"] == root
    sandbox.kill()
    assert not parents.keys() & tree().keys()
