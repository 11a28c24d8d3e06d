"""Sandboxes whose files and processes follow a LangGraph thread through its checkpoints."""

try:
    import langchain.agents  # noqa: F401
    import langgraph.graph  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"deltabox.langgraph needs `pip install 'langgraph>=1.3,<2' 'langchain>=1.7'`: {error}"
    ) from error

from ._run import current
from ._sandboxes import Sandboxes
from ._state import Branch, SandboxState

__all__ = ["Branch", "SandboxState", "Sandboxes", "current"]
