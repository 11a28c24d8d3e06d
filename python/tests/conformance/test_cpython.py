"""The quick modules of CPython's regression tests. `make conformance` compares them all."""

import sys

import pytest
from cpython_suite import GROUPS, compare, locate
from requirements import require

from skips import by_design
from support import IN_GUEST

TELLING = """
import os, time, unittest

class Cases(unittest.TestCase):
    def test_crashes(self):
        os._exit(3)

    def test_notices(self):
        namespaces = set()
        for _ in range(30):
            namespaces.add(os.readlink("/proc/self/ns/pid"))
            time.sleep(0.01)
        self.assertEqual(len(namespaces), 1)

    def test_passes(self):
        pass
"""


@pytest.mark.parametrize("module", ["select", "mmap", "shutil", "sqlite3", "glob", "tempfile"])
def test_same_results_with_rollbacks(store, module):
    require(locate("os"), "libpython3.11-testsuite is not installed")
    source = locate(module)
    if not source and module == "sqlite3" and sys.base_prefix == "/usr":
        pytest.skip(by_design("Debian leaves out test_sqlite3, so it takes a calling Python that is not Debian's"))
    require(source, f"neither Debian's test suite nor a calling Python of its version has test_{module}")
    # Emulation is some 25 times slower: at the same pace, the module would hardly run between them.
    interval = 0.5 if IN_GUEST else 0.02
    comparison = compare(store, source, interval, strict=module in GROUPS["files"], fewest_checkpoints=20)
    assert any("pass" in outcomes for outcomes in comparison.alone.outcomes.values()), str(comparison)
    assert comparison.disturbed.checkpoints > 0, str(comparison)
    assert not any(difference.is_fault for difference in comparison.differences), str(comparison)


@pytest.mark.parametrize("strict", [False, True])
def test_the_comparison_finds_a_difference(store, tmp_path, monkeypatch, strict):
    require(locate("os"), "libpython3.11-testsuite is not installed")
    monkeypatch.setattr("cpython_suite.REPEAT", 0)
    source = tmp_path / "test_telling.py"
    source.write_text(TELLING)
    comparison = compare(store, source, interval=0.02, strict=strict)
    assert [list(outcomes) for outcomes in comparison.alone.outcomes.values()] == [["crash"], ["pass"], ["pass"]]
    faults = [difference.case for difference in comparison.differences if difference.is_fault]
    assert faults == ["test.test_telling.Cases.test_notices"]
