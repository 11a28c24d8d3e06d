"""Jupyter's code in run_code, where there is no IPython. integrations/test_magics.py has the rest."""

import importlib.util
from pathlib import Path

import pytest

from bases import base
from images import Built, small_root
from support import execute, output, value, wait_until
from test_images import GLIBC

TICKER = """
    import asyncio
    requests, log = asyncio.Queue(), []
    async def serve():
        while True:
            log.append(await requests.get())
            requests.task_done()
    async def ask(item):
        await requests.put(item)
        await requests.join()
        return list(log)
    task = asyncio.ensure_future(serve())
    await ask(0)
"""
AWAITS = """
    import asyncio
    async def count():
        for number in range(3):
            yield await asyncio.sleep(0, number)
    text = '''
    !kept
      %as it is'''
    seen: list = await asyncio.sleep(0, [])
    async with asyncio.Lock():
        async for last in count():
            seen.append(last)
    seen, last, [n async for n in count()], text, await asyncio.sleep(0, 'é')
"""
AWAITED = ([0, 1, 2], 2, [0, 1, 2], "\n!kept\n  %as it is", "é")


@pytest.fixture
def box(box):
    if found := importlib.util.find_spec("IPython"):
        box.files.remove(Path(found.origin).parent)
    return box


def test_await_at_the_top_level(box):
    assert value(box, AWAITS) == AWAITED
    assert value(box, "asyncio.run(asyncio.sleep(0, 1))") == 1
    execute(box, "task = asyncio.create_task(asyncio.sleep(0, 2))")
    assert value(box, "await task") == 2
    execute(box, "import decimal; await task; decimal.getcontext().prec = 3")
    assert value(box, "str(decimal.Decimal(1) / 3)") == "0.333"
    execute(box, "asyncio.get_event_loop().close()")
    assert value(box, "await asyncio.sleep(0, 3)") == 3


def test_tasks_live_through_checkpoints_rollbacks_and_forks(new_timeline, workspace):
    timeline = new_timeline(workspace)
    execute(timeline.box, TICKER)
    timeline.rewind(lambda: execute(timeline.box, "await ask('lost')"))
    assert value(timeline.box, "await ask(1)") == [0, 1]
    timeline.fork()
    timeline.load()
    one, other = timeline.box.fork(2)
    with one, other:
        assert (value(one, "await ask(2)"), value(other, "await ask(3)")) == ([0, 1, 2], [0, 1, 3])


def test_tasks_run_between_cells(box):
    execute(box, "import asyncio\nawait asyncio.start_server(lambda _, to: (to.write(b'hi'), to.close()), port=8000)")
    box.rollback(box.checkpoint())
    assert output(box, "bash -c 'cat </dev/tcp/127.0.0.1/8000'") == "hi"


@pytest.mark.parametrize("wait", ["await asyncio.sleep(999)", "while True: await asyncio.sleep(0)", "while 1: id(0)"])
def test_a_timeout_ends_the_cell_and_keeps_the_other_tasks(box, wait):
    execute(box, TICKER)
    source = f"try:\n    await ask(1)\n    {wait}\nfinally:\n    await ask('cleaned')"
    ended = box.run_code(source, timeout=0.2)
    assert (ended.timed_out, ended.running, ended.error.name) == (True, False, "KeyboardInterrupt")
    assert value(box, "await ask(2)") == [0, 1, "cleaned", 2]


def test_a_timeout_ends_a_task_that_blocks_between_cells(box):
    execute(box, "import asyncio\nasync def spin():\n    open('began', 'w')\n    while True: pass\nx = 1")
    execute(box, "await asyncio.sleep(0)\nasyncio.get_running_loop().call_later(0.01, asyncio.ensure_future, spin())")
    wait_until(lambda: box.files.exists("began"))
    assert not box.run_code("x", timeout=0.05).running
    assert value(box, "x") == 1


def test_commands(box):
    source = """
        name, sizes = 'a b', {'k': 1.5}
        !echo "{name}" $name.txt {sizes['k']:.2f} '$name' $$name $USER_UNSET {1..2} {{x}} it\\'s; echo no >&2; exit 3
        def each(word):
            for number in range(2):
                !echo {word} \\
                    $number | awk '{print}'
        each('w')
        lines = !printf 'x\\ny\\n'
        _exit_code, lines, lines.s
    """
    execution = execute(box, source)
    assert (execution.stdout, execution.stderr) == ("a b a b.txt 1.50 $name 1 2 {x} it's\nw 0\nw 1\n", "no\n")
    assert execution.text == "(0, ['x', 'y'], 'x y')"
    assert box.get("lines") == ["x", "y"]
    assert execute(box, "!echo {name!r} {len(name)} | awk '{print($0)} END {exit(0)}'").stdout == "a b 3\n"
    assert value(box, "!exit 3\n_exit_code") == 3
    assert box.run_code("\ufeff  !echo one\r\n  !echo two\r\n").stdout == "one\ntwo\n"
    assert execute(box, f"!echo {'x' * 200_000} | wc -c").stdout == "200001\n"


def test_a_timeout_ends_a_command_and_its_cell(box):
    ended = box.run_code("x = 1\n!trap '' INT; sleep 999 | cat\nx = 2", timeout=0.3)
    assert (ended.error.name, ended.running, value(box, "x")) == ("KeyboardInterrupt", False, 1)
    wait_until(lambda: not any("sleep" in process.command for process in box.processes()))


def test_python_is_never_taken_for_a_notebooks_syntax(box):
    source = "ls = 7\nx = (ls\n%ls\n!= 1)\ny = ls \\\n%ls\nx, y, '''\n!ls\n%%time'''"
    assert value(box, source) == value(box, "!true\n" + source) == (True, 0, "\n!ls\n%%time")
    broken = box.run_code("!touch ran\nx = = 1")
    assert broken.error.name == "SyntaxError" and "line 2\n    x = = 1" in broken.error.traceback
    assert "During handling" not in broken.error.traceback and not box.files.exists("ran")


@pytest.mark.parametrize("start", ["!true \\\n  too", "import asyncio\nawait asyncio.sleep(0)", "%%time\n%time x = 1"])
def test_a_traceback_has_the_cells_lines_and_no_others(box, start):
    trace = box.run_code(f"{start}\nnext(iter([]))  # here").error.traceback
    assert "line 3, in <module>\n    next(iter([]))  # here" in trace and trace.endswith("StopIteration\n")
    assert all('"<cell ' in line for line in trace.splitlines() if line.startswith("  File"))


def test_the_common_magics(box):
    assert execute(box, "%matplotlib inline\nplace = 'src'\n%cd $place\n!ls").stdout == "/workspace/src\nanswer.py\n"
    assert value(box, "%cd -\n%env GREETING=a b\n%pwd") == "/workspace"
    assert execute(box, "%%bash\necho $GREETING\ncat\necho {place}").stdout == "a b\n{place}\n"
    assert box.run_code("%%bash\nexit 2").error.name == "CalledProcessError"
    execute(box, "%%writefile made.py\n!é")
    execute(box, "%%writefile -a made.py\n%two\n")
    assert box.files.read("made.py") == "!é\n%two\n"
    timed = execute(box, "import asyncio\n%time x = await asyncio.sleep(0, 1)\ny = %time x + 1\n%time y + 1")
    assert (timed.text, timed.stdout.count("Wall time: ")) == ("3", 3)
    assert value(box, "%%time\nz = await asyncio.sleep(0, 4)\nz") == 4
    assert box.run_code("%cd nowhere").error.name == "FileNotFoundError"
    assert box.files.list() == ["README", "made.py", "src"]


@pytest.mark.parametrize("source", ["%timeit 1", "%%capture\n1", "len?"])
def test_another_magic_says_what_to_install(box, source):
    assert "%pip install ipython" in box.run_code(source).error.value


def test_displays_and_plots_come_in_order(box):
    source = """
        import matplotlib.pyplot as plt
        display(1, 'two')
        for _ in range(2):
            plt.plot([1, 2]); plt.show()
        display({'text/html': '<p>'}, raw=True)
    """
    shown = execute(box, source).results
    assert [bool(one.png) or one.html or one.text for one in shown] == ["1", "'two'", True, True, "<p>"]


def test_plain_code_loads_none_of_it(box):
    assert value(box, "import sys; {'asyncio', 'subprocess', 'ast', 'IPython'} & {*sys.modules} or None") is None


BACKEND = """
import os, zipfile
def build_editable(directory, *_, **__):
    name = os.path.basename(os.getcwd())
    with zipfile.ZipFile(f"{directory}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
        wheel.writestr(f"{name}.pth", os.path.abspath("src"))
    return f"{name}-1-py3-none-any.whl"
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path, target=None):
        return importlib.util.spec_from_file_location(name, "/workspace/src/answer.py") if name == "mapped" else None
sys.meta_path.insert(0, Finder)
"""


def test_an_editable_install_can_be_imported_at_once(box):
    for name in ("first", "second"):
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        box.files.write(f"{name}/pyproject.toml", project)
        box.files.write(f"{name}/backend.py", BACKEND)
        box.files.write(f"{name}/src/{name}.py", f"NAME = {name!r}")
    site = value(box, "import site; site.getsitepackages()[0]")
    before = box.checkpoint()
    assert value(box, "%pip install -q --no-index --no-build-isolation -e ./first\nimport first; first.NAME") == "first"
    output(box, "python -m uv pip install --offline --no-build-isolation --python $(which python) -e ./second")
    assert value(box, "import second; second.NAME") == "second"
    box.rollback(before)
    assert box.run_code("import mapped").error.name == "ModuleNotFoundError"
    box.files.write(f"{site}/mapper.py", FINDER)
    box.files.write(f"{site}/mapper.pth", "import mapper\n")
    assert value(box, "import mapped; mapped.ANSWER") == 42


def test_python_3_6(new_box, tmp_path):
    libc = small_root("/bin/sh", *(f"/lib/x86_64-linux-gnu/{name}" for name in GLIBC))
    image = Built(libc, base("python3.6.tar"), env={"PATH": "/opt/python/bin", "HOME": "/tmp"})
    box = new_box(image=image.docker_archive(tmp_path / "image.tar"))
    assert value(box, AWAITS) == AWAITED
    assert "line 2, in <module>\n    await 1" in box.run_code("!true\nawait 1").error.traceback
    assert box.run_code("await asyncio.sleep(999)", timeout=0.1).error.name == "KeyboardInterrupt"
    box.set("data", data := {"é": (1, 2.5, {b"3"})})
    assert execute(box, "%time x = await asyncio.sleep(0, 'é')\n!echo $x").stdout.endswith("\né\n")
    assert box.get("data") == data
    # As `pip install --user` does, whose directory was not there at the start.
    box.files.write("/tmp/.local/lib/python3.6/site-packages/own.py", "X = 1")
    assert value(box, "import own; own.X") == 1
