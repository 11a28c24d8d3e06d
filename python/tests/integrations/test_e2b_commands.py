"""Commands and terminals through E2B's SDK."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import serve
from support import wait_until

e2b = pytest.importorskip("e2b")

COUNT = 4_000_000  # of lines; 31 MB, which is more than the engine keeps of unread output
FLOOD = f"seq {COUNT}; touch flooded"
FLOODED = hashlib.sha256("".join(f"{n}\n" for n in range(1, COUNT + 1)).encode()).hexdigest()


def digest(result):
    return hashlib.sha256(result.stdout.encode()).hexdigest()


def pids(box):
    return [process.pid for process in box.commands.list()]


def alive(box, pid):
    return box.commands.run(f"! kill -0 {pid} 2>/dev/null || echo alive").stdout == "alive\n"


def failure(handle):
    with pytest.raises(e2b.CommandExitException) as caught:
        handle.wait()
    return caught.value


def test_streams_user_directory_and_variables(served):
    with e2b.Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}) as box:
        result = box.commands.run("echo $A $B $USER $PWD; cat; echo é >&2", envs={"B": "command"})
        assert (result.stdout, result.stderr, result.error) == ("sandbox command user /home/user\n", "é\n", None)
        assert box.commands.run("id -u; pwd", user="root").stdout == "0\n/root\n"
        assert box.commands.run("pwd", cwd="~/../..").stdout == "/\n"
        headers = {"X-Access-Token": box._envd_access_token, "E2b-Sandbox-Id": box.sandbox_id}
        assert served.ask("GET", "/envs", headers=headers)[1]["A"] == "sandbox"


def test_endings(sandbox):
    failed = failure(sandbox.commands.run("echo out; exit 3", background=True))
    assert (failed.exit_code, failed.stdout, failed.error) == (3, "out\n", "exit status 3")
    pipeline = sandbox.commands.run("sleep 100 | (echo $BASHPID; exec sleep 100)", background=True)
    last = int(next(iter(pipeline))[0])
    assert pipeline.kill() and pids(sandbox) == [] and not pipeline.kill()
    killed = failure(pipeline)
    assert (killed.exit_code, killed.error) == (-1, "signal: killed")
    wait_until(lambda: not alive(sandbox, last))


def test_refusals_name_their_cause(sandbox):
    run = sandbox.commands.run
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        run("true", cwd="/nowhere")
    with pytest.raises(e2b.AuthenticationException, match="stranger"):
        run("true", user="stranger")
    with pytest.raises(e2b.InvalidArgumentException, match="NUL"):
        run("echo \0")
    with pytest.raises(e2b.InvalidArgumentException, match="equals sign"):
        run("true", envs={"A=B": "C"})
    with pytest.raises(e2b.InvalidArgumentException, match="without stdin"):
        run("sleep 100", background=True).send_stdin("unheard")
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(1)


def test_a_command_lasts_while_a_child_has_its_output(sandbox):
    late = sandbox.commands.run("mkfifo gate; (read <gate; echo late) & echo $$", background=True)
    assert int(next(iter(late))[0]) == late.pid
    wait_until(lambda: not alive(sandbox, late.pid))
    assert pids(sandbox) == [late.pid]
    sandbox.commands.run("echo >gate")
    assert late.wait().stdout == f"{late.pid}\nlate\n"
    server = int(sandbox.commands.run("sleep 100 >/dev/null 2>&1 & echo $!").stdout)
    assert pids(sandbox) == [] and alive(sandbox, server)


def test_a_timeout_kills_in_a_fork_too_but_spares_what_was_left_behind(sandbox):
    slow = sandbox.commands.run("sleep 100", background=True, timeout=1)
    starter = sandbox.commands.run("sleep 100 & echo $! >server", background=True, timeout=1)
    with sandbox.fork()[0] as fork:
        for handle in slow, starter:
            with pytest.raises(e2b.TimeoutException):
                handle.wait()
        for box in sandbox, fork:
            wait_until(lambda box=box: pids(box) == [] and not alive(box, slow.pid))
            assert alive(box, box.files.read("server").strip())


def test_a_stalled_reader_holds_back_only_its_command_and_loses_nothing(sandbox):
    stalled = sandbox.commands.run(FLOOD, background=True)
    with sandbox.fork()[0] as fork:
        wait_until(lambda: fork.files.exists("flooded"))  # nobody listens there
    assert not sandbox.files.exists("flooded")
    assert digest(stalled.wait()) == FLOODED


def test_a_reader_that_is_left_behind_is_told(sandbox):
    stalled = sandbox.commands.run(f"read; {FLOOD}; head -c 20M /dev/zero >&2", background=True, stdin=True)
    quick = sandbox.commands.connect(stalled.pid)
    quick.send_stdin("\n")
    assert digest(quick.wait()) == FLOODED
    with pytest.raises(e2b.SandboxException, match="output has been lost"):
        stalled.wait()


def test_a_terminal_that_is_held_back_can_be_paused(sandbox):
    terminal = sandbox.pty.create(e2b.PtySize(24, 80))
    sandbox.pty.send_stdin(terminal.pid, b"exec yes $(printf %01000d 0)\n")
    seen = []

    def held():
        seen.append(sandbox.commands.run(f"cat /proc/{terminal.pid}/comm /proc/{terminal.pid}/io").stdout)
        return seen[-1].startswith("yes") and seen[-3:] == 3 * seen[-1:]

    wait_until(held)
    sandbox.pause()
    assert sandbox.connect().pty.kill(terminal.pid)


def test_input_waits_for_room_and_arrives_whole(sandbox):
    summing = sandbox.commands.run("mkfifo gate; read <gate; sha256sum", background=True, stdin=True)
    first, rest = bytes(range(256)) * (5 << 12), [b"a" * 1000, b"b"]
    summing.send_stdin(first)
    with pytest.raises(e2b.TimeoutException):
        summing.send_stdin("refused", request_timeout=0.2)
    with ThreadPoolExecutor() as pool:
        streamed = pool.submit(sandbox.commands.stream_input, summing.pid, rest)
        sandbox.commands.run("until [ -p gate ]; do :; done; echo >gate")
        streamed.result()
    summing.close_stdin()
    assert summing.wait().stdout.split()[0] == hashlib.sha256(first + b"".join(rest)).hexdigest()


def go_on(box, counter, terminal):
    (listed, _) = box.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs) == (counter, "read a; read b; echo $a $b", {"K": "v"})
    handle = box.commands.connect(counter)
    handle.send_stdin("after\n")
    assert handle.wait().stdout == "before after\n"
    screen, shown = box.pty.connect(terminal), []
    box.pty.send_stdin(terminal, b"echo first $(stty size); read; echo then $(stty size); exit\n")
    for _, _, data in screen:
        shown.append(data)
        if b"first 30 100" in b"".join(shown):
            break
    box.pty.resize(terminal, e2b.PtySize(rows=40, cols=120))
    box.pty.send_stdin(terminal, b"\n")
    screen.wait(on_pty=shown.append)
    assert b"then 40 120" in b"".join(shown) and pids(box) == []


def test_commands_and_terminals_go_on_in_every_later_state(tmp_path):
    with serve(tmp_path) as server, server.chosen():
        box = e2b.Sandbox.create()
        counter = box.commands.run("read a; read b; echo $a $b", background=True, stdin=True, envs={"K": "v"})
        counter.send_stdin("before\n")
        started = counter.pid, box.pty.create(e2b.PtySize(rows=30, cols=100)).pid
        snapshot = box.create_snapshot().snapshot_id
        go_on(box.fork()[0], *started)
        go_on(e2b.Sandbox.create(snapshot), *started)
        assert server.ask("POST", f"/sandboxes/{box.sandbox_id}/rollback", {"to": snapshot})[0] == 204
        with pytest.raises(e2b.SandboxException, match="rolled back"):
            counter.wait()
        waiting = box.commands.connect(counter.pid)
        box.pause()
        with pytest.raises(e2b.TimeoutException, match="paused"):
            waiting.wait()
    with serve(tmp_path, "--memory", "200M") as server, server.chosen():
        box = e2b.Sandbox.connect(box.sandbox_id)
        go_on(box, *started)
        greedy = box.commands.run("exec python3 -c 'x = b\"x\" * (300 << 20); input()'", background=True, stdin=True)
        assert "limit on memory" in failure(greedy).error
