"""A seeded mix of faults and ordinary work. `pytest --endurance -s` runs it at length."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scarce import IMPORTS, as_a_user_apart

SEED = os.environ.get("DELTABOX_TEST_SEEDS", "1").split(",")[0]


@pytest.mark.timeout(3600)
def test_no_persisted_checkpoint_is_lost_and_nothing_leaks(request, tmp_path):
    rounds = 60 if request.config.getoption("--endurance") else 3
    (small := tmp_path / "small").mkdir()
    before = as_a_user_apart(f"mount -t tmpfs -o size=256m none {small}")
    done = subprocess.run(
        [*before, sys.executable, Path(__file__).with_name("supervisor.py"), tmp_path, SEED, str(rounds)],
        env={**os.environ, **IMPORTS, "DELTABOX_HOME": str(small / "store")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    assert re.fullmatch(rf"{rounds} programs, [1-9]\d* faults, [1-9]\d* checkpoints persisted\n", done.stdout)
