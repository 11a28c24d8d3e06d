"""A search that goes back to any earlier node at random, and never pauses. So spares mostly miss."""

import random

from .. import stack
from ..baselines.bare import floor
from ..harness import Bench, Operation, ask
from ..machine import Unavailable
from ..shapes import SHAPES, check
from ..workloads import DJANGO, heap


def run(bench: Bench, part: str) -> None:
    if part == "stack":
        try:
            stack.require_programs()
        except Unavailable as reason:
            bench.not_run("A random search, on the stack", reason)
            return
        name, setup, workspace = "on the stack", stack.SETUP, DJANGO.source()
    else:
        name, setup, workspace = "100 MiB", SHAPES[part].setup, None
    bare, chance = floor(bench, heap(100)), random.Random(0)
    checkpoint, rollback = Operation(), Operation()
    with bench.sandbox(setup, workspace) as box:
        nodes = [box.checkpoint()]
        for n in bench.rounds(300, seconds=10):
            chosen = chance.randrange(n)
            rollback.rollback(box, nodes[chosen], chosen)
            with rollback.next_step.timing():
                check(box, chosen)
                ask(box, f"step({n})")
            nodes.append(checkpoint.checkpoint(box, counter=n))
    bench.against_floor(f"A random search with no pause, {name}: checkpoint", checkpoint, bare)
    bench.against_floor(f"A random search with no pause, {name}: rollback", rollback, bare)
