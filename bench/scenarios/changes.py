"""One change to a large state: its cost should follow the change."""

import os

from ..baselines.bare import BareProcess, floor
from ..harness import MIB, Bench, Operation, Samples, ask, expect, occupied, stored
from ..machine import command, file_system
from ..shapes import DATABASE, server
from ..workloads import heap, many_files, noise


def run(bench: Bench, part: str) -> None:
    {"row": _row, "child": _child, "rename": _rename}[part](bench)


def _row(bench: Bench) -> None:
    """The time covers the update too, in case that has to copy the file."""
    name = f"One row changed in a SQLite database of 256 MiB, on {file_system(bench.scratch)}"
    updates, checkpoint, taken = Samples(), Operation(), []
    with bench.sandbox(DATABASE, spares=False) as box:
        start = box.checkpoint()
        before = occupied(box.store)
        for n in bench.rounds(20, seconds=5):
            box.store.settle()
            with updates.timing():
                ask(box, f"counter = {n}; database.execute('update rows set data = ? where id = {n * 3001}', [b'new'])")
            taken.append(checkpoint.checkpoint(box, counter=n))
        growth = (occupied(box.store) - before) / len(taken)
        for n, target in enumerate(taken[:3], 1):
            box.rollback(target)
            expect(box, "database.execute('select count(*) from rows where length(data) = 3').fetchone()[0]", str(n))
        start.persist()
        before = stored(box.store)
        for target in taken[:3]:
            target.persist()
        persisted = (stored(box.store) - before) / 3

    original, copies = bench.directory() / "data.db", Samples()
    original.write_bytes(os.urandom(256 * MIB))
    for _ in bench.rounds(7):
        with copies.timing():
            command("cp", original, original.with_name("copy"))
        original.with_name("copy").unlink()
    both = Samples(map(sum, zip(updates, checkpoint.answered, strict=True)))
    bench.timing(f"{name}: the update and its checkpoint", both)
    bench.timing("`cp` of a file of that size", copies)
    bench.target(f"{name}: stored", growth / MIB, "MiB", at_most=1)
    bench.target(f"{name}: stored by `persist()`", persisted / MIB, "MiB", at_most=1)
    bench.target(f"{name}: the update and its checkpoint", both.p50 / copies.p50, "× `cp`", at_most=0.5)


def _child(bench: Bench) -> None:
    measured = Operation()
    with bench.sandbox(f"{heap(1)}\n{server(300)}", spares=False) as box:
        start = box.checkpoint()
        for n in bench.rounds(10, seconds=10):
            ask(box, f"step({n}); port = start_server(); ask_server(port, '{n}')")
            digest = ask(box, "ask_server(port, 'digest')")
            box.store.settle()
            taken = measured.checkpoint(box, counter=n)
            box.rollback(taken)
            expect(box, "ask_server(port, 'mark'), ask_server(port, 'digest')", f"({n}, {digest})")
            box.rollback(start)
            taken.release()
    with BareProcess(noise(300), bench.directory()) as process:
        copies = Samples(process.ask("time_of(lambda: bytes(heap))") for _ in bench.rounds(10))
    name = "The first checkpoint of a new child of 300 MiB"
    bench.timing(name, measured)
    bench.timing("Copying 300 MiB into fresh memory", copies)
    bench.target(name, measured.answered.p50 / copies.p50, "× one copy", at_most=1)


def _rename(bench: Bench) -> None:
    """The directory lies in a lower layer, which overlayfs cannot rename by itself without privilege."""
    count, workspace = bench.pick(40_000, quick=4_000), bench.directory()
    many_files(workspace / "old", count)
    bare, renames, checkpoint = floor(bench, heap(100)), Samples(), Operation()
    with bench.sandbox("import os; counter = 0", workspace, spares=False) as box:
        start = box.checkpoint()
        for _ in bench.rounds(20, seconds=10):
            box.store.settle()
            with renames.timing():
                ask(box, "os.rename('old', 'new')")
            taken = checkpoint.checkpoint(box, counter=0)
            box.rollback(taken)
            expect(box, "os.listdir(), sum(len(files) for _, _, files in os.walk('new'))", f"(['new'], {count})")
            box.rollback(start)
            taken.release()
    bench.against_floor(f"Renaming a directory of {count:,} files", renames, bare)
    bench.against_floor("The checkpoint after that rename", checkpoint, bare)
