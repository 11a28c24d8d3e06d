"""`deltabox serve` through E2B's Python SDK: its cost over the library's, and a crowd of clients."""

import collections
import concurrent.futures
import contextlib
import importlib.util
import multiprocessing
import os
import random
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from ..footprint import descendants
from ..harness import MIB, Bench, Samples, ask, expect, on_disk

SETUP = "heap = bytearray(b'x') * (16 << 20); counter = 0"
STEP = "counter += 1; heap[counter * 4096] = 0; open('step', 'w').write(str(counter))"
IDLE = 0.15  # for background work, which a client of the server cannot wait for
PROGRAMS, THREADS = 4, 50


def run(bench: Bench, part: str) -> None:
    if not importlib.util.find_spec("e2b_code_interpreter"):
        bench.not_run("The server", "needs e2b-code-interpreter")
        return
    store = bench.directory()
    with serving(store) as server:
        if part == "calls":
            calls(bench)
        else:
            crowd(bench, server, store)


@contextlib.contextmanager
def serving(store: Path) -> Iterator[int]:
    """Points the SDK at a new server, and gives its PID."""
    command = [sys.executable, "-m", "deltabox", "serve", "--port", "0", "--store", store]
    os.environ.pop("DELTABOX_API_KEY", None)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            os.environ.update(server.stdout.readline().split()[1].split("=") for _ in range(3))
            os.environ["no_proxy"] = "127.0.0.1"
            yield server.pid
        finally:
            server.terminate()


def check(remote, source: str, expected: object) -> None:
    if (execution := remote.run_code(source)).text != repr(expected):
        raise RuntimeError(f"{source} should give {expected!r}: {execution}")


def calls(bench: Bench) -> None:
    from e2b_code_interpreter import Sandbox

    names = ("snapshot", "create from a snapshot", "fork")
    served, own = ({name: Samples() for name in names} for _ in range(2))

    @contextlib.contextmanager
    def timing(samples: Samples) -> Iterator[None]:
        time.sleep(IDLE)
        with samples.timing():
            yield

    with Sandbox.create(timeout=3600) as remote, bench.sandbox(SETUP) as box:
        remote.run_code(SETUP)
        for step in bench.rounds(100):
            remote.run_code(STEP)
            with timing(served["snapshot"]):
                snapshot = remote.create_snapshot().snapshot_id
            with timing(served["create from a snapshot"]):
                created = Sandbox.create(snapshot)
            with timing(served["fork"]):
                [forked] = remote.fork()
            for copy in (created, forked):
                with copy:
                    check(copy, "counter", step)

            ask(box, STEP)
            with timing(own["snapshot"]):
                checkpoint = box.checkpoint()
                checkpoint.persist()
            with timing(own["create from a snapshot"]):
                [created] = checkpoint.fork()
            with timing(own["fork"]):
                [forked] = box.fork()
            for copy in (created, forked):
                with copy:
                    expect(copy, "counter", str(step))
    for name in names:
        bench.timing(f"E2B's SDK: {name}", served[name])
        bench.timing(f"E2B's SDK: {name}, the same in-process", own[name])
        bench.target(f"E2B's SDK: {name}, over in-process", served[name].p50 - own[name].p50, "ms", at_most=5)


def visit(chance: random.Random) -> None:
    """One agent's life. Each answer is checked."""
    from e2b_code_interpreter import Sandbox

    secret = chance.getrandbits(60)
    with Sandbox.create(timeout=600) as box, contextlib.ExitStack() as cleanup:
        box.files.write("secret", str(secret))
        check(box, "secret = int(open('secret').read()); secret", secret)
        echo = box.commands.run("cat", background=True, stdin=True)
        echo.disconnect()
        match chance.randrange(3):
            case 0:
                copy = cleanup.enter_context(box.fork()[0])
            case 1:
                snapshot = box.create_snapshot().snapshot_id
                cleanup.callback(Sandbox.delete_snapshot, snapshot)
                copy = cleanup.enter_context(Sandbox.create(snapshot))
            case _:
                box.pause()
                copy = box.connect()
        check(copy, "secret", secret)
        if (copy.commands.run("cat secret").stdout, copy.commands.kill(echo.pid)) != (str(secret), True):
            raise RuntimeError("a copy lacks its file or its process")


def client(seed: int, deadline: float) -> tuple[Samples, list[str]]:
    chance, visits, errors = random.Random(seed), Samples(), []
    while not visits + errors or time.time() < deadline:
        try:
            with visits.timing():
                visit(chance)
        except Exception as error:
            errors.append(repr(error))
    return visits, errors


def program(number: int, deadline: float) -> list[tuple[Samples, list[str]]]:
    with concurrent.futures.ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(client, range(number * THREADS, (number + 1) * THREADS), [deadline] * THREADS))


def clients(seconds: float) -> tuple[Samples, list[str]]:
    """Their programs have ended when it returns, and so have their connections."""
    with multiprocessing.get_context("spawn").Pool(PROGRAMS) as programs:
        results = programs.starmap(program, [(number, time.time() + seconds) for number in range(PROGRAMS)])
    each = [result for threads in results for result in threads]
    return Samples(took for visits, _ in each for took in visits), [error for _, errors in each for error in errors]


def metrics() -> dict[str, float]:
    request = urllib.request.Request(f"{os.environ['E2B_API_URL']}/metrics")
    request.add_header("X-API-Key", os.environ["E2B_API_KEY"])
    with urllib.request.urlopen(request) as answer:
        lines = [line.rpartition(" ") for line in answer.read().decode().splitlines() if not line.startswith("#")]
    return {name: float(value) for name, _, value in lines}


def holdings(server: int, store: Path, rest: float) -> dict[str, float]:
    time.sleep(rest)
    shown, below = metrics(), descendants(server)
    return {
        "sandboxes": shown["deltabox_sandboxes_running"] + shown["deltabox_sandboxes_paused"],
        "checkpoints": shown["deltabox_checkpoints"] + shown["deltabox_templates"],
        "processes": len(below),
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (server, *below[:2])),  # with the helper's
        "goroutines": shown["go_goroutines"],
        "MiB of the server's heap": shown["go_memstats_next_gc_bytes"] / 2 / MIB,  # what the last collection left
        "MiB of the store": (on_disk(store) - on_disk(store / "deltabox-server")) / MIB,  # less the audit log
    }


def crowd(bench: Bench, server: int, store: Path) -> None:
    title, rest = f"{PROGRAMS * THREADS} clients of the server", bench.pick(130, quick=10)  # Go collects every 120 s
    _, early_errors = clients(10)  # so that pools and caches are full
    before = holdings(server, store, rest)
    visits, errors = clients(bench.pick(300, quick=20))
    after = holdings(server, store, rest)
    for error, count in collections.Counter(early_errors + errors).most_common(10):
        print(count, "times:", error, file=sys.stderr)
    refused = sum(count for name, count in metrics().items() if 'status="4' in name or 'status="5' in name)
    bench.timing(f"{title}: one agent's life", visits)
    bench.target(f"{title}: errors", len(early_errors + errors), "errors", at_most=0)
    bench.target(f"{title}: refusals, which the SDK may have retried", refused, "requests", at_most=0)
    for name, held in after.items():
        bench.target(f"{title}: growth", held - before[name], name, at_most=1 if "MiB" in name else 0)
