"""Chromium under Playwright, with the shop of examples/browser, against starting both again and replaying."""

import importlib.util
import shutil
import subprocess
import sys

from ..harness import Bench, Samples, ask, expect
from ..machine import ROOT

TITLE = "Chromium and a shop"
APP = ROOT / "examples" / "browser" / "app"
# The steps that lead to the checkpoint, the one after it, and what the page and the database then hold.
STEPS = "from customer import *; page.fill('input', 'Ada'); choose('TENTH'); page.select_option('select', 'post')"
NEXT = "choose('courier')"
STATE, EXPECTED = "page.input_value('select'), orders()", "('post', [('Ada', 'TENTH', None, 90)])"


def replay(bench: Bench) -> Samples:
    """Outside any sandbox, but for its own network and PID namespaces. Ending the old browser is not counted."""
    samples = Samples()
    isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        "--pid",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    ]
    script = f"{STEPS}; print(({STATE}), flush=True); import signal; signal.pause()"
    for _ in bench.rounds(10):
        directory = bench.directory()
        with samples.timing():
            shutil.copytree(APP, directory, dirs_exist_ok=True)
            command = [*isolated, sys.executable, "-c", script]
            process = subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True)
            state = process.stdout.readline().strip()
        process.kill()
        process.communicate()
        if state != EXPECTED:
            raise RuntimeError(f"the replay gave {state}")
    return samples


def run(bench: Bench) -> None:
    if not (shutil.which("chromium", path="/usr/bin") and importlib.util.find_spec("playwright")):
        bench.not_run(TITLE, "needs chromium and playwright")
        return
    measured = {name: Samples() for name in ("checkpoint", "rollback with no spare", "rollback with a spare")}
    for spares in (False, True):
        with bench.sandbox(STEPS, APP, spares=spares) as box:
            for _ in () if spares else bench.rounds(30):
                ask(box, "page.select_option('select', 'courier'); page.select_option('select', 'post')")
                box.store.settle()
                with measured["checkpoint"].timing():
                    box.checkpoint()
                    expect(box, STATE, EXPECTED)
                for old in box.store.checkpoints()[:-8]:  # as in loops.checkpoints
                    old.release()
            chosen = box.checkpoint()
            for _ in bench.rounds(30):
                ask(box, NEXT)
                box.store.settle()
                with measured["rollback with a spare" if spares else "rollback with no spare"].timing():
                    box.rollback(chosen)
                    expect(box, STATE, EXPECTED)
    replayed = replay(bench)
    bench.timing(f"{TITLE}: restart and replay", replayed)
    for call, samples in measured.items():
        bench.timing(f"{TITLE}: {call}", samples)
        bench.target(f"{TITLE}: {call}, against restart and replay", replayed.p50 / samples.p50, "× faster")
