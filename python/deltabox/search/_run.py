"""Runs a search. Only workers change the tree, so a Ctrl-C in the caller's thread never finds it half changed."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeVar

from .. import _arguments as arguments
from .._methods import to_the_end
from .._sandbox import Checkpoint, Sandbox
from ._awaiting import Awaiter
from ._node import Node
from ._policy import Policy
from ._show import progress_for
from ._steps import Steps
from ._tree import Ending, SearchResult

T = TypeVar("T")

_TICK_SECONDS = 0.05
_GRACE_SECONDS = 1  # for workers to notice the end. One that is inside a model's call is not waited for.
_START_NAME = "search: start"


class Run:
    """One call of a search."""

    interrupted: ClassVar[SearchResult | None] = None
    unclaimed: ClassVar[SearchResult | None] = None
    """The interrupted one, while the user has never had it."""
    _tree: SearchResult

    def __init__(
        self,
        start: Sandbox | Checkpoint | SearchResult,
        steps: Steps,
        policy: Policy,
        parallel: int,
        progress: bool | None,
    ) -> None:
        if not isinstance(start, (Sandbox, Checkpoint, SearchResult)):
            raise arguments.wrong_type("start", "a Sandbox, a Checkpoint or a SearchResult", start)
        self._start, self._steps, self._policy, self._shown = start, steps, policy, progress_for(progress)
        self._workers = [
            threading.Thread(target=contextvars.copy_context().run, args=[self._work], daemon=True)
            for _ in range(arguments.integer("parallel", parallel, lowest=1, highest=4096))
        ]
        self._over = threading.Event()
        self._changed = threading.Condition()  # guards the tree and the rest
        self._ending: Ending | None = None
        self._crash: BaseException | None = None
        self._tried = 0
        self._busy: list[Node] = []
        self._attempts: list[Node] = []  # in progress, and not yet in the tree
        self._again: collections.deque[Node] = collections.deque()  # those that an earlier call could not score
        self._failed: list[Node] = []

    def wait(self) -> SearchResult:
        start = self._start.checkpoint(_START_NAME) if isinstance(self._start, Sandbox) else self._start
        with self._owning(start, Awaiter(None), KeyboardInterrupt):
            try:
                self._begin()
                while not self._over.wait(_TICK_SECONDS):
                    self._tick()
            except KeyboardInterrupt:
                self._ending = "interrupted"
                raise
            finally:
                self._stop()
                self._shown.finish(self._tree)
            self._report()
        return self._tree

    async def wait_async(self) -> SearchResult:
        import asyncio  # slow to import, and already there if this runs

        start = await self._start.aio.checkpoint(_START_NAME) if isinstance(self._start, Sandbox) else self._start
        with self._owning(start, Awaiter(asyncio.get_running_loop()), asyncio.CancelledError):
            try:
                self._begin()
                while not self._over.is_set():
                    self._tick()
                    await asyncio.sleep(_TICK_SECONDS)
            except asyncio.CancelledError:
                self._ending = "interrupted"
                raise
            finally:
                await to_the_end(asyncio.to_thread(self._stop))
                self._shown.finish(self._tree)
            self._report()
        return self._tree

    @contextlib.contextmanager
    def _owning(
        self, start: Checkpoint | SearchResult, awaiter: Awaiter, interruption: type[BaseException]
    ) -> Iterator[None]:
        """Makes the tree. If the caller will not get it, it is kept for `interrupted()` or released."""
        if isinstance(start, Checkpoint):
            start = SearchResult(start, owns_start=start is not self._start)
        else:
            start._check_idle()
        tree, is_new = start, start is not self._start
        self._tree = tree
        self._steps.begin(tree._fork, awaiter)
        try:
            yield
        except interruption:
            forgotten, Run.interrupted, Run.unclaimed = Run.unclaimed, tree, tree if is_new else None
            if forgotten:
                forgotten.release()
            raise
        except BaseException:
            if is_new:
                tree.release()
            raise

    def _begin(self) -> None:
        self._began = time.monotonic()
        self._tree.ended = None
        for node in self._policy.unfinished(self._tree):
            if node.parent and node.score is None:
                self._again.append(node)
            else:
                node.error = None
        for worker in self._workers:
            worker.start()

    def _tick(self) -> None:
        if self._policy.seconds is not None and time.monotonic() - self._began >= self._policy.seconds:
            self._end("seconds")
        else:
            self._shown.update(self._tree)

    def _end(self, ending: Ending | None) -> None:
        with self._changed:
            self._ending = self._ending or ending
            self._over.set()
            self._changed.notify_all()

    def _stop(self) -> None:
        """Ends the work in progress. Its actions go back, for a search that continues this one."""
        self._end(None)
        self._steps.stop()
        with self._changed:
            self._tree.ended = self._ending or "failed"
            for node in reversed(self._attempts):
                assert node.parent and node.parent._untried is not None and node.action is not None
                node.parent._untried.appendleft(node.action)
                _count_visit(node, -1)
                node._release()
            self._policy.prune(self._tree, ())
        self._steps.close_forks()
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in self._workers:
            if worker.is_alive():
                worker.join(max(deadline - time.monotonic(), 0))

    def _report(self) -> None:
        if self._crash:
            raise self._crash
        if errors := [node.error for node in self._failed if node.error]:
            if all(node.score is None for node in self._tree.nodes[1:]):
                raise errors[0]
            message = f"{len(errors)} of the search's nodes failed (see its `failures`), the first with {errors[0]!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    # The rest runs in the workers.

    def _work(self) -> None:
        try:
            while task := self._next_task():
                task()
        except BaseException as error:  # such as SystemExit, which is no node's failure
            with self._changed:
                if not self._over.is_set():
                    self._crash = error
                self._end("failed")

    def _next_task(self) -> Callable[[], None] | None:
        tree, policy = self._tree, self._policy
        with self._changed:
            while not self._over.is_set():
                spent = policy.nodes is not None and self._tried >= policy.nodes
                if policy.target is not None and tree.score is not None and tree.score >= policy.target:
                    self._end("target")
                elif self._again:
                    return self._scoring(self._again.popleft())
                elif not spent and (node := policy.select(tree, self._busy)):
                    return self._claim(node)
                elif spent and not any(node.parent and node.score is None for node in self._busy):
                    self._end("nodes")
                elif not self._busy:
                    self._end("failed" if policy.unfinished(tree) else "exhausted")
                else:
                    self._changed.wait()
        return None

    def _claim(self, node: Node) -> Callable[[], None]:
        if node._untried:
            child = Node(node, node._untried.popleft())
            self._attempts.append(child)
            self._tried += 1
            _count_visit(child, 1)
            return self._scoring(child)
        if node.score is None and self._policy.scores_start:
            return self._scoring(node)
        most = None if self._policy.nodes is None else self._policy.nodes - self._tried
        return self._task(node, lambda: self._steps.proposals(node, most), functools.partial(setattr, node, "_untried"))

    def _scoring(self, node: Node) -> Callable[[], None]:
        return self._task(node, lambda: self._steps.score(node), functools.partial(self._tree._set_score, node))

    def _task(self, node: Node, step: Callable[[], T], record: Callable[[T], None]) -> Callable[[], None]:
        self._busy.append(node)
        return functools.partial(self._perform, node, step, record)

    def _perform(self, node: Node, step: Callable[[], T], record: Callable[[T], None]) -> None:
        failure = None
        try:
            found = step()
        except Exception as error:
            failure = error
        with self._changed:
            if self._over.is_set():  # its sandbox may have been closed under it, so what it found means nothing
                return
            self._busy.remove(node)
            if node in self._attempts:
                self._attempts.remove(node)
                self._tree._add(node)
            node.error = failure
            if failure is None:
                record(found)
            else:
                self._failed.append(node)
            self._policy.prune(self._tree, self._busy)
            self._changed.notify_all()


def _count_visit(node: Node, change: int) -> None:
    for above in node._ancestry():
        above._visits += change
