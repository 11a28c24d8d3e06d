"""The examples do what they say. test_install.py runs quickstart.py."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("live_server.py", "visit 1\nvisit 2\nvisit 2\n"),
        ("parallel_attempts.py", "sed -i s/41/42/ answer.txt gives 42\n"),
        ("resume_later.py", "4\n"),
    ],
)
def test_example(run_host, name, printed):
    assert run_host((EXAMPLES / name).read_text()) == printed
