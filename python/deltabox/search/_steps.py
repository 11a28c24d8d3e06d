"""Calls the user's functions, each in a fork, and again if they raise."""

from __future__ import annotations

import collections
import contextlib
import itertools
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping, Sized
from typing import SupportsFloat, TypeVar

from .. import _arguments as arguments
from .._display.markup import fit
from .._errors import CheckpointNotFound, SandboxClosed, UnsupportedState
from .._sandbox import Checkpoint, Sandbox
from ._awaiting import Awaiter
from ._node import Action, Node
from ._policy import finite

T = TypeVar("T")
Propose = Callable[[Sandbox, Node], Iterable[Action] | Awaitable[Iterable[Action]] | AsyncIterable[Action]]
Evaluate = Callable[[Sandbox, Node], SupportsFloat | Awaitable[SupportsFloat]]

_NAME_LENGTH = 80
_PAUSE_SECONDS = (0.25, 1, 4, 16, 60)  # before each retry. The last repeats.


class Steps:
    """`proposals` and `score` run in the workers."""

    _awaiter: Awaiter
    _fork: Callable[[Checkpoint], Sandbox]

    def __init__(self, propose: Propose, evaluate: Evaluate, timeout: float | None, retries: int) -> None:
        for name, function in (("propose", propose), ("evaluate", evaluate)):
            if not callable(function):
                raise TypeError(f"{name} must be a function of a sandbox and a node, not {function!r}")
        arguments.milliseconds(timeout)
        self._propose, self._evaluate, self._timeout = propose, evaluate, timeout
        self._retries = arguments.integer("retries", retries, lowest=0)
        self._stopped = threading.Event()
        self._lock = threading.Lock()  # so that no fork or checkpoint appears once it has stopped
        self._boxes: set[Sandbox] = set()

    def begin(self, fork: Callable[[Checkpoint], Sandbox], awaiter: Awaiter) -> None:
        self._fork, self._awaiter = fork, awaiter

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
        self._awaiter.cancel()

    def close_forks(self) -> None:
        with self._lock:
            boxes = list(self._boxes)
        for box in boxes:
            box.close()

    def proposals(self, node: Node, most: int | None) -> collections.deque[Action]:
        """`most` bounds a generator, which may be endless, and whose every action may cost a model's call."""
        return self._retrying(lambda: self._proposals(node, most))

    def score(self, node: Node) -> float:
        """First does the node's action, unless that has already left a checkpoint."""
        return self._retrying(lambda: self._score(node))

    def _retrying(self, step: Callable[[], T]) -> T:
        """The worker waits rather than take other work, which would only add to the load behind a 429."""
        for retry in range(self._retries):
            try:
                return step()
            except (CheckpointNotFound, UnsupportedState):  # no pause cures these
                raise
            except Exception:
                if self._stopped.wait(_PAUSE_SECONDS[min(retry, len(_PAUSE_SECONDS) - 1)]):
                    raise
        return step()

    def _proposals(self, node: Node, most: int | None) -> collections.deque[Action]:
        with self._fork_of(node) as box:
            proposed = self._awaiter.result(self._propose(box, node))
            if isinstance(proposed, AsyncIterable):
                proposed = self._awaiter.each(proposed)
            if isinstance(proposed, (str, bytes, Mapping)) or not isinstance(proposed, Iterable):
                raise arguments.wrong_type("what propose gives", "a list of actions", proposed)
            actions = collections.deque(itertools.islice(proposed, None if isinstance(proposed, Sized) else most))
        for action in actions:
            if not isinstance(action, str) and not callable(action):
                raise arguments.wrong_type("an action", "a command or a function of a sandbox", action)
        return actions

    def _score(self, node: Node) -> float:
        source = node.parent if node.parent and not node.checkpoint else node
        with self._fork_of(source) as box:
            if source is not node:
                self._act(box, node)
            return finite("what evaluate gives", self._awaiter.result(self._evaluate(box, node)))

    def _act(self, box: Sandbox, node: Node) -> None:
        action = node.action
        assert action is not None
        outcome = box.run(action, timeout=self._timeout) if isinstance(action, str) else action(box)
        node.outcome = self._awaiter.result(outcome)
        checkpoint = box.checkpoint(f"search: {fit(node._label(), _NAME_LENGTH)}")
        with self._lock:
            if not self._stopped.is_set():
                node.checkpoint = checkpoint
                return
        checkpoint.release()
        self._check_running()

    @contextlib.contextmanager
    def _fork_of(self, node: Node) -> Iterator[Sandbox]:
        with self._fork(node._held()) as box:
            with self._lock:
                self._check_running()
                self._boxes.add(box)
            try:
                yield box
            finally:
                with self._lock:
                    self._boxes.remove(box)

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise SandboxClosed("the search has ended")
