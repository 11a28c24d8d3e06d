"""The faults of a sandbox or of a call. A command that fails is a result, not one of these."""

import re
from typing import ClassVar


class DeltaBoxError(Exception):
    """The base of DeltaBox's errors. `code` is stable; the message is for people."""

    __module__ = "deltabox"
    code: ClassVar[str] = "internal"


class UnsupportedState(DeltaBoxError):
    """A process holds something that cannot be reproduced. No checkpoint was taken, and the sandbox runs on."""

    __module__ = "deltabox"
    code = "unsupported_state"


class HostUnsupported(DeltaBoxError):
    """This machine, this process or this version of DeltaBox cannot do what was asked."""

    __module__ = "deltabox"
    code = "host_unsupported"


class SandboxClosed(DeltaBoxError):
    """The sandbox, or its store, has been closed."""

    __module__ = "deltabox"
    code = "sandbox_closed"


class RolledBack(DeltaBoxError):
    """A rollback ended the call, or went to a state that does not have the process."""

    __module__ = "deltabox"
    code = "rolled_back"


class CheckpointNotFound(DeltaBoxError):
    """The store has no such checkpoint, or it has been released."""

    __module__ = "deltabox"
    code = "checkpoint_not_found"


class CorruptCheckpoint(DeltaBoxError):
    """The checkpoint's saved state is damaged."""

    __module__ = "deltabox"
    code = "corrupt_checkpoint"


class LimitExceeded(DeltaBoxError):
    """A budget ran out, or the host's disk, memory, tasks or descriptors did."""

    __module__ = "deltabox"
    code = "limit_exceeded"


class TooLarge(LimitExceeded):
    """A result, such as a diff, would pass a stated limit. The workload is the cause, and not the host."""

    __module__ = "deltabox"


class InterpreterBusy(DeltaBoxError):
    """Code that was interrupted has not stopped, so the next piece cannot start."""

    __module__ = "deltabox"
    code = "interpreter_busy"


class Conflict(DeltaBoxError):
    """The target changed meanwhile."""

    __module__ = "deltabox"
    code = "conflict"


class BuildFailed(DeltaBoxError):
    """A Dockerfile's command has failed. The steps before it stay cached."""

    __module__ = "deltabox"
    code = "build_failed"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        found = re.search(r", line (\d+): .* failed with exit code (-?\d+).*\n?", message)  # as deltabox.h promises
        self.line = int(found[1]) if found else 0
        self.exit_code = int(found[2]) if found else 0
        self.output = message[found.end() :] if found else ""
        """The end of what the command wrote, to either stream."""
