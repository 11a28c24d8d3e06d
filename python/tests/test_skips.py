"""CI cannot pass by leaving a test out."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

PRELUDE = "import pytest, unittest\nfrom skips import by_design\n"
WAYS = {
    "call": "def test(): pytest.skip({reason})",
    "mark": "@pytest.mark.skipif(True, reason={reason})\ndef test(): pass",
    "fixture": "@pytest.fixture\ndef lacking(): pytest.skip({reason})\ndef test(lacking): pass",
    "import": "def test(): pytest.importorskip('no_such_package', reason={reason})",
    "import_of_a_module": "pytest.importorskip('no_such_package', reason={reason})",
    "module": "pytest.skip({reason}, allow_module_level=True)",
    "unittest": "class Test(unittest.TestCase):\n    def test(self): self.skipTest({reason})",
    "despite_xfail": "@pytest.mark.xfail\ndef test(): pytest.skip({reason})",
}
LACKS = {f"lacks_{way}": source.format(reason="'no perl'") for way, source in WAYS.items()} | {
    "lacks_a_reason": "def test(): pytest.skip()",
    "lacks_parameters": "@pytest.mark.parametrize('case', [])\ndef test(case): pass",
}
MEANT = {f"meant_{way}": source.format(reason="by_design('no AMX')") for way, source in WAYS.items()} | {
    "meant_to_fail": "@pytest.mark.xfail(strict=True)\ndef test(): assert False",
}


def run(directory, sources, ci):
    """Gives pytest's exit status, and the names of the sources that skipped and of those that failed."""
    tests = Path(__file__).parent
    (directory / "conftest.py").write_text((tests / "conftest.py").read_text())
    for name, source in sources.items():
        (directory / f"test_{name}.py").write_text(PRELUDE + source)
    path = os.pathsep.join(map(str, [tests, tests.parent]))
    status = subprocess.run(
        [sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--junit-xml=report.xml"],
        cwd=directory,
        env={**os.environ, "CI": ci, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    ).returncode
    skipped, failed = set(), set()
    for case in ElementTree.parse(directory / "report.xml").iter("testcase"):
        name = (case.get("classname") or case.get("name")).partition(".")[0].removeprefix("test_")
        (outcome,) = case
        assert outcome.tag == "skipped" or "CI may not skip this test" in outcome.text
        (skipped if outcome.tag == "skipped" else failed).add(name)
    return status, skipped, failed


def test_in_ci_only_a_skip_by_design_passes(tmp_path):
    assert run(tmp_path, LACKS | MEANT, ci="true") == (pytest.ExitCode.TESTS_FAILED, set(MEANT), set(LACKS))


def test_elsewhere_every_skip_passes(tmp_path):
    assert run(tmp_path, LACKS | MEANT, ci="") == (pytest.ExitCode.OK, set(LACKS | MEANT), set())
