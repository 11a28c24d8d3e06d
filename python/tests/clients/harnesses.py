"""Plain helpers for the tests of Inspect AI and Harbor."""

import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
BASE = "python:3.12-slim"
NO_REPORTS = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
UNIQUE = "cat /proc/sys/kernel/random/uuid"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))
    return directory


def finish(process):
    printed, _ = process.communicate()
    assert process.returncode == 0, printed
    return printed
