"""What `--no-sandbox-cleanup` keeps. A sandbox ends with its program, so that is a checkpoint on disk."""

from __future__ import annotations

import logging

from .._errors import CheckpointNotFound, DeltaBoxError
from .._sandbox import Sandbox, Store

logger = logging.getLogger("deltabox.inspect")

_PREFIX = "inspect/"


async def keep(box: Sandbox, label: str) -> None:
    try:
        checkpoint = await box.aio.checkpoint(_PREFIX + label)
        await checkpoint.aio.persist()
    except DeltaBoxError as error:
        logger.warning("the sandbox of %s could not be kept: %s", label, error)
    else:
        print(f"Kept {checkpoint.name} as the checkpoint {checkpoint.id}")


async def remove(id: str | None) -> None:
    kept = [one for one in Store().checkpoints() if (one.name or "").startswith(_PREFIX)]
    chosen = [one for one in kept if id in (None, one.id, one.name)]
    if id is not None and not chosen:
        raise CheckpointNotFound(f"no evaluation has kept a checkpoint {id}")
    for checkpoint in chosen:
        line = f"Removed {checkpoint.name}, the checkpoint {checkpoint.id}"
        await checkpoint.aio.release()
        print(line)
