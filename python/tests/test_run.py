"""run, shell, start and processes."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import deltabox
from support import PATIENCE, output, read_until, runs, wait_until


def test_a_failing_command_is_a_result(box):
    result = box.run("echo out; echo err >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 3)
    assert not (result.ok or result.timed_out or result.truncated)
    assert box.run("no-such-program").exit_code == 127
    assert box.run("kill -TERM $$").exit_code == -signal.SIGTERM
    assert box.run("").ok


def test_starts_in_the_workspace(box):
    assert output(box, "pwd; cat README") == "/workspace\nhello\n"
    assert output(box, "pwd", cwd="src") == "/workspace/src\n"
    assert output(box, "pwd", cwd="/tmp") == "/tmp\n"
    with pytest.raises(FileNotFoundError, match="missing"):
        box.run("true", cwd="missing")


def test_each_run_has_a_new_shell(box):
    box.run("cd src; export LEFT=over")
    assert output(box, 'echo "$PWD:$LEFT"') == "/workspace:\n"


def test_environment_stays_text(new_box):
    odd = "a b='c' $(echo no) \"é\"\n"
    box = new_box(env={"A": odd, "B": "sandbox"})
    assert output(box, 'printf %s "$A$B"') == odd + "sandbox"
    assert output(box, 'printf %s "$B"', env={"B": odd}) == odd


def test_standard_input(box):
    assert output(box, "cat") == ""
    assert output(box, "cat", stdin="é\r\n") == "é\r\n"
    data = bytes(range(256)) * 4096
    assert box.run("cat", stdin=data).stdout_bytes == data
    assert box.run("true", stdin=data).ok


def test_output_is_not_translated(box):
    result = box.run(r"printf 'a\r\nb\r\0\377'")
    assert (result.stdout, result.stdout_bytes) == ("a\r\nb\r\0\ufffd", b"a\r\nb\r\0\xff")


def test_a_flood_keeps_its_start_and_end(box):
    result = box.run("echo first; head -c 40000000 /dev/zero; echo last")
    assert result.ok and result.truncated
    assert result.stdout.startswith("first\n") and result.stdout.endswith("last\n")
    assert len(result.stdout) < 20_000_000


def test_timeout_kills_the_command_and_keeps_its_output(box):
    result = box.run("echo before; sleep 1000 | sleep 1001", timeout=1)
    assert (result.timed_out, result.ok, result.stdout) == (True, False, "before\n")
    wait_until(lambda: not runs(box, "sleep 1000") and not runs(box, "sleep 1001"))


def test_a_zero_timeout_is_a_limit(box):
    assert box.run("sleep 1000", timeout=0).timed_out
    assert box.run("true", timeout=float("inf")).ok


def test_the_background_runs_on(box):
    assert output(box, "sleep 1000 & echo started") == "started\n"
    wait_until(lambda: runs(box, "sleep 1000"))


@pytest.mark.parametrize("method", ["run", "shell"])
def test_output_streams_before_the_end(box, method):
    pieces = []

    def on_output(piece):
        pieces.append(piece)
        box.files.write(piece.stream, "")

    # The command goes on only when the callback has seen each part. The first ends inside the character é.
    wait = "until [ -e {} ]; do sleep 0.01; done"
    command = rf"printf 'a\303'; {wait.format('stdout')}; printf e >&2; {wait.format('stderr')}; printf '\251\r\n\303'"
    result = getattr(box, method)(command, timeout=PATIENCE, on_output=on_output)
    assert [(piece.stream, piece) for piece in pieces[:2]] == [("stdout", "a"), ("stderr", "e")]
    assert "".join(piece for piece in pieces if piece.stream == "stdout") == result.stdout == "aé\r\n\ufffd"


def test_an_exception_in_on_output_cancels_the_command(box):
    def on_output(piece):
        wait_until(lambda: runs(box, "sleep 1000"))
        raise ZeroDivisionError(piece)

    with pytest.raises(ZeroDivisionError, match="hello"):
        box.run("echo hello; sleep 1000", on_output=on_output)
    wait_until(lambda: not runs(box, "sleep 1000"))


def test_many_threads_share_a_sandbox(box):
    def work(n):
        return output(box, f"echo {n}"), box.shell(f"echo {n}").stdout, box.run_code(str(n)).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(40))) == [(f"{n}\n", f"{n}\n", str(n)) for n in range(40)]


def test_shell_keeps_its_state(box):
    box.shell('cd src; word=kept; greet() { echo "$1 $word"; }; sleep 1000 &')
    assert box.shell("greet it; pwd; jobs -p | wc -l").stdout == "it kept\n/workspace/src\n1\n"
    result = box.shell("printf out; printf err >&2; false")
    assert (result.stdout, result.stderr, result.exit_code) == ("out", "err", 1)


@pytest.mark.parametrize("command", ["echo 'open", "if true; then", "fi", "cat", "cat <<END\nopen"])
def test_shell_survives_unfinished_input(box, command):
    box.shell("word=kept")
    assert not box.shell(command, timeout=PATIENCE).timed_out
    assert box.shell("echo $word").stdout == "kept\n"


@pytest.mark.parametrize("command", ["sleep 1000", "while :; do :; done"])
def test_shell_timeout_keeps_the_state(box, command):
    box.shell("word=kept")
    assert box.shell(command, timeout=0.2).timed_out
    assert box.shell("echo $word").stdout == "kept\n"


def test_a_shell_that_exits_is_replaced(box):
    assert box.shell("exit 7").exit_code == 7
    assert box.shell("echo again").stdout == "again\n"


def test_talking_to_a_process(box):
    process = box.start(
        'while read -r line; do echo "$line in $PWD"; echo "$WORD" >&2; done; exit 4', cwd="src", env={"WORD": "done"}
    )
    assert (process.poll(), process.wait(0.01), process.read()) == (None, None, "")
    process.send("é\n")
    assert read_until(process, "done\n") == "é in /workspace/src\ndone\n"
    process.send(b"last\n", close=True)
    assert (process.wait(PATIENCE), process.poll()) == (4, 4)
    assert read_until(process, "done\n") == "last in /workspace/src\ndone\n"
    assert process.read(None) == ""


def test_read_joins_a_split_character(box):
    process = box.start(r"printf 'a\303'; read; printf '\251'")
    assert read_until(process, "a") == "a"
    process.send("\n")
    assert read_until(process, "é") == "é"


def test_kill_ends_the_whole_group(box):
    process = box.start("sleep 1000 & wait")
    wait_until(lambda: runs(box, "sleep 1000"))
    assert [entry.ppid for entry in box.processes() if entry.command == "sleep 1000"] == [process.pid]
    process.kill()
    assert process.wait(PATIENCE) == -signal.SIGKILL
    wait_until(lambda: not runs(box, "sleep 1000"))
    process.kill()


def test_kill_with_another_signal(box):
    process = box.start("trap 'exit 5' USR1; echo ready; read")
    read_until(process, "ready\n")
    process.kill(signal.SIGUSR1)
    assert process.wait(PATIENCE) == 5


def test_close_ends_calls_in_flight(box):
    started = threading.Event()
    process = box.start("sleep 1000")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(box.run, "echo started; sleep 1000", on_output=lambda _: started.set())
        assert started.wait(PATIENCE)
        box.close()
        assert isinstance(call.exception(PATIENCE), deltabox.SandboxClosed)
    box.close()
    for use in (
        lambda: box.run("true"),
        lambda: box.run_code("1"),
        box.checkpoint,
        box.fork,
        box.files.list,
        process.poll,
    ):
        with pytest.raises(deltabox.SandboxClosed):
            use()
