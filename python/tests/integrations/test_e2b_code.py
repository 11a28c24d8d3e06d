"""The code interpreter, through E2B's own SDK."""

import base64
import concurrent.futures
import contextlib
import http.client
import json
import shutil
import threading

import pytest

from serving import KEY, serve
from skips import by_design
from support import PATIENCE, wait_until

e2b = pytest.importorskip("e2b")
Sandbox = pytest.importorskip("e2b_code_interpreter").Sandbox


def run(box, code, **options):
    execution = box.run_code(code, **options)
    assert execution.error is None, execution.error.traceback
    return execution


def printed(box, code, **options):
    return "".join(run(box, code, **options).logs.stdout)


def inside(box):
    return {"X-API-Key": KEY, "E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}


@contextlib.contextmanager
def begun(server, box, code, **more):
    """An answer that has not been read. Its client goes at the end of the block."""
    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=PATIENCE)) as client:
        client.request("POST", "/execute", json.dumps({"code": code, **more}), inside(box))
        with client.getresponse() as answer:
            yield answer


def test_a_cell_gives_its_output_value_error_and_count(sandbox):
    first = run(sandbox, "import sys\nx = 41\nprint('out')\nprint('err', file=sys.stderr)\nx + 1")
    assert (first.logs.stdout, first.logs.stderr, first.text, first.execution_count) == (["out\n"], ["err\n"], "42", 1)
    failed = sandbox.run_code("    print(x)\n    1 / 0")
    assert (failed.logs.stdout, failed.error.name, failed.execution_count) == (["41\n"], "ZeroDivisionError", 2)
    assert "1 / 0" in failed.error.traceback
    assert run(sandbox, " \n").results == run(sandbox, "x;").results == []
    assert (run(sandbox, "'text'").text, run(sandbox, "!true").execution_count) == ("text", 5)


def test_output_comes_while_the_code_runs_and_in_whole_characters(served, sandbox):
    code = (
        "import os, signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
        "os.write(1, b'%d \\xf0\\x9f' % os.getpid())\nsignal.sigwait([signal.SIGUSR1])\nos.write(1, b'\\x98\\x80');"
    )
    with begun(served, sandbox, code) as answer:
        lines = (json.loads(line.decode("ascii")) for line in answer)
        texts = (line["text"] for line in lines if line["type"] == "stdout")
        printed(sandbox, f"kill -USR1 {int(next(texts))}", language="bash")
        assert list(texts) == ["\U0001f600"]
    assert printed(sandbox, "print('é\\u2028😀' * 200_000)") == "é\u2028😀" * 200_000 + "\n"


def test_a_client_that_falls_behind_is_told_and_stalls_nobody(served, sandbox):
    with begun(served, sandbox, "for _ in range(48): print('x' * (2**20 - 1))\ndone = True") as answer:
        assert run(sandbox, "done").text == "True"
        lines = [json.loads(line) for line in answer]
    kept = sum(len(line["text"]) for line in lines if line["type"] == "stdout")
    (notice,) = [line["text"] for line in lines if line["type"] == "stderr"]
    assert f"{(48 << 20) - kept} bytes of output were dropped" in notice


def test_each_format_has_its_field(sandbox):
    formats = {"text/html": "<b>", "text/markdown": "*", "text/latex": "$", "image/svg+xml": "<svg/>"}
    formats |= {"image/png": b"\x89P", "image/jpeg": b"J", "application/pdf": b"%PDF", "application/javascript": "1"}
    formats |= {"application/json": {"a": 1}, "application/vnd.x+json": [2], "text/csv": "a,b"}
    shown, value = run(sandbox, f"display({formats!r}, raw=True)\n{{1: [float('nan'), (2, None)]}}").results
    assert (shown.html, shown.markdown, shown.latex, shown.svg, shown.javascript) == ("<b>", "*", "$", "<svg/>", "1")
    assert [base64.b64decode(data) for data in (shown.png, shown.jpeg, shown.pdf)] == [b"\x89P", b"J", b"%PDF"]
    assert (shown.json, shown.extra) == ({"a": 1}, {"application/vnd.x+json": [2], "text/csv": "a,b"})
    assert (shown.is_main_result, value.is_main_result, value.json) == (False, True, {"1": [None, [2, None]]})
    assert run(sandbox, "[object()]").results[0].formats() == ["text"]


def test_data_frames_figures_and_images(sandbox):
    code = """
        import matplotlib.pyplot as plt, pandas as pd, PIL.Image
        plt.bar(["a", "b"], [1, 2])
        plt.show()
        PIL.Image.new("RGB", (2, 2)).save("dot.png")
        pd.DataFrame({"n": [1.5, None], "day": pd.to_datetime(["2020-01-02", None])})
    """
    figure, image, frame = run(sandbox, code).results
    assert [(bar.label, bar.value) for bar in figure.chart.elements] == [("a", 1), ("b", 2)]
    assert base64.b64decode(figure.png)[:4] == base64.b64decode(image.png)[:4] == b"\x89PNG"
    assert frame.data == {"n": [1.5, None], "day": ["2020-01-02T00:00:00", None]}
    assert "<table" in frame.html
    large = run(sandbox, "pd.DataFrame({'n': range(1_000_001)})")
    assert large.results[0].data is None
    assert "has no `data`" in large.logs.stderr[0]


def test_contexts_are_made_listed_restarted_and_removed(sandbox):
    before = [(context.id, context.language, context.cwd) for context in sandbox.list_code_contexts()]
    assert before[0] == ("python", "python", "/home/user")
    own = sandbox.create_code_context(cwd="/tmp")
    assert [context.id for context in sandbox.list_code_contexts()[len(before) :]] == [own.id]
    child = run(sandbox, "import subprocess\nsubprocess.Popen(['sleep', '1000']).pid", context=own).text
    assert sandbox.run_code("subprocess").error.name == "NameError"
    run(sandbox, "%cd /", context=own)
    sandbox.restart_code_context(own)
    fresh = run(sandbox, "import os\nos.getcwd(), 'subprocess' in dir()", context=own)
    assert (fresh.text, fresh.execution_count) == ("('/tmp', False)", 1)
    wait_until(lambda: run(sandbox, f"os.path.exists('/proc/{child}')", context=own).text == "False")

    started = threading.Event()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        code = "import time\nprint()\ntime.sleep(1000)"
        running = pool.submit(sandbox.run_code, code, context=own, on_stdout=lambda _: started.set())
        assert started.wait(PATIENCE)
        sandbox.remove_code_context(own)
        assert running.result().error.name == "InterpreterDied"
    for use in (sandbox.remove_code_context, sandbox.restart_code_context, lambda c: sandbox.run_code("1", context=c)):
        with pytest.raises(e2b.NotFoundException, match=own.id):
            use(own)
    assert len(sandbox.list_code_contexts()) == len(before)


def test_what_cannot_be_done_is_refused_by_name(served, sandbox):
    before = len(sandbox.list_code_contexts())
    with pytest.raises(e2b.SandboxException, match="cobol.*bash"):
        sandbox.run_code("1", language="cobol")
    with pytest.raises(e2b.SandboxException, match="/no/such"):
        sandbox.create_code_context(cwd="/no/such")
    for envs in ({"A=B": "c"}, {"": "c"}, {"A": "\0"}):
        with pytest.raises(e2b.SandboxException, match="400"):
            sandbox.run_code("1", envs=envs)
    assert served.ask("POST", "/execute", b"{}", inside(sandbox))[0] == 400
    assert served.ask("POST", "/execute", b"", {**inside(sandbox), "Content-Length": str(17 << 20)})[0] == 413
    assert "64 MiB" in sandbox.run_code("'x' * 2**26").error.value
    for _ in range(64 - before):
        assert served.ask("POST", "/contexts", {"language": "bash"}, inside(sandbox))[0] == 200
    with pytest.raises(e2b.SandboxException, match="64 interpreters"):
        sandbox.create_code_context()


READ_VARIABLE = {
    "python": "import os\nprint(os.environ.get('{}', 'unset'))",
    "bash": 'echo "${{{}-unset}}"',
    "js": "console.log(process.env.{} ?? 'unset')",
    "r": "writeLines(Sys.getenv('{}', 'unset'))",
}
needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason=by_design("R is too large for CI"))


@pytest.mark.parametrize("language", ["python", "bash", "js", pytest.param("r", marks=needs_r)])
def test_variables_are_the_sandboxs_and_for_one_call_its_own(served, language):
    def read(name, **envs):
        return printed(box, READ_VARIABLE[language].format(name), language=language, envs=envs)[:-1]

    odd = 'it\'s "$(é)" \\\n= `x`'
    with Sandbox.create(envs={"KEPT": odd}) as box:
        assert [read("KEPT"), read("KEPT", KEPT="over"), read("KEPT")] == [odd, "over", odd]
        assert [read("OWN", OWN=odd), read("OWN")] == [odd, "unset"]
        with box.fork()[0] as box:  # noqa: PLW2901
            assert read("E2B_SANDBOX_ID") == box.sandbox_id


def test_bash_keeps_its_state_and_a_failure_is_an_error(sandbox):
    failed = sandbox.run_code("cd /tmp; kept=1; echo oops >&2; (exit 3)", language="bash")
    assert (failed.logs.stderr, failed.error.name, failed.error.value) == (["oops\n"], "ExitStatus", "3")
    assert printed(sandbox, "\ufeffecho $kept $PWD\r\n", language="bash") == "1 /tmp\n"


def interrupt(server, box, language, code):
    """The code must print, and then go on for ever."""
    with begun(server, box, code, language=language) as answer:
        next(line for line in answer if b"stdout" in line)


def test_javascript_imports_awaits_and_keeps_its_variables(served, sandbox):
    first = "import { sep } from 'node:path'\nconst kept = await Promise.resolve(1)\nconsole.log(sep)"
    assert printed(sandbox, first, language="js") == "/\n"
    late = "const kept = 2; new Promise((done) => setTimeout(done, 1, [sep, kept]))"
    assert run(sandbox, late, language="js").text == "[ '/', 2 ]"
    error = sandbox.run_code("\nnull.x", language="js").error
    assert (error.name, error.traceback.splitlines()[1:]) == ("TypeError", ["    at cell-3:2:6"])
    assert "nothing" in sandbox.run_code("import { nothing } from 'fs'", language="js").error.value
    assert "unheard" in run(sandbox, "void Promise.reject(new Error('unheard'))", language="js").logs.stderr[0]
    interrupt(served, sandbox, "js", "console.log(); while (true);")
    interrupt(served, sandbox, "js", "console.log(); await new Promise(() => {})")
    run(
        sandbox, "require('v8').setFlagsFromString('--expose-gc'); require('vm').runInNewContext('gc()')", language="js"
    )
    with sandbox.fork()[0] as fork:
        assert run(fork, "kept", language="javascript").text == "2"


def test_typescript_is_compiled_or_names_what_it_lacks(sandbox):
    first = sandbox.run_code("import { sep } from 'path'\nenum Side { Left, Right }", language="ts")
    if first.error and not shutil.which("tsc"):
        assert "npm install typescript" in first.error.value
    else:
        assert run(sandbox, "const both: string = sep + Side.Right; both", language="ts").text == "/1"
        assert sandbox.run_code("let missing: = 1", language="ts").error.name == "SyntaxError"


def test_java(served, sandbox):
    first = run(sandbox, 'int kept = 5; System.out.println(System.getProperty("A"))', language="java", envs={"A": "é"})
    assert (first.logs.stdout, first.results) == (["é\n"], [])
    assert sandbox.run_code("kept / 0", language="java").error.name == "java.lang.ArithmeticException"
    assert sandbox.run_code("missing", language="java").error.name == "CompilationError"
    interrupt(served, sandbox, "java", "{ System.out.println(); Thread.sleep(1000000); }")
    assert run(sandbox, 'System.getProperty("A") + kept', language="java").text == "null5"


@needs_r
def test_r(served, sandbox):
    value, plot = run(sandbox, "kept <- 5; plot(1:3); kept + 1", language="r").results
    assert (value.text, base64.b64decode(plot.png)[:4]) == ("[1] 6", b"\x89PNG")
    assert sandbox.run_code("stop('bad')", language="r").error.value == "bad"
    interrupt(served, sandbox, "r", "print(1); repeat {}")
    assert run(sandbox, "kept", language="r").text == "[1] 5"


def test_code_and_commands_share_their_files(sandbox):
    run(sandbox, "import os\nos.mkdir('made')\nopen('made/by-code', 'w').write('a')")
    sandbox.commands.run("echo b >>made/by-code && chmod 600 made/by-code && (umask 77; cp made/by-code made/copy)")
    assert printed(sandbox, "!echo c >>made/copy; cat made/copy; id -un") == "ab\nc\nuser\n"


def test_code_is_interrupted_when_its_client_goes(served, sandbox):
    interrupt(served, sandbox, "python", "import time\nkept = 1\nprint()\ntime.sleep(1000)")
    interrupt(served, sandbox, "bash", "kept=2; echo; sleep 1000")
    assert printed(sandbox, "echo $kept", language="bash") == "2\n"
    assert run(sandbox, "kept").text == "1"


def test_a_dead_or_stuck_interpreter_is_an_error_and_can_be_replaced(served, sandbox):
    died = sandbox.run_code("import os\nos._exit(7)")
    assert (died.error.name, "code 7" in died.error.value) == ("InterpreterDied", True)
    deaf = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nprint()\ntime.sleep(1000)"
    interrupt(served, sandbox, "python", deaf)
    assert sandbox.run_code("1").error.name == "InterpreterBusy"
    sandbox.restart_code_context("python")
    assert run(sandbox, "1").execution_count == 1


def test_a_kill_ends_the_execution_as_the_sdk_expects(sandbox):
    with pytest.raises(e2b.TimeoutException, match="was killed"):
        sandbox.run_code("import time\nprint()\ntime.sleep(1000)", on_stdout=lambda _: sandbox.kill())


def test_contexts_go_wherever_the_state_goes(tmp_path):
    def check(box):
        assert [(c.id, c.language, c.cwd) for c in box.list_code_contexts()][-2:] == listed
        execution = run(box, "kept", context=own)
        assert (execution.text, execution.execution_count) == ("1", 2)
        assert printed(box, "echo $kept $PWD", context=shell) == "2 /usr\n"
        return run(box, "random.random()", context=own).text

    with serve(tmp_path) as server, server.chosen():
        box = Sandbox.create()
        own, shell = box.create_code_context(cwd="/tmp"), box.create_code_context(cwd="/usr", language="bash")
        listed = [(own.id, "python", "/tmp"), (shell.id, "bash", "/usr")]
        run(box, "import random\nkept = 1", context=own)
        run(box, "kept=2", context=shell)
        snapshot = box.create_snapshot().snapshot_id
        assert len({check(other) for other in [*box.fork(count=2), Sandbox.create(snapshot), box]}) == 4
        box.remove_code_context(own)
        box.create_code_context()
        assert server.ask("POST", f"/sandboxes/{box.sandbox_id}/rollback", {"to": snapshot})[0] < 300
        box.pause()
    with serve(tmp_path) as server, server.chosen():
        check(Sandbox.connect(box.sandbox_id))
