"""Lets a search's worker threads call `async` functions."""

from __future__ import annotations

import concurrent.futures
import inspect
import os
import threading
from collections.abc import AsyncIterable, Awaitable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio  # slow to import, and most searches need none

_starting = threading.Lock()
_own_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process: a forked child lacks its parent's thread


class Awaiter:
    """Awaits on `loop`, or else on a loop of DeltaBox's own, since a blocking search holds up its caller's."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop = loop
        self._caller = threading.current_thread()
        self._cancelled: concurrent.futures.Future[None] = concurrent.futures.Future()

    def result(self, value: Any) -> Any:
        """The value itself, unless it has to be awaited."""
        if not inspect.isawaitable(value):
            return value
        import asyncio

        if self._loop is None and isinstance(self._caller, _LoopThread):
            if inspect.iscoroutine(value):
                value.close()
            raise RuntimeError(
                "an async function must await search.aio, since a blocking search would hold up its loop"
            )
        future = asyncio.run_coroutine_threadsafe(_outcome_of(value), self._loop or _own_loop())
        either: list[concurrent.futures.Future[Any]] = [future, self._cancelled]
        concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
        future.cancel()
        result, error = future.result()
        if error is not None:
            raise error
        return result

    def each(self, values: AsyncIterable[Any]) -> Iterator[Any]:
        iterator, end = aiter(values), object()
        while (value := self.result(anext(iterator, end))) is not end:
            yield value

    def cancel(self) -> None:
        """Cancels all that is being awaited, now or later."""
        self._cancelled.set_result(None)


async def _outcome_of(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    import asyncio

    try:
        return await awaitable, None
    except asyncio.CancelledError as error:  # if the search did not ask for it, it is a failure like any other
        return None, concurrent.futures.CancelledError(*error.args)
    except SystemExit as error:  # it would stop the loop
        return None, error


class _LoopThread(threading.Thread):
    pass


def _own_loop() -> asyncio.AbstractEventLoop:
    """One for all searches, because a model's client stays tied to the loop that it was first used on."""
    import asyncio

    with _starting:
        if os.getpid() not in _own_loops:
            loop = _own_loops[os.getpid()] = asyncio.new_event_loop()
            _LoopThread(target=loop.run_forever, name="deltabox-search", daemon=True).start()
        return _own_loops[os.getpid()]
