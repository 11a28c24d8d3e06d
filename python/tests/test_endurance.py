"""Long searches and crashes. The sizes are small; `pytest --endurance -s` runs the full ones, and prints figures."""

import contextlib
import gc
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import deltabox
from ledger import Ledger
from outside import children, entries, family, helper_of, memory, no_survivors
from stored import IMPORTS, MIB, STEPPER, allocated, assert_runs, begin, block_files, stepped
from support import execute, value, wait_until

SEED = int(os.environ.get("DELTABOX_TEST_SEEDS", "1").split(",")[0])


@pytest.fixture
def size(request):
    return lambda full, *, small: full if request.config.getoption("--endurance") else small


@contextlib.contextmanager
def watched_store(path, **options):
    """A new store, and a function that lists this process, the store's helper, and all that is under the helper."""
    others = children(os.getpid())
    with deltabox.Store(path, **options) as store:
        deltabox.Sandbox(store=store).close()
        [helper] = children(os.getpid()) - others
        yield store, lambda: [os.getpid(), *family(helper)]


def memory_at_this_moment(processes):
    """Stops the helper meanwhile. When templates end during a reading, the pages that they shared count many times."""
    helper = processes()[1]
    os.kill(helper, signal.SIGSTOP)
    try:
        last, now = memory(processes()), memory(processes())
        while abs(sum(now) - sum(last)) > MIB:  # those that it had already killed
            last, now = now, memory(processes())
        return now
    finally:
        os.kill(helper, signal.SIGCONT)


def digests_without_a_sandbox(mebibytes, pages, wanted):
    """What digest() gives after each wanted step, from the same code in the working directory."""
    scope, digests = {}, {}
    exec(f"{STEPPER}\nbegin({mebibytes})", scope)
    for n in range(max(wanted) + 1):
        scope["step"](n, pages)
        if n in wanted:
            digests[n] = scope["digest"]()
    return digests


def test_a_long_search_stays_within_its_budget(size, tmp_path, monkeypatch):
    count, mebibytes, budget = size((5000, 100, 1024 * MIB), small=(60, 8, 64 * MIB))
    pages, chance = size(64, small=512), random.Random(SEED)
    samples = chance.sample(range(count), size(50, small=10))
    (tmp_path / "model").mkdir()
    monkeypatch.chdir(tmp_path / "model")
    expected = digests_without_a_sandbox(mebibytes, pages, set(samples))
    gc.collect()

    with watched_store(tmp_path / "store", memory=budget) as (store, processes):
        box = begin(deltabox.Sandbox(store=store), mebibytes)
        store.settle()
        start, chain, seen = memory(processes()), [], []
        began = time.monotonic()
        for n in range(count):
            execute(box, f"step({n}, {pages})")
            chain.append(box.checkpoint())
            if (n + 1) % size(250, small=10) == 0:
                seen.append(memory_at_this_moment(processes))
                print(f"{n + 1} after {time.monotonic() - began:.0f} s: {sum(seen[-1]) / MIB:.0f} MiB", flush=True)
        took = time.monotonic() - began
        assert max(map(sum, seen)) - sum(start) <= budget
        for index, n in enumerate(samples):
            box.rollback(chain[n])
            assert value(box, "digest()") == expected[n]
            if index % 10 == 9 or index < 10:
                seen.append(memory_at_this_moment(processes))
        stats, (pss, tables) = store.stats(), max(seen, key=sum)
        print(
            f"\n{count} checkpoints of {mebibytes} MiB in {took:.0f} s, {stats.evictions} evictions, "
            f"{store.usage().bytes / MIB:.0f} MiB stored; {len(samples)} restored, {stats.cold_restores} of them cold. "
            f"Peak: {pss / MIB:.0f} MiB of PSS and {tables / MIB:.0f} MiB of page tables, "
            f"of which {sum(start) / MIB:.0f} MiB were in use before the first. Budget: {budget / MIB:.0f} MiB."
        )
        # Sandboxes are outside the budget, and just after a rollback the old one may still hold its own heap.
        assert pss + tables - sum(start) <= budget + mebibytes * MIB
        assert stats.checkpoints == count and stats.evictions and stats.cold_restores


VICTIM = """
import random
from ledger import say
from stored import begin, stepped

chance = random.Random(os.environ["ROUND"])
say("opening")
try:
    store = deltabox.Store(memory=chance.choice([0, "32M", None]))
    held = store.checkpoints()
    box = chance.choice(held).fork()[0] if held else begin(deltabox.Sandbox(), 4)
    while True:
        checkpoint = stepped(box, chance.getrandbits(30), pages=chance.choice([1, 300]))
        if chance.random() < 0.3:
            checkpoint.evict()
            continue
        say("persisting", checkpoint.id)
        checkpoint.persist()
        say("persisted", checkpoint.id)
        held.append(checkpoint)
        while len(held) > 4:
            doomed = held.pop(chance.randrange(len(held)))
            say("releasing", doomed.id)
            doomed.release()
            say("released", doomed.id)
        if chance.random() < 0.3:
            store.gc()
        if chance.random() < 0.3:
            box.rollback(chance.choice(held))
except deltabox.DeltaBoxError as error:
    say("failed", repr(error))
"""


def kill_the_helper(host):
    os.kill(wait_until(lambda: helper_of(host.process.pid)), signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):  # a rollback may let it go on, with a new helper
        assert host.process.wait(1) == 0, host.process.stderr.read()
    host.process.kill()
    host.process.wait()


def test_sigkill_at_random_moments_loses_nothing_and_leaves_nothing(size, start_host, tmp_path):
    path, chance, ledger = tmp_path / "store", random.Random(SEED), Ledger(assert_runs)
    rounds = size(200, small=5)
    for round in range(rounds):
        with no_survivors():
            host = start_host(VICTIM, env={**IMPORTS, "DELTABOX_HOME": str(path), "ROUND": f"{SEED} {round}"})
            assert host.line() == "opening"
            # Every fourth is killed while it may still be opening the store, and sweeping up after the one before.
            lines = [] if round % 4 == 3 else [host.line()]
            while round == 0 and not lines[-1].startswith("persisted"):  # so that there is something to lose
                assert not lines[-1].startswith("failed"), lines
                lines.append(host.line())
            time.sleep(chance.uniform(0, 0.4 if lines else 0.1))
            if round % 3 == 1:
                kill_the_helper(host)
            else:
                host.process.kill()
                assert host.process.wait() == -signal.SIGKILL, host.process.stdout.read() + host.process.stderr.read()
        ledger.read(lines + host.process.stdout.read().splitlines())
        assert str(path) not in Path("/proc/self/mountinfo").read_text()
        if round % 4 != 2:
            ledger.audit(path)
    ledger.audit(path)

    with deltabox.Store(path) as store:
        for checkpoint in store.checkpoints():
            checkpoint.release()
        store.gc()
    print(f"\n{rounds} kills, {ledger.confirmed} checkpoints confirmed, {allocated(path)} bytes left at the end.")
    assert ledger.confirmed and block_files(path) == []


def test_forking_and_closing_gives_everything_back(size, tmp_path):
    cycles = size(10_000, small=80)
    with watched_store(tmp_path / "store") as (store, processes):
        box = begin(deltabox.Sandbox(store=store), 4)
        start = stepped(box, 0)

        def cycle(count):
            for n in range(count):
                if n % 50 == 10:
                    start.evict()
                with (box if n % 10 == 5 else start).fork()[0] as fork:
                    execute(fork, f"step({n})")

        def in_use():
            store.settle()
            pids = processes()
            return {
                "descriptors": entries(pids, "fd"),
                "processes": len(pids),
                "threads": entries(pids, "task"),
                "memory": sum(memory(pids)),
                "disk": allocated(store.path),
                "files": sum(len(names) + 1 for _, _, names in os.walk(store.path)),
            }

        # The engine's pools keep what their busiest moment needed, up to a cap. This takes them there.
        for fork in start.fork(32):
            fork.close()
        cycle(20)
        before = in_use()
        cycle(cycles)
        after = in_use()
        print(f"\n{cycles} cycles:", ", ".join(f"{name} {before[name]} to {after[name]}" for name in before))
        # Go's runtime keeps the threads and some of the heap of its busiest moment.
        slack = {"threads": 8, "memory": 16 * MIB}
        assert {
            name: (before[name], now) for name, now in after.items() if now > before[name] + slack.get(name, 0)
        } == {}
