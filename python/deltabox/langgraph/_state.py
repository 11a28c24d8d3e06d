"""The keys that a graph's state gains, and how writes to them combine."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Annotated, Any

from langgraph.channels import BaseChannel
from langgraph.errors import InvalidUpdateError
from typing_extensions import Self, TypedDict

from ._progress import Chain, Progress

KEY = "sandbox"
BRANCHES = "sandbox_branches"

# Both stand for the workspace that the thread began with. A subgraph that has NEW was not passed its parent's sandbox.
NEW = "new"
START = "start"


class Branch(TypedDict):
    """What one run of a `branch="fork"` node left."""

    node: str
    sandbox: str
    """The id of its checkpoint. Write it to `sandbox` to go on from there."""
    update: Any
    """What the node returned, or the `update` of its Command."""


def as_chain(write: object) -> Chain:
    chain: list[Any] = write if isinstance(write, list) else [write]
    if not chain or not all(isinstance(item, str) for item in chain):
        raise InvalidUpdateError(f"{KEY!r} takes the id of a checkpoint, not {write!r}")
    return chain


def ids_in(key: str, write: Any) -> list[str]:
    """The checkpoints that a stored value of that key names."""
    write = _unwrapped(write) if key in (KEY, BRANCHES) else None
    if not write:
        return []
    ids = as_chain(write) if key == KEY else [branch[KEY] for branch in write]
    return [id for id in ids if id not in (NEW, START)]


def _unwrapped(write: Any) -> Any:
    """What `write_aside` wrote comes as a UI message."""
    return write["props"]["value"] if isinstance(write, dict) and write.get("type") == "ui" else write


class _Channel(BaseChannel[Any, Any, Any]):
    """Always has a value, so that `state[key]` works from the first node on."""

    __slots__ = ("value",)
    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def ValueType(self) -> Any:
        return self.typ

    @property
    def UpdateType(self) -> Any:
        return self.typ

    def from_checkpoint(self, checkpoint: Any) -> Self:
        restored = type(self)(self.typ, self.key)
        if isinstance(checkpoint, type(restored.value)):
            restored.value = checkpoint
        return restored

    def get(self) -> Any:
        return self.value


class SandboxChannel(_Channel):
    """Sees all of a step's writes at once, which a reducer does not, and so can refuse those that diverge."""

    __slots__ = ("progress",)

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, key)
        self.value = NEW
        self.progress = Progress()  # each invocation of a graph has channels of its own

    def get(self) -> Any:
        if _searching.get():
            raise _Found(self)
        return self.value

    def chains_in(self, writes: Sequence[Any]) -> list[Chain]:
        # Subgraphs, and nodes that return their whole state, write back what they were given.
        echoes = (None, "", NEW, START) if self.value in (NEW, START) else (None, "", self.value)
        return [as_chain(write) for write in map(_unwrapped, writes) if write not in echoes]

    def update(self, values: Sequence[Any]) -> bool:
        # The run's own record counts too, since a caller may have dropped the result that held a write.
        chains = self.chains_in(values) + self.progress.end_step()
        if not chains:
            passed_on = self.value == NEW and any(values)
            if passed_on:
                self.value = START
            return passed_on
        longest = max(chains, key=len)
        if any(chain != longest[: len(chain)] for chain in chains):
            raise InvalidUpdateError(
                f"one step left sandboxes that cannot be merged ({', '.join(chain[-1] for chain in chains)}). Call "
                'parallel subgraphs from a @boxes.node(), to share one, or a @boxes.node(branch="fork"), and pick one'
            )
        if longest[-1] == NEW:
            raise InvalidUpdateError(
                f"{KEY}={NEW!r} comes from a graph that had no sandbox yet, and would drop this one's work. "
                f"To begin again from the workspace, write {START!r}"
            )
        self.value = longest[-1]
        return True


class _Found(Exception):
    def __init__(self, channel: SandboxChannel) -> None:
        self.channel = channel


_searching = ContextVar("deltabox.langgraph.searching", default=False)


def channel_read_by(read: Callable[[], object]) -> SandboxChannel | None:
    """Runs `read` only until it comes to a graph's `sandbox`."""
    token = _searching.set(True)
    try:
        read()
    except _Found as found:
        return found.channel
    except (TypeError, ValueError):  # the task's input schema has no `sandbox`, and the state does not fit it
        pass
    finally:
        _searching.reset(token)
    return None


class BranchesChannel(_Channel):
    """Holds the branches of the latest step that had any."""

    __slots__ = ()

    def __init__(self, typ: Any, key: str = "") -> None:
        super().__init__(typ, key)
        self.value = []

    def update(self, values: Sequence[Any]) -> bool:
        branches = [branch for write in map(_unwrapped, values) if write and write != self.value for branch in write]
        if branches:
            self.value = branches
        return bool(branches)


class SandboxState(TypedDict, total=False):
    """A base class for a graph's state. Any saver can store it."""

    sandbox: Annotated[str, SandboxChannel]
    """The id of the checkpoint that the next node starts from."""
    sandbox_branches: Annotated[list[Branch], BranchesChannel]
    """What the latest `branch="fork"` nodes left, in the order of their Sends."""
