"""What it costs to keep checkpoints on disk."""

import importlib.util
import sys

from ..baselines.bare import floor
from ..footprint import proportional_kilobytes
from ..harness import MIB, Bench, Samples, ask, expect, on_disk, stored
from ..machine import command
from ..workloads import SYMPY, heap, noise

PANDAS = """
import numpy, pandas
chance = numpy.random.default_rng(0)
sales = pandas.DataFrame(chance.random((1_000_000, 4)), columns=["price", "cost", "weight", "tax"])
sales["shop"] = chance.integers(1000, size=len(sales))
reports = []

def step(n):
    sales.loc[n, "price"] = n
    reports.append(sales.groupby("shop").price.mean())
"""

NEW_PROGRAM = """
import deltabox, sys, time
with deltabox.Sandbox(sys.argv[1], store=sys.argv[2]) as box:
    checkpoint = box.checkpoint()
    start = time.perf_counter()
    checkpoint.persist()
    print((time.perf_counter() - start) * 1000)
"""


def run(bench: Bench, part: str) -> None:
    if part in ("langgraph", "pandas") and not importlib.util.find_spec(part):
        bench.not_run(f"Steps with {part}", "it is not installed")
        return
    {"change": _change, "langgraph": _langgraph, "pandas": _pandas, "workspace": _workspace}[part](bench)


def _change(bench: Bench) -> None:
    bare, persists = floor(bench, heap(100)), Samples()
    with bench.sandbox(f"{noise(400)}\nimport zlib", spares=False) as box:
        box.checkpoint().persist()
        for n in bench.rounds(100, seconds=8):
            ask(box, f"step({n})")
            taken = box.checkpoint()
            box.store.settle()
            with persists.timing():
                taken.persist()
        state = "counter, zlib.crc32(heap), open(f'edit-{counter % 50}.txt').read()"
        expected = ask(box, state)
        ask(box, "step(0)")
        taken.evict()
        box.rollback(taken)
        expect(box, state, expected)
    bench.against_floor("`persist()` of a small change to 400 MiB", persists, bare, at_most=5)
    bench.timing("The floor beside it", bare)


def _langgraph(bench: Bench) -> None:
    """A turn is one run of a graph whose only node makes a step."""
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph

    import deltabox
    from deltabox.langgraph import Sandboxes, SandboxState, current

    class State(SandboxState):
        turn: int

    def work(state: State) -> dict:
        if state["turn"]:
            expect(current(), f"previous = counter; step({state['turn']}); previous", str(state["turn"] - 1))
        else:
            ask(current(), noise(100))
        return {}

    bare = floor(bench, heap(100))
    for name, persist in (("A persisted LangGraph turn", True), ("A LangGraph turn that is not persisted", False)):
        with deltabox.Store(bench.directory()) as store:
            boxes = Sandboxes(SYMPY.source(), store=store, persist=persist)
            builder = StateGraph(State).add_node("work", boxes.node()(work)).add_edge(START, "work")
            graph, thread = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "bench"}}
            graph.invoke({"turn": 0}, thread)
            turns = Samples()
            for n in bench.rounds(100, seconds=5):
                store.settle()
                with turns.timing():
                    graph.invoke({"turn": n}, thread)
        bench.against_floor(f"{name}, 100 MiB and SymPy's files", turns, bare)


def _pandas(bench: Bench) -> None:
    """Each step changes one cell, and keeps a small summary of the whole table."""
    with bench.sandbox(f"{PANDAS}\nstep(0)", spares=False) as box:
        box.checkpoint().persist()
        disk, memory, taken = stored(box.store), proportional_kilobytes(), []
        for n in bench.rounds(20):
            ask(box, f"step({n})")
            taken.append(box.checkpoint())
        box.store.settle()
        memory = (proportional_kilobytes() - memory) * 1024
        for checkpoint in taken:
            checkpoint.persist()
        disk = stored(box.store) - disk
        box.rollback(taken[1])
        expect(box, "len(reports)", "3")
    bench.target("A pandas step's checkpoint: memory", memory / len(taken) / MIB, "MiB")
    bench.target("A pandas step's checkpoint: stored", disk / len(taken) / MIB, "MiB")


def _workspace(bench: Bench) -> None:
    """Each program makes a sandbox on SymPy's source, and persists its first checkpoint in the same store."""
    store = bench.directory()
    program = [sys.executable, "-c", NEW_PROGRAM, SYMPY.source(), store]
    first = Samples([float(command(*program))])
    before = on_disk(store)
    later = Samples(float(command(*program)) for _ in bench.rounds(5))
    bench.timing("`persist()` of SymPy's workspace, in the first program", first)
    bench.timing("The same in each later program", later)
    bench.target("Stored for SymPy's workspace by the first program", before / MIB, "MiB")
    bench.target("Stored for the same by each later program", (on_disk(store) - before) / len(later) / MIB, "MiB")
