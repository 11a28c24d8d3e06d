"""A tree search on SymPy, with a second of thinking in each step. The rewards are seeded, so it replays."""

import dataclasses
import math
import random
import time

import deltabox

from ..harness import Bench, Operation, Samples, ask
from ..workloads import SYMPY

BRANCHES = 2


@dataclasses.dataclass
class Node:
    checkpoint: deltabox.Checkpoint
    counter: int
    visits: int = 0
    reward: float = 0
    children: list["Node"] = dataclasses.field(default_factory=list)


def run(bench: Bench) -> None:
    iterations = bench.pick(30, quick=4)
    rewards = random.Random(0)
    whole, checkpoint, rollback = Samples(), Operation(), Operation()
    with bench.sandbox(SYMPY.setup(100), SYMPY.source()) as box:
        root = Node(box.checkpoint(), counter=0)
        with whole.timing():
            for n in range(1, iterations + 1):
                path = select(root)
                rollback.rollback(box, path[-1].checkpoint, path[-1].counter)
                time.sleep(1)
                ask(box, f"step({n})")
                child = Node(checkpoint.checkpoint(box, counter=n), counter=n)
                path[-1].children.append(child)
                reward = rewards.random()
                for node in (*path, child):
                    node.visits += 1
                    node.reward += reward
    bench.timing("Checkpoint during the search", checkpoint)
    bench.timing("Rollback during the search", rollback)
    share = 100 * (sum(checkpoint.answered) + sum(rollback.answered)) / whole[0]
    bench.target(f"Time on state in a {iterations}-iteration MCTS replay", share, "%", under=0.5)


def select(root: Node) -> list[Node]:
    """UCT, down to a node that has room for another child."""
    path = [root]
    while len(path[-1].children) == BRANCHES:
        doubt = 2 * math.log(path[-1].visits)
        path.append(max(path[-1].children, key=lambda node: node.reward / node.visits + math.sqrt(doubt / node.visits)))
    return path
