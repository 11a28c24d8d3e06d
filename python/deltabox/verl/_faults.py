"""Who is to blame for an error: the configuration, the machine, or perhaps the model."""

from __future__ import annotations

from .._errors import CheckpointNotFound, CorruptCheckpoint, DeltaBoxError, SandboxClosed


class SandboxFault(DeltaBoxError):
    """A trajectory has no reward, through no fault of the model's."""

    __module__ = "deltabox.verl"
    code = "sandbox_fault"


class WrongConfiguration(ValueError):
    """A task or a grader cannot work as it is written. It stops the trainer."""

    __module__ = "deltabox.verl"


def may_be_the_models(error: Exception) -> bool:
    """A fault has no reward, so a model must not be able to cause one. If this holds, an untouched fork decides."""
    if isinstance(error, OSError):  # of a file, rather than of a server that grades
        return error.errno is not None and not isinstance(error, (ConnectionError, TimeoutError))
    beyond_its_reach = (SandboxFault, WrongConfiguration, SandboxClosed, CheckpointNotFound, CorruptCheckpoint)
    return isinstance(error, (DeltaBoxError, ValueError)) and not isinstance(error, beyond_its_reach)
