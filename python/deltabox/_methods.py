"""Makes both forms of a method, the one that blocks and the coroutine, from the function that starts its call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ._raw.call import Call

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")
Owner_co = TypeVar("Owner_co", covariant=True)


def blocking(start: Callable[P, Call[T]]) -> Callable[P, T]:
    """Decorates a method that starts a call, so that it waits for the result."""

    @functools.wraps(start)
    def method(*arguments: P.args, **options: P.kwargs) -> T:
        return start(*arguments, **options).wait()

    result = start.__annotations__["return"].removeprefix("Call[").removesuffix("]")
    method.__annotations__ = start.__annotations__ | {"return": result}
    vars(method)["__signature__"] = inspect.signature(start).replace(return_annotation=result)
    return method


class Async(Generic[Owner_co]):
    """The base of what `aio` gives."""

    def __init__(self, owner: Owner_co) -> None:
        self._owner = owner


def coroutine(
    method: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Async[Owner], P], Coroutine[Any, Any, T]]:
    """The same call as a blocking method's, for a subclass of Async."""
    start: Callable[Concatenate[Owner, P], Call[T]] = vars(method)["__wrapped__"]

    @functools.wraps(method)
    async def awaited(self: Async[Owner], /, *arguments: P.args, **options: P.kwargs) -> T:
        return await start(self._owner, *arguments, **options).wait_async()

    return awaited


async def to_the_end(work: Awaitable[None]) -> None:
    """Cleaning up must not be left half done, so a cancellation is passed on only afterwards."""
    import asyncio  # slow to import, and already there if this runs

    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
