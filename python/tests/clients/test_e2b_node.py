"""E2B's JavaScript SDKs, under Node."""

import os
import subprocess
from pathlib import Path

import pytest

from serving import serve
from skips import by_design


def test_a_node_program_runs_unchanged(tmp_path):
    if not (clients := os.environ.get("DELTABOX_CLIENTS")):
        pytest.skip(by_design("the SDKs are not installed: `make test-clients` has them"))
    command = [f"{clients}/bin/node", Path(__file__).with_name("e2b.mjs"), f"{clients}/sdks"]
    with serve(tmp_path) as server:
        done = subprocess.run(command, env=server.variables, capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.returncode) == ("done\n", 0), done.stderr
