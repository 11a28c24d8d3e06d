"""What a large result costs the calling program."""

from pathlib import Path

import pytest

import deltabox
import microvms
from support import value

SIZE = 48 << 20
MEASURE = """
def memory(field):
    return 1024 * int(open("/proc/self/status").read().partition(field + ":")[2].split()[0])
box = deltabox.Sandbox()
box.run_code("class Picture:\\n def _repr_png_(self): return bytes({size})")
box.run("head -c {size} /dev/zero > file")
before = memory("VmRSS")
size = len({result})
print(size, memory("VmHWM") - before, memory("VmRSS") - before)
"""
RESULTS = {
    "value": f"""box.run_code("'x' * {SIZE - 2}").text""",
    "display": 'box.run_code("display(Picture())").results[0].png',
    # The message is in the traceback too.
    "error": f"""box.run_code("raise ValueError('x' * {SIZE // 2})").error.value * 2""",
    "file": 'box.files.read("file")',
}


@pytest.mark.parametrize("kind", RESULTS)
def test_it_is_held_twice_at_most_and_then_given_back(run_host, kind):
    size, peak, kept = map(int, run_host(MEASURE.format(size=SIZE, result=RESULTS[kind])).split())
    assert size == SIZE
    assert peak < 2.5 * SIZE and kept < SIZE / 2


def test_so_is_one_from_a_microvm(request, own_store):
    def peak():
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    with microvms.using("stand-in", request), deltabox.Sandbox(isolation="microvm", store=own_store) as box:
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
        before = peak()
        assert len(box.run_code(f"'x' * {SIZE - 2}").text) == SIZE
        assert peak() - before < 2.5 * SIZE


def test_one_past_the_limit_is_an_error_that_keeps_the_variables(box):
    box.run_code("class Picture:\n    def _repr_png_(self): return bytes(2**30)")  # pages that are never touched
    error = box.run_code("x = 1; display(Picture())").error
    assert error.name == "TooLarge" and "1 GiB" in error.value
    assert value(box, "x") == 1
