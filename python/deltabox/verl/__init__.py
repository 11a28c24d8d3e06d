"""An agent loop and tools for verl: each trajectory works in a fork of its task's checkpoint. See docs/verl.md."""

# mypy: disable-error-code="import-not-found, import-untyped"

try:
    import verl  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "verl":
        raise
    raise ImportError("deltabox.verl needs verl: pip install 'verl>=0.9.1,<0.10'", name="verl") from None

from ._faults import SandboxFault, WrongConfiguration
from ._loop import SandboxAgentLoop
from ._tools import BashTool, PythonTool

__all__ = ["BashTool", "PythonTool", "SandboxAgentLoop", "SandboxFault", "WrongConfiguration"]
