"""run_code in a sandbox that has IPython."""

import pytest

from support import execute, value

REASON = "needs IPython and Playwright: pip install ipython playwright"
pytest.importorskip("IPython", reason=REASON)


def test_ipython_is_loaded_only_for_a_magic_that_needs_it_and_changes_nothing(box):
    execute(box, "import asyncio, sys\n!true\n%cd .\n%time await asyncio.sleep(0)\nIn = _ = 1; wide = list(range(99))")
    assert value(box, "'IPython' in sys.modules") is False
    before, plain = box.checkpoint(), box.run_code("wide, int")
    assert "per loop" in execute(box, "def f(local):\n    %timeit -n1 -r1 local + In\nf(1)").stdout
    assert box.run_code("wide, int") == plain
    assert value(box, "In, _, 'open' in globals(), hasattr(sys, 'ps1')") == (1, 1, False, False)
    assert "line 2, in <module>\n    1 / 0" in box.run_code("%who\n1 / 0").error.traceback
    assert box.run_code("%nonsense").error.name == "UsageError"
    assert "Return the number of items" in execute(box, "len?").stdout
    assert not box.diff()
    with box.fork()[0] as fork:
        box.rollback(before)
        assert "wide" in execute(fork, "%who").stdout and value(box, "'IPython' in sys.modules") is False


def test_magics_that_run_code(box):
    quiet = execute(box, "%%capture kept\nimport asyncio\n!echo one\nprint(await asyncio.sleep(0, 2))\ndisplay(3)")
    assert (quiet.stdout, quiet.results) == ("", [])
    assert value(box, "kept.stdout, len(kept.outputs)") == ("one\n2\n", 1)
    assert execute(box, "%%html\n<p>").results[0].html == "<p>\n"
    assert value(box, "lines = !echo a b\nlines.fields(1)") == ["b"]
    box.files.write("fails.py", "1 / 0")
    assert box.run_code("%run fails.py").error.name == "ZeroDivisionError"
    execute(box, "%load_ext autoreload\n%autoreload 2\nfrom src import answer")
    execute(box, "!echo ANSWER = 123 >src/answer.py; touch -d tomorrow src/answer.py")
    assert value(box, "answer.ANSWER") == 123


def test_its_display_goes_to_the_results(box):
    source = """
        from IPython.display import HTML, Image, Markdown, clear_output, display as show
        show(HTML('<p>')); display(1); clear_output(); show(Image(b'\\x89PNG\\r\\n\\x1a\\n'))
        Markdown('*a*')
    """
    for _ in ("without its shell", "with it"):
        execution = execute(box, source)
        html, one, image, last = execution.results
        assert (html.html, one.text, image.png[:4], last.markdown) == ("<p>", "1", b"\x89PNG", "*a*")
        assert execution.stdout == ""
        execute(box, "%who")


def test_await_beside_the_loop_of_playwrights_synchronous_api(box):
    pytest.importorskip("playwright", reason=REASON)
    execute(box, "import asyncio\nfrom playwright.sync_api import sync_playwright\nawait asyncio.sleep(0)")
    execute(box, "playwright = sync_playwright().start()")
    assert value(box, "await asyncio.sleep(0.001, 1)") == 1
    assert value(box, "playwright.request.new_context().storage_state()['cookies']") == []
