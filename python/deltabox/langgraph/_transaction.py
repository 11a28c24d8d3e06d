"""One task's work in a sandbox: where it starts, and what is kept when it ends. The three steps may block.

A transaction keeps all of its work or none. A subgraph that the task calls nests its own in it, on the same sandbox.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from .._errors import CheckpointNotFound, Conflict, DeltaBoxError
from .._sandbox import Checkpoint, Sandbox
from ._lock import FairLock
from ._lost import go_to
from ._names import start_of
from ._pool import Pool, release
from ._state import BRANCHES, KEY, NEW, START, Branch
from ._task import Task
from ._updates import Write, plain_update, refresh_sends, take_id, tell_parent


@dataclasses.dataclass
class _Subgraph:
    """One call of a subgraph, within a transaction."""

    task: Task
    """Any of its tasks."""
    given: str
    """The id in its state when it first came."""
    start: Checkpoint
    """What that id stands for, with what the calling task had done by then."""
    last: str
    """The id with which it goes on in the sandbox as it is."""


class Transaction:
    box: Sandbox

    def __init__(self, pool: Pool, task: Task, outer: Transaction | None, *, fork: bool, sent: str | None) -> None:
        self.pool = pool
        self.task = task
        self.outer = outer
        self.fork = fork
        self.used = False
        """The task's own code has been given the sandbox."""
        self.inner_lock = FairLock()
        """Gives the sandbox to the transactions within it, one at a time."""
        self._entry = sent or task.entry
        self._chain: list[str] = []
        self._start: Checkpoint | None = None
        self._head: Checkpoint
        """The last checkpoint that the sandbox was at."""
        self._kept = False
        self._included = {NEW}
        """Ids that the task or its subgraphs may hold, whose work is in the sandbox."""
        self._shared: Checkpoint | None = None
        """Holds the work of tasks that have finished, and must not be lost."""
        self._skipped: Checkpoint | None = None
        """What a subgraph did in an earlier run of the task, until it is back in the sandbox."""
        self._subgraphs: dict[str, _Subgraph] = {}
        self._temporary: list[Checkpoint] = []
        self._guests: dict[str, tuple[Task, Exception]] = {}
        """By subgraph, a task that has used the sandbox with no transaction of its own."""
        self._write: tuple[str, object] | None = None

    def begin(self) -> None:
        try:
            self._begin()
        except CheckpointNotFound:
            self.pool.drop_lost()
            self._begin()

    def _begin(self) -> None:
        task, outer = self.task, self.outer
        if self._entry == NEW and task.nested and not outer:
            raise ValueError(
                f"{task.node!r} is in a subgraph that was not given its parent's sandbox. Derive the parent's state "
                f"from SandboxState, and put {KEY!r} in the subgraph's input or call it from a @boxes.node()"
            )
        self.pool.note_saver(task)
        task.recall()
        self._chain = [] if self.fork else task.chain()
        if not self.fork and self._entry != task.entry:
            raise ValueError(
                f"{task.node!r} was sent another sandbox than the graph's. Leave {KEY!r} out of the Send to share "
                'the graph\'s, or use branch="fork"'
            )
        wanted = self._chain[-1] if self._chain else self._entry
        shared = self._find(wanted) if self._chain else outer._shared if outer and not self.fork else None
        if outer:
            start = outer._admit(self, wanted)
            self.box = self.pool.fork(start) if self.fork else outer.box
        else:
            start = self._find(wanted)
            self.box = self.pool.fork(start) if self.fork else self.pool.take(task, start)
        self._start = self._head = start
        self._included |= {start.id, *self._chain, self._entry, *([START] if self._entry == NEW else [])}
        self._shared = shared
        if task.may_skip_subgraphs:
            self._skipped = self.pool.newest_within(task, start_of(start))

    def commit(self, result: Any) -> Any:
        """Takes the checkpoint. Gives the result for `publish`."""
        self._refuse_saved_guests()
        result, chosen = take_id(result)
        self._catch_up()
        if chosen is None:
            self._require_no_dropped_choice()
        elif chosen not in self._included:
            self._move(self._find(chosen))
        if self.fork:
            id = self._save(within=None)
            branches = [Branch(node=self.task.node, sandbox=id, update=plain_update(result))]
            self._write = BRANCHES, branches
            return tell_parent(refresh_sends(result, self._included, id), BRANCHES, branches)
        if self.used or self._head != self._start:
            self._chain = [*self._chain, self._save(within=self.outer)]
            self._write = KEY, self._chain[0] if len(self._chain) == 1 else self._chain
        self._kept = True
        id = self._chain[-1] if self._chain else self._entry
        return tell_parent(refresh_sends(result, self._included, id), KEY, id)

    def publish(self, result: Any, write: Write) -> Any:
        """Writes the checkpoint's id to the graph's state, and gives what the task should return. It never blocks."""
        if self._write is None:
            return result
        if not self.fork:
            self.task.record(self._chain)
        return write(result, *self._write)

    def admit_guest(self, task: Task, refusal: Exception) -> None:
        self._guests.setdefault(task.graph, (task, refusal))

    def _refuse_saved_guests(self) -> None:
        """A resumed run skips what a saved subgraph has finished. Only the saver shows whether one is saved."""
        saver, thread = self.task.saver, self.task.thread
        while self._guests and saver and thread is not None:
            task, refusal = self._guests.popitem()[1]
            if saver.get(thread, task.graph):
                raise refusal

    def end(self) -> None:
        """Undoes the work unless it was committed, and hands the sandbox back."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._refuse_saved_guests)
            for checkpoint in self._temporary:
                cleanup.callback(release, checkpoint)
            if self._start is None:
                return
            if self.fork:
                self.box.close()
                return
            if not self._kept:
                try:
                    go_to(self.box, self._start)
                except DeltaBoxError:  # the task's own error is the one to report
                    self.box.close()
                    return
            if not self.outer:
                self.pool.give_back(self.task, self.box, self._head if self._kept else self._start)

    def _find(self, id: str) -> Checkpoint:
        return self.pool.start_for(self.task, id) if id in (NEW, START) else self.pool.find(id)

    def _save(self, within: Transaction | None) -> str:
        start = (within or self)._start
        assert start
        self._head = self.pool.save(self.task, self.box, within.task if within else None, start_of(start))
        if within:
            within._head = self._head
            within._included.add(self._head.id)
            within._subgraphs[self.task.graph].last = self._head.id
        return self._head.id

    def _admit(self, inner: Transaction, wanted: str) -> Checkpoint:
        """Where a task of a subgraph starts. Unless that is a fork, the sandbox goes there."""
        graph = inner.task.graph
        if graph not in self._subgraphs:
            if wanted not in self._included:
                self._move(self._find(wanted))  # it has been resumed
            elif any(part.isdigit() for part in graph.split("|")[self.task.namespace.count("|") + 1 :]):
                self._catch_up()  # a number marks a later call of a subgraph, so the earlier ones were skipped
            self._skipped = None
            self._subgraphs[graph] = _Subgraph(inner.task, wanted, self._present(), wanted)
        subgraph = self._subgraphs[graph]
        if inner.fork or wanted != subgraph.last:
            start = subgraph.start if wanted == subgraph.given else self._find(wanted)
            if inner.fork:
                return start
            self._move(start)
            subgraph.last = wanted
        return self._present()

    def _present(self) -> Checkpoint:
        if not self.used:
            return self._head
        self._temporary.append(self.box.checkpoint())
        return self._temporary[-1]

    def _move(self, checkpoint: Checkpoint) -> None:
        if self._shared and not _descends(checkpoint, self._shared):
            raise Conflict(
                f"{self.task.node!r} cannot go to checkpoint {checkpoint.id}, which lacks the work of a parallel task "
                'that has finished. Replay the step from its graph checkpoint, or give it branch="fork"'
            )
        go_to(self.box, checkpoint)
        self._head = checkpoint
        self._included.add(checkpoint.id)

    def _catch_up(self) -> None:
        if self._skipped is None:
            return
        if self.used:
            raise Conflict(
                f"{self.task.node!r} ran again, but LangGraph skipped a subgraph that had changed its sandbox, and the "
                "two cannot be merged. Call the subgraph from a node that does not use current() itself"
            )
        self._move(self._skipped)
        self._skipped = None

    def _require_no_dropped_choice(self) -> None:
        for subgraph in self._subgraphs.values():
            if subgraph.task.entry not in {*self._included, subgraph.last}:
                raise Conflict(
                    f"a subgraph of {self.task.node!r} ended by choosing checkpoint {subgraph.task.entry}. "
                    f"Return its {KEY!r} from the node"
                )


def _descends(checkpoint: Checkpoint | None, ancestor: Checkpoint) -> bool:
    while checkpoint and checkpoint.id != ancestor.id:
        checkpoint = checkpoint.parent
    return checkpoint is not None
