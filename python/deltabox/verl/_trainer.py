"""Stops verl's trainer when training on would be pointless."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncIterator, Hashable

from .._errors import HostUnsupported
from ._faults import WrongConfiguration

_MOST_FAULTY_PROMPTS = 32


@contextlib.asynccontextmanager
async def stopping_at(*mistakes: type[Exception]) -> AsyncIterator[None]:
    mistakes += (WrongConfiguration, HostUnsupported)
    try:
        yield
    except mistakes as error:
        await _stop(error)
        raise


async def _stop(error: Exception) -> None:
    """The older trainer stops at any exception. The v1 trainer only logs a worker's, and sends more prompts.

    It hears from its workers through the queue alone, where it raises on a status that it does not know, and quotes it.
    """
    if (queue := sys.modules.get("transfer_queue")) is None:
        return
    try:
        queue.get_client()
    except AssertionError:  # imported, but not in use
        return
    status = f"DeltaBox has stopped the training. {type(error).__name__}: {error}"
    await queue.async_kv_put(
        key="deltabox-stop", partition_id="train", tag={"is_prompt": True, "global_steps": 0, "status": status}
    )


class Health:
    """A mistyped `setup` or `grade` looks like a fault, until it is seen that every prompt has one."""

    def __init__(self) -> None:
        self._has_graded = False
        self._faulty: set[Hashable] = set()

    def note(self, prompt: Hashable, fault: str) -> None:
        """`fault` is empty for a trajectory that was graded."""
        self._has_graded |= not fault
        if not self._has_graded:
            self._faulty.add(prompt)
            if len(self._faulty) >= _MOST_FAULTY_PROMPTS:
                raise WrongConfiguration(f"{len(self._faulty)} prompts have failed, and none was graded: {fault}")


health = Health()
"""The worker's."""
