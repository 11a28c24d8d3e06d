"""The interpreter of run_code."""

import sys

import pytest

from support import PATIENCE, execute, output, value


def test_variables_last_and_the_last_expression_is_shown(box):
    assert box.run_code("x = 'é'").text is None
    assert box.run_code("y = x * 2\ny").text == "'éé'"
    assert box.run_code("None").text is None
    assert box.run_code("").ok
    assert value(box, "class Blank:\n    __repr__ = lambda self: ''\n__name__") == "__main__"
    assert box.run_code("Blank()").text == ""


def test_it_is_the_calling_python_with_its_packages(box):
    import numpy

    assert value(box, "import sys; sys.version, sys.prefix") == (sys.version, sys.prefix)
    assert value(box, "import numpy; numpy.__file__") == numpy.__file__
    assert output(box, "python3 -c 'import sys; print(sys.prefix)'") == sys.prefix + "\n"


def test_imports_from_the_workspace(box):
    assert value(box, "from src.answer import ANSWER; ANSWER") == 42


def test_output_of_python_c_and_children(box):
    execution = execute(
        box,
        r"""
        import os, sys
        print("python", end="\r\n", flush=True)
        os.write(1, b"raw \xff\n")
        os.system("echo child")
        print("no newline", end="", file=sys.stderr)
        """,
    )
    assert (execution.stdout, execution.stderr) == ("python\r\nraw \ufffd\nchild\n", "no newline")
    assert box.run_code("1").stdout == ""


def test_an_exception_is_a_result(box):
    execution = box.run_code("x = 1\nprint('before')\ndef divide():\n    return x / 0\ndivide()")
    assert (execution.ok, execution.text, execution.stdout) == (False, None, "before\n")
    assert (execution.error.name, execution.error.value) == ("ZeroDivisionError", "division by zero")
    assert "return x / 0" in execution.error.traceback
    assert value(box, "x") == 1


@pytest.mark.parametrize(
    ("source", "name"), [("def", "SyntaxError"), ("raise SystemExit(2)", "SystemExit"), ("input()", "EOFError")]
)
def test_awkward_code_keeps_the_interpreter(box, source, name):
    box.run_code("x = 1")
    assert box.run_code(source, timeout=PATIENCE).error.name == name
    assert value(box, "x") == 1


@pytest.mark.parametrize("source", ["1 + 1", "*'ab', 3", "import os; 2", "# nothing", " 1", "yield", "1 / 0", "1 is 1"])
def test_a_cell_of_one_line_does_what_it_does_among_others(box, source):
    alone, longer = box.run_code(source), box.run_code(f"{source}\n# more")
    assert (alone.text, alone.error and alone.error.name) == (longer.text, longer.error and longer.error.name)
    assert alone.stderr.count("Warning") == longer.stderr.count("Warning")


def test_large_source_and_value(box):
    text = "é" * 1_000_000
    assert value(box, f"len({text!r})") == len(text)
    assert value(box, "'é' * 1_000_000") == text


@pytest.mark.parametrize("source", ["while True: pass", "time.sleep(1000)"])
def test_timeout_keeps_the_variables(box, source):
    box.run_code("import time; x = 1")
    execution = box.run_code(f"x = 2\n{source}", timeout=0.5)
    assert execution.timed_out and not execution.ok
    assert value(box, "x") == 2


def test_output_streams_without_a_flush(box):
    source = "import os, time\nprint('waiting')\nwhile not os.path.exists('seen'): time.sleep(0.01)"
    execution = box.run_code(source, timeout=PATIENCE, on_output=lambda piece: box.files.write("seen", piece))
    assert execution.ok and execution.stdout == "waiting\n"


def test_an_exception_in_on_output_interrupts_and_keeps_the_variables(box):
    with pytest.raises(ZeroDivisionError):
        box.run_code("x = 1\nprint('go')\nwhile True: pass", on_output=lambda piece: 1 / 0)
    assert value(box, "x") == 1


@pytest.mark.parametrize("death", ["os._exit(3)", "os.kill(os.getpid(), 9)", "ctypes.string_at(0)"])
def test_death_is_reported_and_a_rollback_revives(box, death):
    box.run_code("import ctypes, os; x = 1")
    alive = box.checkpoint()
    assert box.run_code(death, timeout=PATIENCE).error.name == "InterpreterDied"
    assert box.run_code("x").error.name == "NameError"
    box.rollback(alive)
    assert value(box, "x") == 1


def test_rich_results(box):
    execution = execute(
        box,
        r"""
        class Rich:
            def __repr__(self): return "rich"
            def _repr_html_(self): return "<b>é</b>"
            def _repr_png_(self): return b"\x89PNG\0\xff"
            def _repr_svg_(self): return "<svg/>"
            def _repr_json_(self): return {"a": [1]}
        Rich()
        """,
    )
    (shown,) = execution.results
    assert execution.text == "rich" and shown.is_value
    assert (shown.html, shown.png, shown.svg, shown.json) == ("<b>é</b>", b"\x89PNG\0\xff", "<svg/>", {"a": [1]})
    assert shown.latex is None


def test_a_data_frame_and_a_plot(box):
    (table,) = execute(box, "import pandas; pandas.DataFrame({'height': [1, 2]})").results
    assert "<th>height</th>" in table.html
    plot = execute(box, "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")
    assert [shown.png[:4] for shown in plot.results] == [b"\x89PNG"]
    assert not any(shown.png for shown in execute(box, "1").results)
