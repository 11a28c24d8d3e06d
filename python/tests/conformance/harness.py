"""Takes a self-checking fixture through checkpoints, rollbacks and forks.

A fixture is a module in fixtures/ that the sandbox's interpreter imports. Importing it sets its state up.
`check()` asserts that the state is as it was then, and may use it up: it runs once in each timeline.
`damage()`, if there is one, runs after it and spoils whatever is left.
"""

from pathlib import Path

import pytest

import deltabox
from skips import by_design
from support import PATIENCE

FIXTURES = Path(__file__).parent / "fixtures"


def execute(box, source):
    """Runs code in the sandbox's interpreter, and fails the test with its traceback."""
    execution = box.run_code(source, timeout=PATIENCE)
    assert execution.error is None, f"{execution.error.traceback}\n{execution.stderr}"
    assert not execution.timed_out
    return execution.text


def install(box, *names):
    """Lets the interpreter import these fixtures, and `kit`, which holds what they have in common."""
    execute(box, "import os, sys; os.makedirs('/tmp/fixtures', exist_ok=True); sys.path.insert(0, '/tmp/fixtures')")
    for name in ("kit", *names):
        box.files.write(f"/tmp/fixtures/{name}.py", (FIXTURES / f"{name}.py").read_text())


def set_up(box, name):
    if name == "amx_tiles" and "amx_tile" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(by_design("the processor lacks AMX"))
    install(box, name)
    execute(box, f"import {name} as fixture")


def check_and_damage(box):
    execute(box, "fixture.check()\nif hasattr(fixture, 'damage'): fixture.damage()")


def conform(box, name):
    """The whole round for one fixture."""
    set_up(box, name)
    first = box.checkpoint()
    check_and_damage(box)

    box.rollback(first)
    check_and_damage(box)

    # What was rebuilt must bear recording again: with no file changed, and then with a move to new mounts.
    box.rollback(first)
    box.checkpoint()
    for turn in range(2):
        box.files.write("/tmp/turn", str(turn).ljust(turn % 2 << 20))  # a large change makes the processes move
        last = box.checkpoint()

    # All are alive before any is damaged, so whatever they share by mistake shows in the next one.
    forks = last.fork(2)
    try:
        for timeline in (forks[0], box, forks[1]):
            check_and_damage(timeline)
    finally:
        for fork in forks:
            fork.close()


def refused(box, source, match):
    """Runs code, after which a checkpoint must be refused in these words."""
    install(box)
    execute(box, source)
    with pytest.raises(deltabox.UnsupportedState, match=match):
        box.checkpoint()
