"""What the tasks of one invocation of one graph share."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Iterable

from ._lock import FairLock

Chain = list[str]
"""The ids of a step's checkpoints so far, each built on the one before."""


class Progress:
    def __init__(self) -> None:
        self.turn = FairLock()
        """Gives the thread's sandbox to one task at a time."""
        self.lookup = threading.RLock()
        """Held while the saver is asked something that all tasks must agree on."""
        self.loop: asyncio.AbstractEventLoop | None = None
        with contextlib.suppress(RuntimeError):
            self.loop = asyncio.get_running_loop()
        self.recalled = False
        """The saver has been asked what an earlier run left unfinished."""
        self.resumed = False
        """An earlier run may have begun this step."""
        self.earlier: dict[str, list[Chain]] = {}
        """What tasks of this step wrote in an earlier run, by task."""
        self._made: dict[str, tuple[int, list[Chain]]] = {}

    def record(self, task: str, attempt: int, chain: Chain) -> None:
        self._made.setdefault(task, (attempt, []))[1].append(chain)

    def begin(self, task: str, attempt: int) -> None:
        """LangGraph drops the writes of a task that runs again."""
        if task in self._made and self._made[task][0] != attempt:
            del self._made[task]
        if task in self.earlier:  # only a replay repeats a finished task, and it repeats them all
            self.earlier = {}

    def chains(self) -> list[Chain]:
        return _flat([*self.earlier.values(), *(chains for _, chains in list(self._made.values()))])

    def end_step(self) -> list[Chain]:
        """Gives what this run made in the step."""
        made, self._made, self.earlier, self.resumed = self._made, {}, {}, False
        return _flat(chains for _, chains in made.values())


def _flat(lists: Iterable[list[Chain]]) -> list[Chain]:
    return [chain for chains in lists for chain in chains]
