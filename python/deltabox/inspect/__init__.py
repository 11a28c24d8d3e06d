"""Inspect AI's `sandbox="deltabox"`: each sample and epoch is a fork of one set-up. See docs/inspect.md."""

try:
    import inspect_ai  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "inspect_ai":
        raise
    raise ImportError("deltabox.inspect needs Inspect AI: pip install inspect-ai", name="inspect_ai") from None

from ._config import DeltaBoxConfig
from ._environment import DeltaBoxSandboxEnvironment

__all__ = ["DeltaBoxConfig", "DeltaBoxSandboxEnvironment"]
