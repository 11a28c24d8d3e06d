"""The storage that collection saves on a search over SymPy that persists every node, and then prunes."""

import random

from ..harness import MIB, Bench, ask, stored
from ..workloads import SYMPY
from .search import BRANCHES, Node, select

FAILURES = 1 / 3


def run(bench: Bench) -> None:
    iterations = bench.pick(100, quick=10)
    with bench.sandbox(SYMPY.setup(0), SYMPY.source()) as box:
        root = Node(box.checkpoint(), counter=0)
        root.checkpoint.persist()
        base = stored(box.store)
        nodes = _search(box, root, iterations)
        everything = stored(box.store)

        # The search goes back only to a node that has room for another child.
        kept = [node for node in nodes if len(node.children) < BRANCHES]
        for checkpoint in set(box.store.checkpoints()) - {node.checkpoint for node in kept}:
            checkpoint.release()
        box.store.gc()
        pruned = stored(box.store)
        for node in kept:
            node.checkpoint.evict()
            box.rollback(node.checkpoint)
            assert int(ask(box, "counter")) == SYMPY.last_edit(box) == node.counter

    bench.target(f"Stored by a {iterations}-iteration search, with every node kept", everything / MIB, "MiB")
    bench.target("Its nodes that pruning releases", 100 * (1 - len(kept) / (iterations + 1)), "%")
    bench.target("Its storage that collection saves", 100 * (everything - pruned) / everything, "%")
    bench.target("The same, of what it stored after its root", 100 * (everything - pruned) / (everything - base), "%")


def _search(box, root: Node, iterations: int) -> list[Node]:
    """Gives the nodes of the tree. A failed attempt is persisted too, but earns nothing and is never expanded."""
    chance, nodes = random.Random(0), [root]
    for n in range(1, iterations + 1):
        path = select(root)
        box.rollback(path[-1].checkpoint)
        ask(box, f"step({n})")
        child = Node(box.checkpoint(), counter=n)
        child.checkpoint.persist()
        reward = 0.0
        if chance.random() >= FAILURES:
            reward = chance.random()
            path[-1].children.append(child)
            nodes.append(child)
        for node in (*path, child):
            node.visits += 1
            node.reward += reward
    return nodes
