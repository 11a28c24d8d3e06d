"""verl's v1 trainer, which talks to its workers through a queue on Ray."""

from importlib.util import find_spec

import pytest
from offline import run_offline

from skips import by_design


@pytest.mark.skipif(not find_spec("verl"), reason=by_design("verl is not installed: `.ci/verl -m pytest` has it"))
@pytest.mark.timeout(600)
def test_the_v1_trainer(tmp_path):
    run_offline("verl_v1_cases.py", tmp_path)
