"""Going back with no checkpoints: copy the workspace, start Python, and do the steps again."""

import shutil
from pathlib import Path

from ..harness import Bench, Samples
from .bare import BareProcess, copy


def copy_and_replay(bench: Bench, workspace: Path, setup: str) -> Samples:
    """Its best case: only the setup is replayed, and `workspace` should have its bytecode already."""
    samples = Samples()
    for _ in range(bench.pick(10, quick=2)):
        directory = bench.directory()
        with samples.timing():
            process = BareProcess(setup, copy(workspace, directory))
        process.communicate()
        shutil.rmtree(directory)
    return samples
