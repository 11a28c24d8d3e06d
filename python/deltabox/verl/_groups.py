"""The rewards of the trajectories that share a prompt."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Hashable, Iterator

_groups: dict[Hashable, list[asyncio.Future[float | None]]] = {}


class Member:
    def __init__(self, group: list[asyncio.Future[float | None]]) -> None:
        self._group = group
        self._reward: asyncio.Future[float | None] = asyncio.get_running_loop().create_future()
        group.append(self._reward)

    def report(self, reward: float | None) -> None:
        if not self._reward.done():
            self._reward.set_result(reward)

    async def others(self) -> list[float]:
        """Waits for the rewards of the rest of the group."""
        self.report(None)
        done, _ = await asyncio.wait(self._group)
        return [reward for future in done if (reward := future.result()) is not None]


@contextlib.contextmanager
def joining(key: Hashable) -> Iterator[Member]:
    group = _groups.setdefault(key, [])
    member = Member(group)
    try:
        yield member
    finally:
        member.report(None)
        if _groups.get(key) is group and all(future.done() for future in group):
            del _groups[key]
