"""Searches with `async` functions, from a plain program and from inside an event loop."""

import asyncio
import contextvars
import itertools
import threading

import pytest

from deltabox import search
from support import PATIENCE, wait_until
from test_search import LETTERS, box, held, letters, likeness, short_pauses  # noqa: F401

# ruff: noqa: F811


class Model:
    """Like a real client, it notes the loops that it is used on."""

    def __init__(self):
        self.loops = set()

    async def ask(self):
        self.loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)

    async def propose(self, fork, node):
        await self.ask()
        return [LETTERS[0], self.add_c]

    async def add_c(self, fork):
        await self.ask()
        return await fork.aio.run(LETTERS[2])

    async def evaluate(self, fork, node):
        await self.ask()
        return await fork.aio.files.read("word") == "ca"

    def search(self, mcts, box):
        return mcts(box, self.propose, self.evaluate, nodes=100, depth=2, target=1)


def test_blocking_searches_share_one_loop_even_inside_a_running_one(box):
    model = Model()

    async def as_in_a_notebook():
        return model.search(search.mcts, box)

    for result in model.search(search.mcts, box), asyncio.run(as_in_a_notebook()):
        assert (result.ended, result.actions) == ("target", [model.add_c, LETTERS[0]])
        assert result.best.parent.outcome.ok
    assert len(model.loops) == 1


def test_aio_uses_the_callers_loop_and_context(box):
    model, variable = Model(), contextvars.ContextVar("variable")

    async def read_variable(fork, node):
        return variable.get()

    async def main():
        variable.set(7)
        both = model.search(search.aio.mcts, box), search.aio.best_of_n(box, letters, read_variable, n=2)
        assert [result.score for result in await asyncio.gather(*both)] == [1, 7]
        assert model.loops == {asyncio.get_running_loop()}

    asyncio.run(main())


def test_an_async_generator_is_asked_only_for_what_the_budget_allows(box):
    made = []

    async def propose(fork, node):
        for n in itertools.count():
            made.append(n)
            yield f"echo {n}"

    result = search.best_of_n(box, propose, lambda _, node: int(node.outcome.stdout), n=3)
    assert (result.score, made) == (2, [0, 1, 2])


@pytest.mark.parametrize("error", [ConnectionError, asyncio.CancelledError])
def test_an_async_function_is_tried_again(box, error):
    errors = [error()]

    async def evaluate(fork, node):
        if errors:
            raise errors.pop()
        return 1

    assert search.best_of_n(box, letters, evaluate, n=1).score == 1


def test_an_exit_ends_the_search_and_not_the_loop(box):
    async def leave(fork, node):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        search.best_of_n(box, letters, leave, n=1)
    assert Model().search(search.mcts, box).score == 1


def test_a_search_inside_an_async_function_does_not_hang(box):
    async def blocks(fork, node):
        return Model().search(search.mcts, fork).score

    async def awaits(fork, node):
        return (await Model().search(search.aio.mcts, fork)).score

    with pytest.raises(RuntimeError, match="must await search.aio"):
        search.best_of_n(box, lambda *_: ["true"], blocks, n=1, retries=0)
    assert search.best_of_n(box, lambda *_: ["true"], awaits, n=1).score == 1


def test_the_end_cancels_what_is_being_awaited(box):
    waiting, cancelled = threading.Event(), threading.Event()

    async def evaluate(fork, node):
        if node.action == LETTERS[0]:
            return await asyncio.to_thread(waiting.wait, PATIENCE)
        waiting.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    assert search.best_of_n(box, letters, evaluate, n=2, target=1).ended == "target"
    assert cancelled.wait(PATIENCE)


def test_cancelling_keeps_the_last_tree_and_frees_those_that_nobody_took(box):
    async def cancelled_search():
        async def evaluate(fork, node):
            if node.depth:
                task.cancel()
                await asyncio.Event().wait()
            return 0

        task = asyncio.ensure_future(search.aio.mcts(box, letters, evaluate, nodes=9, parallel=1))
        await asyncio.wait([task])
        assert task.cancelled()

    for _ in range(3):
        asyncio.run(cancelled_search())
    wait_until(lambda: held(box.store) == (1, 1))
    result = search.interrupted()
    assert result.ended == "interrupted"
    asyncio.run(cancelled_search())
    assert search.mcts(result, letters, likeness, nodes=9, depth=1).score == 0.9
