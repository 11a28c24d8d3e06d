"""Chooses a node for each piece of work, and replaces actors that die."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._errors import DeltaBoxError, SandboxClosed
from ._actor import SandboxActor
from ._archive import SharedArchive


@dataclasses.dataclass(eq=False)
class Node:
    """One life of the actor on a node."""

    id: str
    actor: Any
    busy: int = 0
    warm: set[str] = dataclasses.field(default_factory=set)  # keys of the archives that it has loaded, or is loading


class Nodes:
    def __init__(self, slots: int, store: str | None, resources: Mapping[str, float]) -> None:
        self._slots = slots
        self._store = store
        self._resources = dict(resources)
        self._changed = threading.Condition()
        self._closed = False
        self._nodes = [self._start(id) for id in self._eligible()]
        if not self._nodes:
            raise ValueError(f"no live node of the cluster has a CPU and the resources {self._resources}")
        self.capacity = slots * len(self._nodes)

    def take(self, archive: SharedArchive) -> Node:
        """Waits for a free slot. A node where the checkpoint is cold gets work only when the warm ones are full."""
        with self._changed:
            while not (free := [node for node in self._nodes if node.busy < self._slots]):
                if self._closed:
                    raise SandboxClosed("the pool has been closed")
                if not self._nodes:
                    raise DeltaBoxError("every node of the pool has left the cluster")
                self._changed.wait()
            node = min(free, key=lambda node: (archive.key not in node.warm, node.busy, len(node.warm)))
            node.busy += 1
            node.warm.add(archive.key)
            return node

    def give_back(self, node: Node) -> None:
        with self._changed:
            node.busy -= 1
            self._changed.notify()

    def replace(self, node: Node) -> None:
        with self._changed:
            if node in self._nodes:
                ray.kill(node.actor)  # if it is only out of reach, its sandboxes would count twice
                alive = node.id in self._eligible()
                self._nodes.remove(node)
                if alive:
                    self._nodes.append(self._start(node.id))
                self._changed.notify_all()

    def forget(self, archive: SharedArchive) -> None:
        with self._changed:
            for node in self._nodes:
                if archive.key in node.warm:
                    node.warm.remove(archive.key)
                    node.actor.forget.remote(archive.key, archive.checkpoint_id)

    def close(self) -> None:
        with self._changed:
            nodes, self._nodes, self._closed = self._nodes, [], True
            self._changed.notify_all()
        if ray.is_initialized():  # or the call would start a new cluster
            for node in nodes:
                ray.kill(node.actor)

    def _eligible(self) -> list[str]:
        """A node with no CPU is, by Ray's custom, one that should get no work."""
        return [
            node["NodeID"]
            for node in ray.nodes()  # type: ignore[no-untyped-call]
            if node["Alive"]
            and node["Resources"].get("CPU")
            and all(node["Resources"].get(name, 0) >= amount for name, amount in self._resources.items())
        ]

    def _start(self, id: str) -> Node:
        options = ray.remote(SandboxActor).options(
            num_cpus=0,
            max_concurrency=self._slots + 1,  # `forget` need not wait for work
            scheduling_strategy=NodeAffinitySchedulingStrategy(id, soft=False),
        )
        return Node(id, options.remote(self._store))
