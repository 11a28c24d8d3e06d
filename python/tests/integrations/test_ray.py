"""Runs ray_cases.py where Ray can reach nothing."""

import pytest
from offline import run_offline

pytest.importorskip("ray", reason="Ray is not installed: pip install 'ray>=2.40'")


@pytest.mark.timeout(600)
def test_a_cluster_of_two_nodes(tmp_path):
    # If Ray was installed with no bytecode, each of its many processes would compile it again.
    run_offline("ray_cases.py", tmp_path, PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(tmp_path / "bytecode"))
