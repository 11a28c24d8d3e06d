"""Runs work in forks of a checkpoint, on every node of a Ray cluster. See docs/ray.md."""

try:
    import ray  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ImportError("deltabox.ray needs Ray: pip install 'ray>=2.40'", name="ray") from None

from ._pool import Pool, SharedCheckpoint

__all__ = ["Pool", "SharedCheckpoint"]
