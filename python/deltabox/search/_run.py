"""Runs a search. Only workers change the tree, so a Ctrl-C in the caller's thread never finds it half changed."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import inspect
import itertools
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import ClassVar, SupportsFloat

from .. import _arguments as arguments
from .._display.markup import fit
from .._errors import SandboxClosed
from .._sandbox import Checkpoint, Sandbox
from ._policy import Policy, finite
from ._show import Progress, progress_for
from ._tree import Action, Ending, Node, SearchResult

Propose = Callable[[Sandbox, Node], Iterable[Action]]
Evaluate = Callable[[Sandbox, Node], SupportsFloat]

_TICK_SECONDS = 0.05
_GRACE_SECONDS = 1  # for workers to notice the end. One that is inside a model's call is not waited for.
_NAME_LENGTH = 80


class Run:
    """One call of a search."""

    interrupted: ClassVar[SearchResult | None] = None
    _tree: SearchResult

    def __init__(
        self, propose: Propose, evaluate: Evaluate, policy: Policy, parallel: int, timeout: float | None
    ) -> None:
        for name, function in (("propose", propose), ("evaluate", evaluate)):
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise TypeError(f"{name} must be a plain function of a sandbox and a node, not {function!r}")
        arguments.milliseconds(timeout)
        self._propose, self._evaluate, self._policy, self._timeout = propose, evaluate, policy, timeout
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
        self._failed: list[Node] = []
        self._boxes: set[Sandbox] = set()

    def search(self, start: Sandbox | Checkpoint | SearchResult, progress: bool | None) -> SearchResult:
        shown = progress_for(progress)
        tree = self._tree = _tree_from(start)
        try:
            try:
                self._supervise(shown)
            except KeyboardInterrupt:
                self._ending = "interrupted"
                raise
            finally:
                self._stop()
                shown.finish(tree)
            self._report()
        except KeyboardInterrupt:
            Run.interrupted = tree
            raise
        except BaseException:
            if tree is not start:  # the caller has no way to do it
                tree.release()
            raise
        return tree

    def _supervise(self, shown: Progress) -> None:
        began, seconds = time.monotonic(), self._policy.seconds
        self._tree.ended = None
        for worker in self._workers:
            worker.start()
        while not self._over.wait(_TICK_SECONDS):
            if seconds is not None and time.monotonic() - began >= seconds:
                self._end("seconds")
            else:
                shown.update(self._tree)

    def _end(self, ending: Ending | None) -> None:
        with self._changed:
            self._ending = self._ending or ending
            self._over.set()
            self._changed.notify_all()

    def _stop(self) -> None:
        """Ends the work in progress. Its actions go back, for a search that continues this one."""
        self._end(None)
        with self._changed:
            self._tree.ended = self._ending
            for node in reversed(self._attempts):
                assert node.parent and node.parent._untried is not None and node.action is not None
                node.parent._untried.appendleft(node.action)
                _count_visit(node, -1)
                node._release()
            self._policy.prune(self._tree, ())
            boxes = list(self._boxes)
        for box in boxes:
            box.close()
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
                self._end(None)

    def _next_task(self) -> Callable[[], None] | None:
        tree, policy = self._tree, self._policy
        with self._changed:
            while not self._over.is_set():
                spent = policy.nodes is not None and self._tried >= policy.nodes
                if policy.target is not None and tree.score is not None and tree.score >= policy.target:
                    self._end("target")
                elif not spent and (node := policy.select(tree, self._busy)):
                    return self._claim(node)
                elif spent and not self._attempts:
                    self._end("nodes")
                elif not self._busy:
                    self._end("exhausted")
                else:
                    self._changed.wait()
        return None

    def _claim(self, node: Node) -> Callable[[], None]:
        self._busy.append(node)
        if node.score is None and self._policy.scores_start and not node._untried:
            return functools.partial(self._perform, node, node, self._score_start)
        if node._untried is None:
            return functools.partial(self._perform, node, node, self._expand)
        child = Node(node, node._untried.popleft())
        self._attempts.append(child)
        self._tried += 1
        _count_visit(child, 1)
        return functools.partial(self._perform, node, child, self._attempt)

    def _perform(self, source: Node, node: Node, step: Callable[[Sandbox, Node], Callable[[], None]]) -> None:
        """Does a step for `node` in a fork of `source`. The step gives a function that records what it found."""
        record, failure = None, None
        try:
            with self._fork(source) as box:
                record = step(box, node)
        except Exception as error:
            failure = error
        with self._changed:
            if self._over.is_set():  # its sandbox may have been closed under it, so what it found means nothing
                return
            self._busy.remove(source)
            if node is not source:
                self._attempts.remove(node)
                self._tree._add(node)
            if failure is not None:
                node.error = failure
                self._failed.append(node)
            elif record:
                record()
            self._policy.prune(self._tree, self._busy)
            self._changed.notify_all()

    @contextlib.contextmanager
    def _fork(self, source: Node) -> Iterator[Sandbox]:
        with source._held().fork()[0] as box:
            with self._changed:
                self._check_running()
                self._boxes.add(box)
            try:
                yield box
            finally:
                with self._changed:
                    self._boxes.remove(box)

    def _check_running(self) -> None:
        if self._over.is_set():
            raise SandboxClosed("the search has ended")

    def _score_start(self, box: Sandbox, node: Node) -> Callable[[], None]:
        return functools.partial(self._tree._set_score, node, self._score(box, node))

    def _expand(self, box: Sandbox, node: Node) -> Callable[[], None]:
        proposed = self._propose(box, node)
        if isinstance(proposed, (str, bytes, Mapping)) or not isinstance(proposed, Iterable):
            raise arguments.wrong_type("what propose gives", "a list of actions", proposed)
        # A generator may be endless, and each of its actions may cost a model's call.
        actions = collections.deque(itertools.islice(proposed, None if isinstance(proposed, Sized) else self._left()))
        for action in actions:
            if not isinstance(action, str) and not callable(action):
                raise arguments.wrong_type("an action", "a command or a function of a sandbox", action)
        return functools.partial(setattr, node, "_untried", actions)

    def _left(self) -> int | None:
        return None if self._policy.nodes is None else max(self._policy.nodes - self._tried, 1)

    def _attempt(self, box: Sandbox, node: Node) -> Callable[[], None]:
        action = node.action
        assert action is not None
        node.outcome = box.run(action, timeout=self._timeout) if isinstance(action, str) else action(box)
        if inspect.iscoroutine(node.outcome):
            node.outcome.close()
            raise TypeError(f"an action must be a plain function, and {action!r} is async")
        checkpoint = box.checkpoint(f"search: {fit(node._label(), _NAME_LENGTH)}")
        with self._changed:
            node.checkpoint = checkpoint
            if self._over.is_set():
                node._release()
            self._check_running()
        return functools.partial(self._tree._set_score, node, self._score(box, node))

    def _score(self, box: Sandbox, node: Node) -> float:
        return finite("what evaluate gives", self._evaluate(box, node))


def _tree_from(start: Sandbox | Checkpoint | SearchResult) -> SearchResult:
    if isinstance(start, Sandbox):
        return SearchResult(start.checkpoint("search: start"), owns_start=True)
    if isinstance(start, Checkpoint):
        return SearchResult(start, owns_start=False)
    if not isinstance(start, SearchResult):
        raise arguments.wrong_type("start", "a Sandbox, a Checkpoint or a SearchResult", start)
    start.root._held()
    return start


def _count_visit(node: Node, change: int) -> None:
    for above in node._ancestry():
        above._visits += change
