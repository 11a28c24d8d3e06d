"""Linux sandboxes that checkpoint, roll back and fork files and live processes together.

with deltabox.Sandbox("./repo") as box:
    box.run_code("x = 1")
    start = box.checkpoint()
    box.run("rm -rf src")
    box.rollback(start)
"""

from ._build import build
from ._diff import Diff
from ._errors import (
    BuildFailed,
    CheckpointNotFound,
    Conflict,
    CorruptCheckpoint,
    DeltaBoxError,
    HostUnsupported,
    InterpreterBusy,
    LimitExceeded,
    RolledBack,
    SandboxClosed,
    TooLarge,
    UnsupportedState,
)
from ._files import AsyncFiles, Files
from ._images import Image
from ._live import LiveSandbox, Program, StoreSandboxes
from ._network import Route
from ._process import AsyncProcess, Process
from ._results import (
    CheckpointSize,
    Display,
    Execution,
    ExecutionError,
    Output,
    ProcessInfo,
    Result,
    StoreStats,
    StoreUsage,
)
from ._sandbox import AsyncCheckpoint, AsyncSandbox, AsyncStore, Checkpoint, Sandbox, Store, load, pull

__version__ = "0.1.0"

__all__ = [
    "AsyncCheckpoint",
    "AsyncFiles",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncStore",
    "BuildFailed",
    "Checkpoint",
    "CheckpointNotFound",
    "CheckpointSize",
    "Conflict",
    "CorruptCheckpoint",
    "DeltaBoxError",
    "Diff",
    "Display",
    "Execution",
    "ExecutionError",
    "Files",
    "HostUnsupported",
    "Image",
    "InterpreterBusy",
    "LimitExceeded",
    "LiveSandbox",
    "Output",
    "Process",
    "ProcessInfo",
    "Program",
    "Result",
    "RolledBack",
    "Route",
    "Sandbox",
    "SandboxClosed",
    "Store",
    "StoreSandboxes",
    "StoreStats",
    "StoreUsage",
    "TooLarge",
    "UnsupportedState",
    "build",
    "load",
    "pull",
]
